// What it means to keep keys or values as codes. These are pure functions, which the reference and
// the CUDA kernels call; the other devices do the same in their own way.
//
// Channels are first mixed by a Hadamard transform, which spreads the few large ones over all. It
// is left unscaled: twice over it multiplies by its width. Each CODE_GROUP mixed channels are then
// signed codes times one f16 scale.
//
// - Keys are mixed by key_mix_width. So are the queries, which are also divided by that width.
//   Attention rounds them to int8 in groups, as a matmul does, and a group's score is the product
//   of both scales and an integer.
// - Values are mixed by group. Attention sums them as they are, and unmixes the result.
#pragma once

#include <math.h>

#include "base/common.h"
#include "kernels/ops/program.h"

enum {
    CODE_GROUP = 32,
    FIT_CANDIDATES = 16,
    FIT_GUIDE_WEIGHT = 32,
};

SHARED CONSTANT int cache_bits(int type) {
    return type == CACHE_F16 ? 16 : type == CACHE_Q8 ? 8 : type == CACHE_Q6 ? 6 : 4;
}

// Codes go from minus this to one less than this.
SHARED CONSTANT int code_limit(int type) {
    return 1 << (cache_bits(type) - 1);
}

// For `count` keys or values, with their scales.
SHARED int cache_bytes(int type, int count) {
    return count * cache_bits(type) / 8 + (type == CACHE_F16 ? 0 : count / CODE_GROUP * 2);
}

// The largest power of two that divides the head.
SHARED int key_mix_width(const CacheLayer *layer) {
    return layer->head_size & -layer->head_size;
}

// One of the count / 2 steps of the stage that mixes channels `distance` apart. Stages go from 1
// up.
SHARED void mix_pair(float *values, int distance, int pair) {
    float *low = values + 2 * pair - (pair & (distance - 1)), a = low[0], b = low[distance];
    low[0] = a + b, low[distance] = a - b;
}

// ---- Fitting a group ----
//
// A key's error matters as far as queries point along it, and later queries resemble the token's
// own. So their sum is the group's guide, and an error along it counts FIT_GUIDE_WEIGHT times more.
// Each candidate stretches the group a little differently over the codes, and leans with or against
// the guide. The one with the least error at its best scale wins, and of equals the first.

typedef struct {
    int type;
    const float *values, *guide; // values have no guide
    float extreme;               // the value of the largest magnitude, or NaN
    float value_factor;          // makes it 1
    float guide_factor;          // makes the guide's length 1
} Fit;

typedef struct {
    float gain; // the more, the less error
    float scale;
} FitResult;

SHARED float fit_stretch(int type, int candidate) {
    return 1 - (float)code_limit(type) - (float)candidate / 8;
}

SHARED float fit_lean(int candidate) {
    return (float)(candidate % 4 * 2 - 3) / 6;
}

SHARED float fit_value_factor(float extreme) {
    return fabsf(extreme) < INPUT_SMALLEST_MAGNITUDE ? 0 : 1 / extreme;
}

SHARED float fit_guide_factor(float square) {
    return square >= INPUT_SMALLEST_MAGNITUDE && square < INFINITY ? 1 / sqrtf(square) : 0;
}

SHARED Fit fit_begin(int type, const float *values, const float *guide) {
    float high = 0, low = 0, spoiler = 0, square = 0;
    for (int i = 0; i < CODE_GROUP; i++) {
        high = fmaxf(high, values[i]), low = fminf(low, values[i]);
        spoiler += values[i] * 0;
        if (guide) square += guide[i] * guide[i];
    }
    float extreme = (high > -low ? high : low) + spoiler;
    Fit fit = {type, values, guide, extreme, fit_value_factor(extreme), fit_guide_factor(square)};
    return fit;
}

SHARED float fit_guide(const Fit *fit, int index) {
    return fit->guide_factor ? fit->guide[index] * fit->guide_factor : 0;
}

SHARED float fit_code(const Fit *fit, int candidate, int index) {
    float limit = (float)code_limit(fit->type);
    float code = fit->values[index] * fit->value_factor * fit_stretch(fit->type, candidate) +
                 fit_guide(fit, index) * fit_lean(candidate);
    return rintf(fminf(fmaxf(code, -limit), limit - 1));
}

SHARED FitResult fit_try(const Fit *fit, int candidate) {
    float cross = 0, square = 0, codes_along = 0, values_along = 0;
    for (int i = 0; i < CODE_GROUP; i++) {
        float code = fit_code(fit, candidate, i), value = fit->values[i] * fit->value_factor;
        cross += code * value, square += code * code;
        codes_along += code * fit_guide(fit, i), values_along += value * fit_guide(fit, i);
    }
    cross += FIT_GUIDE_WEIGHT * codes_along * values_along;
    square += FIT_GUIDE_WEIGHT * codes_along * codes_along;
    float ratio = cross / fmaxf(square, 1);
    FitResult result = {ratio * cross, ratio * fit->extreme};
    return result;
}

SHARED int fit_best(const Fit *fit) {
    int best = 0;
    float most = fit_try(fit, 0).gain;
    for (int i = 1; i < FIT_CANDIDATES; i++) {
        float gain = fit_try(fit, i).gain;
        if (gain > most) best = i, most = gain;
    }
    return best;
}
