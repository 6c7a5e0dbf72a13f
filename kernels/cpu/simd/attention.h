// Lists the kernels of attention, for table.h.
#pragma once

#include "kernels/cpu/simd/attend_codes.h"
#include "kernels/cpu/simd/attend_halves.h"
#include "kernels/cpu/simd/attend_latent.h"
#include "kernels/cpu/simd/encode.h"
#include "kernels/cpu/simd/rows.h"

// Arm multiplies shorts no faster than floats.
#if LANES > 4
#include "kernels/cpu/simd/attend_shorts.h"
#define SHORT_KERNELS                                                                              \
    { store_shorts, round_short_query, score_shorts, weigh_shorts, sum_shorts }
#else
#define SHORT_KERNELS                                                                              \
    { NULL }
#endif

static void merge_results(const Lanes *span, int query_count, int size, float factor,
                          Lanes *merged) {
    for (int first = 0; first < query_count; first += LANES) {
        int count = MIN(LANES, query_count - first);
        float from[LANES] = {0}, into[LANES] = {0}, maxima[LANES];
        for (int i = 0; i < count; i++) {
            from[i] = span[i * size].lane[LANE_MAXIMUM];
            bool is_empty = merged[i * size].lane[LANE_TOTAL] == 0;
            into[i] = is_empty ? -INFINITY : merged[i * size].lane[LANE_MAXIMUM];
        }
        Floats largest = floats_max(floats_load(from), floats_load(into));
        floats_store(maxima, largest);
        floats_store(from, floats_exp((floats_load(from) - largest) * factor));
        floats_store(into, floats_exp((floats_load(into) - largest) * factor));
        for (int i = 0; i < count; i++, span += size, merged += size) {
            if (span->lane[LANE_TOTAL] == 0) continue;
            blend(merged, into[i], span, from[i], size);
            merged->lane[LANE_MAXIMUM] = maxima[i];
        }
    }
}

#define ATTENTION_KERNELS                                                                          \
    {                                                                                              \
        .rotate = rotate, .to_halves = to_halves, .mix = mix, .fit = fit,                          \
        .round_queries = round_queries, .score_halves = score_halves, .sum_halves = sum_halves,    \
        .score_codes = score_codes, .sum_codes = sum_codes, .store_latent = store_latent,          \
        .round_latent_query = round_latent_query, .attend_latent = attend_latent,                  \
        .shorts = SHORT_KERNELS, .merge = merge_results,                                           \
    }
