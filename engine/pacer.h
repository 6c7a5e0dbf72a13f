// How many rows of a step prompts get beside running streams: as many as make it take PACER_GAPS
// times as long as the streams' own. That follows the device, the model and the prompt's depth.
//
// Start from zeroes. One thread at a time.
#pragma once

#define PACER_GAPS 2.8

typedef struct {
    double usual_seconds; // of recent steps without a prompt
    double rows;
} Pacer;

// After each step with streams.
void pacer_note(Pacer *pacer, int prompt_row_count, double seconds);
int pacer_rows(const Pacer *pacer);
