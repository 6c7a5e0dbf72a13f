// Decodes a sound file into frames, part after part, at the file's own rate and with its own
// channels. It borrows the file, and is for one thread at a time. Errors go on from "the file".
#pragma once

#include <libavcodec/avcodec.h>

#include "engine/media/ffmpeg/demuxer.h"

// FFmpeg 5.1 has replaced the count and the mask of channels with one struct.
#define HAS_CHANNEL_LAYOUTS (LIBAVUTIL_VERSION_INT >= AV_VERSION_INT(57, 28, 100))

enum { SOUND_LEAST_RATE = 1000, SOUND_MOST_RATE = 768000 };

// The frames since the rate last changed. Summing their seconds instead would not be exact.
typedef struct {
    double start_seconds;
    int rate;
    int64_t sample_count;
} SampleRun;

typedef struct {
    AVFrame *frame; // without samples at the end
    double seconds; // up to the end of that frame
    // The rest is the decoder's.
    const Container *container;
    Text rest; // after this part
    Demuxer demuxer;
    AVCodecContext *codec;
    AVPacket *packet;
    double part_start_seconds;
    SampleRun run;
    int64_t budget; // the work that the file may still cause, in samples
} Decoder;

// The decoder must not move, and has to be closed even if this fails.
bool decoder_open(Decoder *decoder, Text file, Error *error);
// Fills `frame`. Each may have another rate, format and number of channels.
bool decoder_next(Decoder *decoder, Error *error);
void decoder_close(Decoder *decoder);

static inline int frame_channel_count(const AVFrame *frame) {
#if HAS_CHANNEL_LAYOUTS
    return frame->ch_layout.nb_channels;
#else
    return frame->channels;
#endif
}
