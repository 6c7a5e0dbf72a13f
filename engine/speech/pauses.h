// Finds the silences and pauses in a spectrogram, and so where a window starts and ends. Silence is
// sound that does not change, however loud, or only for an instant: hiss, hum and clicks are
// silence, and a whisper is not. A pure function, for any thread.
#pragma once

#include <stdbool.h>

// In frames.
typedef struct {
    int size;         // how many to take off the front
    int speech_end;   // only silence follows in those; 0 if they need no window
    int speech_count; // of those, without the pauses
} Cut;

// `frames` are the next `count` of a recording: SPEECH_FRAMES, or all that are left if `is_last`.
// If they are the whole recording, they stay in one piece.
Cut pauses_find_cut(const float *frames, int count, int mel_count, bool is_first, bool is_last);
