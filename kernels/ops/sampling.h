// How one row of logits becomes one token, and the few numbers that leave the device with it.
#pragma once

#include <float.h>

#include "kernels/formats/formats.h"

enum { SAMPLE_MAX_TOP = 20 };

// The temperature applies first, then top-k, then top-p over what is left, then min-p.
// Ties go to the lower token id.
typedef struct {
    float temperature; // 0 picks the likeliest token
    int top_k;         // 0 keeps all
    float top_p;       // 1 keeps all
    float min_p;       // 0 keeps all
    bool logprobs;     // report log probabilities: the model's own, before the four above
    int top_count;     // with `logprobs`, also of this many likeliest tokens
} Sampling;

typedef struct {
    int32_t token;
    float logprob;
} TokenLogprob;

typedef struct {
    int32_t token;
    float logprob;
    int top_count;
    TokenLogprob top[SAMPLE_MAX_TOP]; // likeliest first
} Sample;

// In place of a Sample's token: the logits were not finite, or every token was ruled out.
enum { SAMPLE_FAILED = -1, SAMPLE_NONE_ALLOWED = -2 };

// A change to one token's logit before a draw.
typedef struct {
    int32_t token;
    float bias, repetition, penalty;
} Adjustment;

SHARED float adjustment_apply(const Adjustment *adjustment, float logit) {
    logit += adjustment->bias;
    logit = logit > 0 ? logit / adjustment->repetition : logit * adjustment->repetition;
    logit -= adjustment->penalty;
    return logit < FLT_MAX ? logit : FLT_MAX;
}

SHARED bool mask_allows(const uint32_t *mask, int32_t token) {
    return mask[token / 32] >> token % 32 & 1;
}
