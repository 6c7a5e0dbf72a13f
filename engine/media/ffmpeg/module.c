// The media module's part for sound, over FFmpeg: it mixes the decoder's frames to one channel, and
// resamples that.
#include <libswresample/swresample.h>
#include <math.h>

#include "base/common.h"
#include "engine/media/ffmpeg/decoder.h"
#include "engine/media/sound_module.h"

// Frames are converted in slices, whose bounds do not depend on how the caller reads.
enum {
    SLICE_SAMPLES = 1024,
    MOST_READY_SAMPLES = 2 * SLICE_SAMPLES * SOUND_RATE / SOUND_LEAST_RATE
};

struct SoundReader {
    Decoder decoder;
    int frame_position; // of the next slice
    bool has_ended;
    double cancelled_energy; // see undo_cancelling()
    SwrContext *resampler;
    int resampler_rate; // 0 if it holds nothing
    float ready[MOST_READY_SAMPLES];
    int ready_position, ready_count;
};

static const char *start(void) {
    demuxer_start();
    return av_version_info();
}

static bool measure(Text file, double most_seconds, bool (*check)(Error *), double *seconds,
                    Error *error) {
    Decoder decoder;
    bool ok = decoder_open(&decoder, file, error);
    while (ok && (ok = check(error) && decoder_next(&decoder, error)) &&
           decoder.frame->nb_samples) {
        if (decoder.seconds > most_seconds)
            ok = error_set(error, ERROR_INVALID, "is longer than the limit of %g seconds",
                           most_seconds);
    }
    *seconds = decoder.seconds;
    decoder_close(&decoder);
    return ok;
}

static float clip(float sample) {
    return MAX(-1, MIN(sample, 1));
}

// Adds a channel to `sums`, as values from -1 to 1. Its samples are `stride` apart.
static void add_channel(float *sums, int count, enum AVSampleFormat format, const void *samples,
                        size_t stride) {
#define ADD(type, value)                                                                           \
    for (int i = 0; i < count; i++) {                                                              \
        float sample = (float)((const type *)samples)[i * stride];                                 \
        sums[i] += (value);                                                                        \
    }                                                                                              \
    break
    switch (av_get_packed_sample_fmt(format)) {
    case AV_SAMPLE_FMT_U8: ADD(uint8_t, sample * 0x1p-7f - 1);
    case AV_SAMPLE_FMT_S16: ADD(int16_t, sample * 0x1p-15f);
    case AV_SAMPLE_FMT_S32: ADD(int32_t, sample * 0x1p-31f);
    case AV_SAMPLE_FMT_S64: ADD(int64_t, sample * 0x1p-63f);
    case AV_SAMPLE_FMT_FLT: ADD(float, isfinite(sample) ? clip(sample) : 0);
    default: ADD(double, isfinite(sample) ? clip(sample) : 0);
    }
#undef ADD
}

// A microphone that is wired wrongly gives two opposite channels, whose mean is silence. So half
// their difference is taken instead, while that has been at least 20 dB louder.
static void undo_cancelling(SoundReader *reader, const float *left, float *mean, int count) {
    float mean_energy = 0, difference_energy = 0;
    for (int i = 0; i < count; i++) {
        mean_energy += mean[i] * mean[i];
        difference_energy += (left[i] - mean[i]) * (left[i] - mean[i]);
    }
    reader->cancelled_energy += difference_energy - 100.0 * mean_energy;
    if (reader->cancelled_energy < 0.1) return; // an encoder's faint noise proves nothing
    for (int i = 0; i < count; i++) mean[i] = left[i] - mean[i];
}

