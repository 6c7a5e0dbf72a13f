#include "engine/speech/recording.h"

#include "base/common.h"
#include "engine/speech/pauses.h"

// Frame n is centred on sample n * FRAME_STEP. As in Whisper, a recording is filled up to a window
// with zeroes, and then goes on for an EDGE at both ends with its mirror image.
enum { EDGE = FRAME_SIZE / 2, WINDOW_SAMPLES = SPEECH_FRAMES * FRAME_STEP };

bool recording_open(Recording *recording, Text file, int mel_count, Error *error) {
    *recording = (Recording){sound_open(file, error)};
    spectrogram_prepare(&recording->tables, mel_count);
    return recording->reader;
}

// Reads until it has the samples of `frame_count` frames, or the file ends.
static bool read_samples(Recording *recording, size_t frame_count, Error *error) {
    Buffer *buffer = &recording->samples;
    bool is_start = !recording->sample_count;
    size_t held = is_start ? EDGE : BUFFER_COUNT(buffer, float), count;
    size_t size = (frame_count - 1) * FRAME_STEP + FRAME_SIZE;
    if (!buffer_extend(buffer, (size + EDGE) * sizeof(float) - buffer->size))
        return error_memory(error);
    float *samples = BUFFER_ITEMS(buffer, float);
    if (!sound_read(recording->reader, samples + held, size - held, &count, error)) return false;
    recording->sample_count += count;
    held += count;
    if (held < size) {
        sound_close(recording->reader);
        recording->reader = NULL;
        for (size_t i = recording->sample_count; i < WINDOW_SAMPLES; i++) samples[held++] = 0;
        for (size_t i = 0; i < EDGE; i++) samples[held + i] = samples[held - 2 - i];
        held += EDGE;
    }
    for (size_t i = 0; is_start && i < EDGE; i++) samples[i] = samples[2 * EDGE - i];
    buffer_truncate(buffer, held * sizeof(float));
    return true;
}

// Of the whole recording, once all is read.
static size_t last_frame_end(const Recording *recording) {
    return MAX(recording->sample_count / FRAME_STEP, SPEECH_FRAMES);
}

static bool fill_window(Recording *recording, size_t frame_bytes, Error *error) {
    size_t held = recording->frames.size / frame_bytes, count = SPEECH_FRAMES - held;
    if (recording->reader && !read_samples(recording, count, error)) return false;
    if (!recording->reader)
        count = MIN(count, last_frame_end(recording) - recording->first_frame - held);
    float *frames = buffer_extend(&recording->frames, count * frame_bytes);
    if (!frames) return error_memory(error);
    spectrogram_make_frames(&recording->tables, BUFFER_ITEMS(&recording->samples, float), count,
                            frames);
    buffer_drop_front(&recording->samples, count * FRAME_STEP * sizeof(float));
    return true;
}

bool recording_cut(Recording *recording, Clip *clip, Error *error) {
    Buffer *frames = &recording->frames;
    int mel_count = recording->tables.mel_count;
    size_t frame_bytes = mel_count * sizeof(float), first = recording->first_frame;
    if (!fill_window(recording, frame_bytes, error)) return false;
    size_t held = frames->size / frame_bytes;
    int count = (int)MIN(held, DIVIDE_UP(recording->sample_count, FRAME_STEP) - first);
    bool is_last = !recording->reader && first + held == last_frame_end(recording);
    Cut cut = pauses_find_cut(BUFFER_ITEMS(frames, float), count, mel_count, !first, is_last);
    recording->first_frame += cut.size;
    recording->is_over = is_last && cut.size == count;

    *clip = (Clip){.first_frame = first,
                   .end_frame = recording->first_frame,
                   .speech_end_frame = first + cut.speech_end,
                   .end_seconds = recording_seconds(recording)};
    // The last samples also reach into frames past the end.
    size_t size = recording->is_over ? frames->size : cut.size * frame_bytes;
    if (cut.speech_end) buffer_append(&clip->frames, frames->data, size);
    buffer_drop_front(frames, size);
    return !clip->frames.failed || error_memory(error);
}

double recording_seconds(const Recording *recording) {
    return recording->is_over ? (double)recording->sample_count / SOUND_RATE
                              : frame_seconds(recording->first_frame);
}

void recording_close(Recording *recording) {
    if (recording->reader) sound_close(recording->reader);
    buffer_free(&recording->samples);
    buffer_free(&recording->frames);
}
