// Decides how many prompt rows a step gets, from the measured times of earlier steps.
//
// While answers are being generated, a step with prompt rows may take PACER_GAPS times as long as a
// step that only decodes. With no such answers it may take PACER_LONE_SECONDS, since a request that
// arrives has to wait for the step that is under way. The row count thus adapts to the device, the
// model and the prompt's depth.
//
// Start from zeroes. One thread at a time.
#pragma once

#include <stdbool.h>

#define PACER_GAPS 3.2
#define PACER_LONE_SECONDS 0.25

typedef struct {
    double usual_seconds; // of recent plain steps
    int trusted_count;    // for so many more other steps
    double trial_seconds; // of the first of two plain steps that measure it anew, or 0
    double rows;
    double lone_rows; // 0 until a step without streams has been timed
} Pacer;

// One of these after each step. The last is for one with drafts.
void pacer_note_lone(Pacer *pacer, int prompt_row_count, double seconds);
void pacer_note_plain(Pacer *pacer, double seconds);
void pacer_note_prompt(Pacer *pacer, int prompt_row_count, double seconds);
void pacer_note_other(Pacer *pacer);
// 0 if the next step should be plain.
int pacer_rows(const Pacer *pacer);
// How long a tower, or the encoder of sound, may work before the next step.
double pacer_tower_seconds(const Pacer *pacer, bool has_streams);
double pacer_sound_seconds(const Pacer *pacer, int stream_count);
// For a step without streams. With fewer than `least` rows, reading the weights would cost too much
// of it. `most` comes first.
int pacer_lone_rows(const Pacer *pacer, int least, int most);
