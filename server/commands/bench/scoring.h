// Scoring a text with an engine, and comparing its predictions with those of an earlier one. One
// thread at a time.
//
// The text is cut into windows, each a sequence of its own. Only the second half of a window is
// scored, so that every scored token has a long past in the cache.
#pragma once

#include "engine/engine.h"

typedef struct {
    const int32_t *tokens;
    int window_size, window_count;
} Windows;

// What a baseline predicted. Start from zeroes.
typedef struct {
    Buffer likely; // for each scored position in turn, its likely tokens
    Buffer places; // for each, where those end, and its favourite
} Predictions;

typedef struct {
    int token_count;
    double perplexity;
    // From the baseline. The divergence is Kullback and Leibler's, in nats a token.
    double divergence, agreement;
} Score;

static inline int windows_scored_size(int window_size) {
    return window_size - window_size / 2 - 1;
}

// Fills an empty `baseline`, or compares with one that began with the same windows.
bool score_windows(Engine *engine, const Windows *windows, Predictions *baseline, Score *score,
                   Error *error);
void predictions_free(Predictions *predictions);
