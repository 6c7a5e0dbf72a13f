// Whisper's rules for what may come next in a transcript, and the draw among that. Pure functions
// on a row of logits, for any thread.
#pragma once

#include "engine/model/config/speech.h"
#include "kernels/ops/sampling.h"

// These two are for the logits after the start token.
float speech_silence_probability(const Speech *speech, const float *logits);
int32_t speech_likeliest_language(const Speech *speech, const float *logits);

typedef struct {
    const int32_t *drawn; // so far, without the prompt, the language and the task
    int drawn_count;
    bool has_timestamps;
    float temperature;
    double random; // in [0, 1)
} SpeechDraw;

// It spoils the logits. The log probability is among the tokens that are allowed, at a temperature
// of 1. The token is SAMPLE_NONE_ALLOWED if the model's settings suppress all.
TokenLogprob speech_draw(const Speech *speech, const SpeechDraw *draw, float *logits);
