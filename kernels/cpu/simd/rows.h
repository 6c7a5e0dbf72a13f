// Kernels that go once along a row: norm, rotation, and the parts of a softmax.
#pragma once

#include "kernels/cpu/simd/matmul_float.h"

// The mean of the input, or of its squared distance from `center`.
INLINE float row_mean(const float *input, int width, float center, bool squared) {
    Floats sums[PARTS] = {0};
    for (int start = 0; start < width; start += PANEL_ROWS) {
        FOR_PARTS (part) {
            int i = start + part * LANES;
            Floats value = floats_first(floats_load(input + i) - center, width - i);
            sums[part] += squared ? value * value : value;
        }
    }
    return panel_sum(sums) / (float)width;
}

static void norm(const Op *op, const float *input, int width, const float *scale, const float *bias,
                 float *output) {
    float mean = op->norm.kind == NORM_LAYER ? row_mean(input, width, 0, false) : 0;
    float factor = 1 / sqrtf(row_mean(input, width, mean, true) + op->norm.epsilon);
    for (int i = 0; i < width; i += LANES) {
        Floats value = (floats_load(input + i) - mean) * factor * floats_load(scale + i);
        if (bias) value += floats_load(bias + i);
        if (op->accumulate) value = floats_load(output + i) + floats_first(value, width - i);
        floats_store(output + i, value);
    }
}

static void multiply(Function function, float *values, int width, const float *factors,
                     bool is_single) {
    for (int i = 0; i < width; i += LANES) {
        Floats factor = is_single ? floats_of(*factors) : floats_load(factors + i);
        floats_store(values + i, apply_function(function, 1, floats_load(values + i)) * factor);
    }
}

static void rescale(const float *input, int width, const float *scale, const float *bias, float low,
                    float high, float *output) {
    for (int i = 0; i < width; i += LANES) {
        Floats value = floats_load(input + i);
        if (scale) value *= floats_load(scale + i);
        if (bias) value += floats_load(bias + i);
        floats_store(output + i, floats_max(floats_of(low), floats_at_most(value, high)));
    }
}

static void rotate(Pairing pairing, const float *cosines, const float *sines, int count,
                   float *head) {
    // The vectors at `i`, and at `i + distance`, hold whole pairs.
    bool is_halves = pairing == PAIRING_HALVES;
    int distance = is_halves ? count : LANES, pair = 0;
    for (; pair + LANES <= count; pair += LANES) {
        int i = is_halves ? pair : 2 * pair, k = i + distance;
        Floats first = floats_load(head + i), second = floats_load(head + k);
        floats_store(head + i,
                     first * floats_load(cosines + i) +
                         (is_halves ? second : SWAPPED_LANES(first, 1)) * floats_load(sines + i));
        floats_store(head + k,
                     second * floats_load(cosines + k) +
                         (is_halves ? first : SWAPPED_LANES(second, 1)) * floats_load(sines + k));
    }
    for (; pair < count; pair++) {
        int i = is_halves ? pair : 2 * pair, k = is_halves ? pair + count : i + 1;
        float first = head[i], second = head[k];
        head[i] = first * cosines[i] + second * sines[i];
        head[k] = second * cosines[k] + first * sines[k];
    }
}

static void to_halves(const float *values, int count, uint16_t *halves) {
    for (int i = 0; i < count; i += LANES) floats_to_halves(floats_load(values + i), halves + i);
}

static float maximum(const Lanes *values, int count) {
    Floats largest[PARTS];
    FOR_PARTS (part) largest[part] = floats_of(-INFINITY);
    for (int i = 0; i < count; i++, values++) {
        FOR_PARTS (part) {
            largest[part] = floats_max(floats_load(values->lane + part * LANES), largest[part]);
        }
    }
    FOR_PARTS (part) largest[0] = floats_max(largest[part], largest[0]);
    return floats_largest(largest[0]);
}

static float weigh(const Lanes *values, int count, float largest, float factor, Lanes *weights) {
    Floats sums[PARTS] = {0};
    for (int i = 0; i < count; i++, values++, weights++) {
        FOR_PARTS (part) {
            Floats weight =
                floats_exp((floats_load(values->lane + part * LANES) - largest) * factor);
            floats_store(weights->lane + part * LANES, weight);
            sums[part] += weight;
        }
    }
    return panel_sum(sums);
}

static void blend(Lanes *into, float into_factor, const Lanes *from, float from_factor, int count) {
    for (int i = 0; i < count; i++, into++, from++) {
        FOR_PARTS (part) {
            float *lanes = into->lane + part * LANES;
            floats_store(lanes, floats_load(lanes) * into_factor +
                                    floats_load(from->lane + part * LANES) * from_factor);
        }
    }
}

static void mask(Lanes *values, const uint32_t *bits, int count) {
    for (int i = 0; i < count; i++) {
        FOR_PARTS (part) {
            float *lanes = values[i].lane + part * LANES;
            Words own_bits = ((Words){0} + 1) << (Words)(lane_indexes() + part * LANES);
            Ints banned = (own_bits & bits[i / 2] >> i % 2 * PANEL_ROWS) == 0;
            floats_store(lanes, (Floats)(((Ints)floats_load(lanes) & ~banned) |
                                         ((Ints)floats_of(-INFINITY) & banned)));
        }
    }
}
