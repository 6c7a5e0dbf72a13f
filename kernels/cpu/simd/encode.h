// Turning keys and values into codes, and queries into what those multiply. See codes.h.
#pragma once

#include "kernels/cpu/simd/round.h"

_Static_assert((int)FIT_CANDIDATES == PANEL_ROWS, "a lane is a candidate");

INLINE Floats mix_lanes(Floats values, Floats partners, int distance) {
    Words signs = (Words)((lane_indexes() & distance) != 0) << 31;
    return partners + (Floats)((Words)values ^ signs);
}

static void mix(float *values, int count, int width, float factor) {
    for (int i = 0; i < count; i += LANES) {
        Floats part = floats_load(values + i) * factor;
        part = mix_lanes(part, SWAPPED_LANES(part, 1), 1);
        part = mix_lanes(part, SWAPPED_LANES(part, 2), 2);
        if (LANES > 4) part = mix_lanes(part, SWAPPED_LANES(part, 4 % LANES), 4);
        if (LANES > 8) part = mix_lanes(part, SWAPPED_LANES(part, 8 % LANES), 8);
        floats_store(values + i, part);
    }
    for (int distance = LANES; distance < width; distance *= 2) {
        for (int i = 0; i < count; i += LANES) {
            if (i & distance) continue;
            Floats low = floats_load(values + i), high = floats_load(values + i + distance);
            floats_store(values + i, low + high);
            floats_store(values + i + distance, low - high);
        }
    }
}

INLINE float group_dot(const float *first, const float *second) {
    Floats sums[PARTS];
    FOR_PARTS (part) {
        int low = part * LANES, high = low + PANEL_ROWS;
        sums[part] = floats_load(first + low) * floats_load(second + low) +
                     floats_load(first + high) * floats_load(second + high);
    }
    return panel_sum(sums);
}

INLINE void group_scale(const float *values, float factor, float *scaled) {
    for (int i = 0; i < CODE_GROUP; i += LANES)
        floats_store(scaled + i, floats_load(values + i) * factor);
}

// Mixing has spread a NaN over the whole group, so that it shows in the sums that follow.
INLINE float group_extreme(const float *values) {
    Floats high = {0}, low = {0};
    for (int i = 0; i < CODE_GROUP; i += LANES) {
        high = floats_max(floats_load(values + i), high);
        low = floats_max(-floats_load(values + i), low);
    }
    float highest = floats_largest(high), lowest = floats_largest(low);
    return highest > lowest ? highest : -lowest;
}

INLINE Floats nearest_codes(Floats codes, float limit) {
    codes = -floats_max(-floats_max(codes, floats_of(-limit)), floats_of(1 - limit));
    return (codes + ROUNDING_SHIFT) - ROUNDING_SHIFT;
}

static uint16_t fit(CacheType type, const float *values, const float *guide, int8_t *codes) {
    float extreme = group_extreme(values), limit = (float)code_limit(type);
    float scaled[CODE_GROUP], unit[CODE_GROUP] = {0}, gains[FIT_CANDIDATES], ratios[FIT_CANDIDATES];
    float guide_factor = guide ? fit_guide_factor(group_dot(guide, guide)) : 0;
    group_scale(values, fit_value_factor(extreme), scaled);
    if (guide_factor) group_scale(guide, guide_factor, unit);
    float values_along = group_dot(scaled, unit);
    for (int first = 0; first < FIT_CANDIDATES; first += LANES) {
        Floats stretches, leans, cross = {0}, square = {0}, along = {0};
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            stretches[lane] = fit_stretch(type, first + lane), leans[lane] = fit_lean(first + lane);
        }
        for (int i = 0; i < CODE_GROUP; i++) {
            Floats code = nearest_codes(scaled[i] * stretches + unit[i] * leans, limit);
            cross += code * scaled[i], square += code * code, along += code * unit[i];
        }
        cross += FIT_GUIDE_WEIGHT * values_along * along;
        square += (float)FIT_GUIDE_WEIGHT * along * along;
        Floats ratio = cross / floats_max(square, floats_of(1));
        floats_store(ratios + first, ratio);
        floats_store(gains + first, ratio * cross);
    }
    int best = 0;
    for (int i = 1; i < FIT_CANDIDATES; i++) best = gains[i] > gains[best] ? i : best;
    for (int i = 0; i < CODE_GROUP; i += LANES) {
        Floats code = floats_load(scaled + i) * fit_stretch(type, best) +
                      floats_load(unit + i) * fit_lean(best);
        ints_to_bytes(floats_round(nearest_codes(code, limit)), codes + i);
    }
    return half_from_float(ratios[best] * extreme);
}

static void round_queries(CacheType type, const float *values, int group_count,
                          QueryGroup *groups) {
    for (QueryGroup *group = groups; group < groups + group_count; group++, values += CODE_GROUP) {
        group->scale = round_block(values, CODE_GROUP, group->codes);
        Shorts sums = sum_pairs(group->codes) + sum_pairs(group->codes + 16);
        group->seed = -code_limit(type) * (sums[0] + sums[1]);
    }
}
