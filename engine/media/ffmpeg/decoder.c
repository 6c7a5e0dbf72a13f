#include "engine/media/ffmpeg/decoder.h"

// Silence compresses to almost nothing, at any rate and in any number of channels. So work is
// counted, in samples of one channel. A file may always cause as much as 48 kHz stereo of its
// duration does, and must pay for more with its size.
enum {
    BUDGET_AT_FIRST = 1 << 27,
    BUDGET_PER_SECOND = 2 * 48000,
    BUDGET_PER_BYTE = 64,
    COST_OF_PACKET = 256, // and one for each of its bytes
    COST_OF_PART = 1 << 18,
    COST_OF_RATE_PER_HERTZ = 32, // for the resampler's new filter
};

static bool spend(Decoder *decoder, int64_t cost) {
    decoder->budget -= cost;
    return decoder->budget >= 0;
}

// Every frame comes by here before it is decoded, even one that is then dropped.
static int allocate_frame(AVCodecContext *codec, AVFrame *frame, int flags) {
    return spend(codec->opaque, (int64_t)frame->nb_samples * frame_channel_count(frame))
               ? avcodec_default_get_buffer2(codec, frame, flags)
               : AVERROR(EINVAL);
}

static bool refuse_costly(Error *error) {
    return error_set(error, ERROR_INVALID, "unpacks to far more than any recording of its size");
}

static bool refuse_undecodable(const Decoder *decoder, Error *error) {
    if (decoder->budget < 0) return refuse_costly(error);
    return error_set(error, ERROR_INVALID,
                     "is damaged or cut short: its %s cannot be decoded after %.1f s",
                     avcodec_get_name(decoder->codec->codec_id), decoder->seconds);
}

// After the first packet, from which a demuxer may learn what the codec really is.
static bool open_codec(Decoder *decoder, Error *error) {
    const AVStream *track = decoder->demuxer.track;
    if (!codec_is_listed(track->codecpar->codec_id, error)) return false;
    AVCodecContext *codec = decoder->codec =
        avcodec_alloc_context3(avcodec_find_decoder(track->codecpar->codec_id));
    if (!codec || avcodec_parameters_to_context(codec, track->codecpar) < 0)
        return error_memory(error);
    codec->pkt_timebase = track->time_base;
    codec->thread_count = 1;
    codec->opaque = decoder;
    codec->get_buffer2 = allocate_frame;
    // Many encoders of MP3 write wrong checksums.
    if (codec->codec_id == AV_CODEC_ID_FLAC)
        codec->err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
    return avcodec_open2(codec, NULL, NULL) >= 0 || refuse_undecodable(decoder, error);
}

static void close_part(Decoder *decoder) {
    avcodec_free_context(&decoder->codec);
    demuxer_close(&decoder->demuxer);
}

static bool start_part(Decoder *decoder, Error *error) {
    Text part;
    decoder->part_start_seconds = decoder->seconds;
    return (spend(decoder, COST_OF_PART) || refuse_costly(error)) &&
           decoder->container->take_part(&decoder->rest, &part, error) &&
           (!part.size || demuxer_open(&decoder->demuxer, decoder->container, part, error));
}

static bool finish_part(Decoder *decoder, Error *error) {
    const AVStream *track = decoder->demuxer.track;
    double stated = (double)track->duration * av_q2d(track->time_base); // negative if unknown
    double found = decoder->seconds - decoder->part_start_seconds;
    double slack = decoder->container->slack_seconds;
    close_part(decoder);
    return !slack || found + slack >= stated ||
           error_set(error, ERROR_INVALID, "is damaged or cut short: it has %.2f s of %.2f s",
                     found, stated);
}

// Gives the codec the next packet, or tells it that there are no more.
static bool feed(Decoder *decoder, Error *error) {
    AVPacket *packet = decoder->packet;
    if (!demuxer_read(&decoder->demuxer, packet, error)) return false;
    if (!spend(decoder, COST_OF_PACKET + packet->size)) return refuse_costly(error);
    if (!decoder->codec && !packet->size) return finish_part(decoder, error);
    if (!decoder->codec && !open_codec(decoder, error)) return false;
    return avcodec_send_packet(decoder->codec, packet->size ? packet : NULL) >= 0 ||
           refuse_undecodable(decoder, error);
}

static bool accept_frame(Decoder *decoder, Error *error) {
    int rate = decoder->frame->sample_rate;
    if (rate < SOUND_LEAST_RATE || rate > SOUND_MOST_RATE)
        return error_set(error, ERROR_INVALID, "has a rate of %d Hz, which is not from %d to %d",
                         rate, SOUND_LEAST_RATE, SOUND_MOST_RATE);
    if (rate != decoder->run.rate) {
        decoder->run = (SampleRun){decoder->seconds, rate};
        if (!spend(decoder, (int64_t)rate * COST_OF_RATE_PER_HERTZ)) return refuse_costly(error);
    }
    decoder->run.sample_count += decoder->frame->nb_samples;
    decoder->seconds = decoder->run.start_seconds + (double)decoder->run.sample_count / rate;
    decoder->budget += (int64_t)decoder->frame->nb_samples * BUDGET_PER_SECOND / rate;
    return true;
}

static bool next_frame(Decoder *decoder, Error *error) {
    av_frame_unref(decoder->frame);
    bool ok = true;
    while (ok && !decoder->frame->nb_samples && (decoder->demuxer.track || decoder->rest.size)) {
        int status = decoder->codec ? avcodec_receive_frame(decoder->codec, decoder->frame)
                                    : AVERROR(EAGAIN);
        if (!decoder->demuxer.track)
            ok = start_part(decoder, error);
        else if (status == AVERROR(EAGAIN))
            ok = feed(decoder, error);
        else if (status == AVERROR_EOF)
            ok = finish_part(decoder, error);
        else
            ok = status < 0 ? refuse_undecodable(decoder, error) : accept_frame(decoder, error);
    }
    return ok && (decoder->seconds || error_set(error, ERROR_INVALID, "holds no sound"));
}

bool decoder_next(Decoder *decoder, Error *error) {
    Error cause;
    if (next_frame(decoder, &cause)) return true;
    if (cause.kind == ERROR_MEMORY) return error_memory(error);
    return error_set(error, cause.kind, "is %s that %s", decoder->container->description,
                     cause.message);
}

bool decoder_open(Decoder *decoder, Text file, Error *error) {
    *decoder = (Decoder){.frame = av_frame_alloc(), .packet = av_packet_alloc()};
    if (!decoder->frame || !decoder->packet) return error_memory(error);
    if (!file.size) return error_set(error, ERROR_INVALID, "is empty");
    decoder->rest = sound_skip_tags(file);
    if (!decoder->rest.size) return error_set(error, ERROR_INVALID, "holds a tag but no sound");
    decoder->budget = BUDGET_AT_FIRST + (int64_t)file.size * BUDGET_PER_BYTE;
    decoder->container = demuxer_identify(decoder->rest, error);
    return decoder->container;
}

void decoder_close(Decoder *decoder) {
    close_part(decoder);
    av_frame_free(&decoder->frame);
    av_packet_free(&decoder->packet);
}