// The mean of all channels. FFmpeg's own mix drops some, and needs to know what each is for.
static void mix_slice(SoundReader *reader, float *mono, int count) {
    const AVFrame *frame = reader->decoder.frame;
    size_t channel_count = frame_channel_count(frame);
    size_t sample_bytes = av_get_bytes_per_sample(frame->format);
    bool is_planar = av_sample_fmt_is_planar(frame->format);
    size_t stride = is_planar ? 1 : channel_count;
    size_t offset = reader->frame_position * stride * sample_bytes;
    float left[SLICE_SAMPLES];
    memset(mono, 0, count * sizeof *mono);
    for (size_t i = 0; i < channel_count; i++) {
        const uint8_t *channel =
            is_planar ? frame->extended_data[i] : frame->extended_data[0] + i * sample_bytes;
        add_channel(mono, count, frame->format, channel + offset, stride);
        if (i == 0) memcpy(left, mono, count * sizeof *mono);
    }
    for (int i = 0; i < count; i++) mono[i] /= (float)channel_count;
    if (channel_count == 2) undo_cancelling(reader, left, mono, count);
    reader->frame_position += count;
}

static bool start_resampler(SoundReader *reader, int rate) {
    swr_free(&reader->resampler);
#if HAS_CHANNEL_LAYOUTS
    AVChannelLayout mono = AV_CHANNEL_LAYOUT_MONO;
    swr_alloc_set_opts2(&reader->resampler, &mono, AV_SAMPLE_FMT_FLT, SOUND_RATE, &mono,
                        AV_SAMPLE_FMT_FLT, rate, 0, NULL);
#else
    reader->resampler = swr_alloc_set_opts(NULL, AV_CH_LAYOUT_MONO, AV_SAMPLE_FMT_FLT, SOUND_RATE,
                                           AV_CH_LAYOUT_MONO, AV_SAMPLE_FMT_FLT, rate, 0, NULL);
#endif
    reader->resampler_rate = rate;
    return reader->resampler && swr_init(reader->resampler) >= 0;
}

// Without `mono` it takes what the resampler has held back.
static bool resample(SoundReader *reader, const float *mono, int count, Error *error) {
    reader->ready_position = 0;
    reader->ready_count =
        swr_convert(reader->resampler, (uint8_t *[]){(uint8_t *)reader->ready}, MOST_READY_SAMPLES,
                    mono ? (const uint8_t *[]){(const uint8_t *)mono} : NULL, count);
    return reader->ready_count >= 0 || error_memory(error);
}

// Does the next piece of work, which need not make any sample ready.
static bool advance(SoundReader *reader, Error *error) {
    const AVFrame *frame = reader->decoder.frame;
    if (reader->resampler_rate && reader->resampler_rate != frame->sample_rate) {
        reader->resampler_rate = 0;
        return resample(reader, NULL, 0, error);
    }
    int count = MIN(frame->nb_samples - reader->frame_position, SLICE_SAMPLES);
    if (!count) {
        reader->frame_position = 0;
        bool ok = decoder_next(&reader->decoder, error);
        reader->has_ended = !frame->nb_samples && !reader->resampler_rate;
        return ok;
    }
    if (!reader->resampler_rate && !start_resampler(reader, frame->sample_rate))
        return error_memory(error);
    float mono[SLICE_SAMPLES];
    mix_slice(reader, mono, count);
    return resample(reader, mono, count, error);
}

static bool read_samples(SoundReader *reader, float *samples, size_t most, size_t *count,
                         Error *error) {
    for (*count = 0; *count < most && !reader->has_ended;) {
        if (reader->ready_position < reader->ready_count)
            samples[(*count)++] = clip(reader->ready[reader->ready_position++]);
        else if (!advance(reader, error))
            return false;
    }
    return true;
}

static void close_reader(SoundReader *reader) {
    decoder_close(&reader->decoder);
    swr_free(&reader->resampler);
    free(reader);
}

static SoundReader *open_reader(Text file, Error *error) {
    SoundReader *reader = calloc(1, sizeof *reader);
    if (!reader) return error_memory(error), NULL;
    if (decoder_open(&reader->decoder, file, error)) return reader;
    close_reader(reader);
    return NULL;
}

__attribute__((visibility("default")))
const SoundModule SOUND_MODULE_SYMBOL = {start, measure, open_reader, read_samples, close_reader};
