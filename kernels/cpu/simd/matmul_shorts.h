// The matmul of shorts, as layout.h describes them. A slab's sum is an exact integer, and is added
// to the float sum with one multiply-add, so neither the tile nor the instruction set changes a
// bit.
#pragma once

#include "kernels/cpu/simd/round.h"

static void round_shorts(const float *values, int width, int limit, ShortSlab *slab) {
    typedef int16_t Codes __attribute__((vector_size(2 * LANES)));
    Floats magnitudes = {0};
    for (int i = 0; i < width; i += LANES) {
        __builtin_prefetch(values + i + 4 * SLAB_WIDTH); // a view's rows are too many for the cache
        magnitudes =
            floats_widen_magnitudes(magnitudes, floats_first(floats_load(values + i), width - i));
    }
    float largest = floats_largest(magnitudes);
    float inverse = largest < INPUT_SMALLEST_MAGNITUDE ? 0 : (float)limit / largest;
    for (int i = 0; i < width; i += LANES) {
        Codes codes = __builtin_convertvector(
            floats_round(floats_first(floats_load(values + i), width - i) * inverse), Codes);
        memcpy(slab->codes + i, &codes, sizeof codes);
    }
    slab->scale = largest / (float)limit;
}

INLINE void short_tile(int row_count, const uint8_t *const panels[TILE_PANELS], int width,
                       const ShortSlab *slabs, Lanes *sums) {
    enum { COUNT = TILE_PANELS * PARTS };
    Ints tile[FLOAT_TILE_ROWS][COUNT];
    UNROLL for (int row = 0; row < row_count; row++) {
        UNROLL for (int k = 0; k < COUNT; k++) tile[row][k] = (Ints){0};
    }
    for (size_t at = 0; at < (size_t)width; at += 2) {
        Words weights[COUNT];
        UNROLL for (int k = 0; k < COUNT; k++) weights[k] = words_load(
            panels[k / PARTS] + (at + 2) * (sizeof(Lanes) / 2) + k % PARTS * sizeof(Words));
        UNROLL for (int row = 0; row < row_count; row++) {
            Words inputs = words_broadcast(slabs[row].codes + at);
            UNROLL for (int k = 0; k < COUNT; k++) tile[row][k] =
                pairs_dot_add(tile[row][k], weights[k], inputs);
        }
    }
    UNROLL for (int k = 0; k < COUNT; k++) {
        Floats scales = floats_load((const float *)panels[k / PARTS] + k % PARTS * LANES);
        UNROLL for (int row = 0; row < row_count; row++) {
            float *sum = sums[k / PARTS * MATMUL_TASK_ROWS + row].lane + k % PARTS * LANES;
            floats_store(sum, floats_multiply_add(floats_from_ints(tile[row][k]),
                                                  scales * slabs[row].scale, floats_load(sum)));
        }
    }
}

// A tile that lacks a panel takes the last one twice.
static void multiply_shorts(const uint8_t *panels, size_t stride, int panel_count, int width,
                            const ShortSlab *slabs, int row_count, PanelSums *sums) {
    for (int panel = 0; panel < panel_count; panel += TILE_PANELS) {
        const uint8_t *own[TILE_PANELS];
        for (int i = 0; i < TILE_PANELS; i++)
            own[i] = panels + MIN(panel + i, panel_count - 1) * stride;
#define TILE(first, count) short_tile(count, own, width, slabs + (first), sums[panel] + (first))
        FOR_TILES(row_count, FLOAT_TILE_ROWS, TILE)
#undef TILE
    }
}
