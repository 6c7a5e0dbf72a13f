#include "engine/speech/clips.h"

#include "base/common.h"
#include "engine/speech/pauses.h"

// Frame n is centred on sample n * FRAME_STEP. As in Whisper, a recording is filled up to a window
// with zeroes, and then goes on for an EDGE at both ends with its mirror image.
enum { EDGE = FRAME_SIZE / 2, WINDOW_SAMPLES = SPEECH_FRAMES * FRAME_STEP };

bool clip_reader_open(ClipReader *reader, Text file, int mel_count, Error *error) {
    *reader = (ClipReader){sound_open(file, error)};
    spectrogram_prepare(&reader->tables, mel_count);
    return reader->sound;
}

// Reads until it has the samples of `frame_count` frames, or the file ends.
static bool read_samples(ClipReader *reader, size_t frame_count, Error *error) {
    Buffer *buffer = &reader->samples;
    bool is_start = !reader->sample_count;
    size_t held = is_start ? EDGE : BUFFER_COUNT(buffer, float), count;
    size_t size = (frame_count - 1) * FRAME_STEP + FRAME_SIZE;
    if (!buffer_extend(buffer, (size + EDGE) * sizeof(float) - buffer->size))
        return error_memory(error);
    float *samples = BUFFER_ITEMS(buffer, float);
    if (!sound_read(reader->sound, samples + held, size - held, &count, error)) return false;
    reader->sample_count += count;
    held += count;
    if (held < size) {
        sound_close(reader->sound);
        reader->sound = NULL;
        for (size_t i = reader->sample_count; i < WINDOW_SAMPLES; i++) samples[held++] = 0;
        for (size_t i = 0; i < EDGE; i++) samples[held + i] = samples[held - 2 - i];
        held += EDGE;
    }
    for (size_t i = 0; is_start && i < EDGE; i++) samples[i] = samples[2 * EDGE - i];
    buffer_truncate(buffer, held * sizeof(float));
    return true;
}

// Of the whole recording, once all is read.
static size_t last_frame_end(const ClipReader *reader) {
    return MAX(reader->sample_count / FRAME_STEP, SPEECH_FRAMES);
}

static bool fill_window(ClipReader *reader, size_t frame_bytes, Error *error) {
    size_t held = reader->frames.size / frame_bytes, count = SPEECH_FRAMES - held;
    if (reader->sound && !read_samples(reader, count, error)) return false;
    if (!reader->sound) count = MIN(count, last_frame_end(reader) - reader->first_frame - held);
    float *frames = buffer_extend(&reader->frames, count * frame_bytes);
    if (!frames) return error_memory(error);
    spectrogram_make_frames(&reader->tables, BUFFER_ITEMS(&reader->samples, float), count, frames);
    buffer_drop_front(&reader->samples, count * FRAME_STEP * sizeof(float));
    return true;
}

bool clip_reader_next(ClipReader *reader, Clip *clip, Error *error) {
    Buffer *frames = &reader->frames;
    int mel_count = reader->tables.mel_count;
    size_t frame_bytes = mel_count * sizeof(float), first = reader->first_frame;
    if (!fill_window(reader, frame_bytes, error)) return false;
    size_t held = frames->size / frame_bytes;
    int count = (int)MIN(held, DIVIDE_UP(reader->sample_count, FRAME_STEP) - first);
    bool is_last = !reader->sound && first + held == last_frame_end(reader);
    Cut cut = pauses_find_cut(BUFFER_ITEMS(frames, float), count, mel_count, !first, is_last);
    reader->first_frame += cut.size;
    reader->is_over = is_last && cut.size == count;

    *clip = (Clip){.first_frame = first,
                   .end_frame = reader->first_frame,
                   .speech_end_frame = first + cut.speech_end,
                   .end_seconds = clip_reader_seconds(reader),
                   .speech_seconds = frame_seconds(cut.speech_count)};
    // The last samples also reach into frames past the end.
    size_t size = reader->is_over ? frames->size : cut.size * frame_bytes;
    if (cut.speech_end) buffer_append(&clip->frames, frames->data, size);
    buffer_drop_front(frames, size);
    return !clip->frames.failed || error_memory(error);
}

double clip_reader_seconds(const ClipReader *reader) {
    return reader->is_over ? (double)reader->sample_count / SOUND_RATE
                           : frame_seconds(reader->first_frame);
}

void clip_reader_close(ClipReader *reader) {
    sound_close(reader->sound);
    buffer_free(&reader->samples);
    buffer_free(&reader->frames);
}
