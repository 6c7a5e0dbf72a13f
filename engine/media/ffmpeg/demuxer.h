// Takes the packets of one sound track out of bytes in memory, which it borrows. It opens only the
// listed containers, and never anything that they refer to. A demuxer is for one thread at a time.
#pragma once

#include <libavformat/avformat.h>

#include "engine/media/sound_parts.h"

typedef struct {
    const char *demuxer_name;
    const char *description; // "a WAV file"
    SoundPartTaker *take_part;
    // How much shorter than its header says the sound may be. 0 if that is no measure of damage.
    double slack_seconds;
} Container;

typedef struct {
    Text part;
    size_t position;
    AVIOContext *input;
    AVFormatContext *format;
    const AVStream *track;
} Demuxer;

// Once, before all else.
void demuxer_start(void);
// By the first bytes. Its error goes on from "the file", and the others' from "a WAV file that".
const Container *demuxer_identify(Text file, Error *error);

// The demuxer must not move, and has to be closed even if this fails.
bool demuxer_open(Demuxer *demuxer, const Container *container, Text part, Error *error);
// At the end the packet is empty.
bool demuxer_read(Demuxer *demuxer, AVPacket *packet, Error *error);
// Leaves it zeroed.
void demuxer_close(Demuxer *demuxer);

bool codec_is_listed(enum AVCodecID codec, Error *error);
