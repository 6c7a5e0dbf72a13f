// Whisper's log-mel spectrogram. A frame is the log10 of each mel's power in 25 ms of sound, and
// depends on nothing else. Pure functions, for any thread.
#pragma once

#include <stddef.h>

#include "engine/media/sound.h"
#include "engine/model/config/speech.h"

// In samples, of a frame and from one to the next.
enum { FRAME_SIZE = 400, FRAME_STEP = 160 };
enum { FRAME_RATE = SOUND_RATE / FRAME_STEP, FRAME_BINS = FRAME_SIZE / 2 + 1 };
enum { POSITION_FRAMES = SPEECH_FRAMES / SPEECH_POSITIONS };

typedef struct {
    int mel_count;
    float window[FRAME_SIZE];
    float cosines[FRAME_SIZE], sines[FRAME_SIZE]; // of -2 pi n / FRAME_SIZE
    struct {
        int first_bin, bin_count;
    } filters[SPEECH_MOST_MELS];
    float weights[2 * FRAME_BINS]; // of one filter after another; at most two cover a bin
} SpectrogramTables;

void spectrogram_prepare(SpectrogramTables *tables, int mel_count);
// Writes [count][mel_count]. Frame n is of the FRAME_SIZE samples from n * FRAME_STEP on.
void spectrogram_make_frames(const SpectrogramTables *tables, const float *samples, size_t count,
                             float *frames);
// Makes the model's input, [SPEECH_FRAMES][mel_count], of `size` values of frames and then silence.
void spectrogram_make_window(const float *frames, size_t size, int mel_count, float *window);

static inline double frame_seconds(size_t frame) {
    return (double)frame / FRAME_RATE;
}
