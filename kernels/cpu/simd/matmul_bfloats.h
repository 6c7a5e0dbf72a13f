// The BF16 matmul in vectors. A sum takes its columns two at a time, whatever the tile.
//
// With BFLOAT_DOTS, a variant defines bfloats_dot_add. Without, the kernel does what x86's
// instruction does: one multiply-add for the second column, and then one for the first.
#pragma once

#include "kernels/cpu/simd/bfloat_blocks.h"

enum { BFLOAT_COLUMNS = 2 * PARTS };

INLINE void bfloat_tile_step(int row_count, int count, const uint8_t *line, const BfloatSlab *slabs,
                             size_t input, Floats tile[][BFLOAT_COLUMNS]) {
#ifdef BFLOAT_DOTS
    Words weights[BFLOAT_COLUMNS];
    UNROLL for (int k = 0; k < count; k++) weights[k] =
        words_load(line + k / PARTS * sizeof(BfloatBlock) + k % PARTS * sizeof(Words));
    UNROLL for (int row = 0; row < row_count; row++) {
        Words inputs = words_broadcast(slabs[row].inputs + input);
        UNROLL for (int k = 0; k < count; k++) tile[row][k] =
            bfloats_dot_add(tile[row][k], weights[k], inputs);
    }
#else
    UNROLL for (int half = 1; half >= 0; half--) {
        Floats weights[BFLOAT_COLUMNS];
        // A mask for the second column would take a register that AVX2 cannot spare.
        UNROLL for (int k = 0; k < count; k++) weights[k] =
            (Floats)(words_load(line + k / PARTS * sizeof(BfloatBlock) + k % PARTS * sizeof(Words) +
                                2 * half)
                     << 16);
        UNROLL for (int row = 0; row < row_count; row++) {
            Floats inputs = (Floats)words_broadcast(slabs[row].inputs + input + half);
            UNROLL for (int k = 0; k < count; k++) tile[row][k] =
                floats_multiply_add(weights[k], inputs, tile[row][k]);
        }
    }
#endif
}

// One or two rows take both panels on any processor, or else each sum would wait for itself.
INLINE void bfloat_tile(int row_count, const BfloatSlice *slice, int first_row) {
    int panel_count = MAX(TILE_PANELS, row_count <= 2 ? 2 : 1), count = panel_count * PARTS;
    const BfloatSlab *slabs = slice->slabs + first_row;
    bool is_one_stream = slice->is_one_stream;
    for (int panel = 0; panel < 2; panel += panel_count) {
        PanelSums *sums = slice->sums + panel;
        Floats tile[FLOAT_TILE_ROWS][BFLOAT_COLUMNS];
        UNROLL for (int row = 0; row < row_count; row++) {
            UNROLL for (int k = 0; k < count; k++) tile[row][k] =
                floats_load(sums[k / PARTS][first_row + row].lane + k % PARTS * LANES);
        }
        const uint8_t *lines = (const uint8_t *)(slice->blocks + panel), *ahead = slice->ahead;
        for (size_t line = 0, end = (size_t)slice->line_count; line < end; line++) {
            fetch_bfloats(ahead + line * CACHE_LINE_BYTES, is_one_stream);
            if (row_count == FLOAT_TILE_ROWS) // the next tile's inputs
                __builtin_prefetch((const char *)(slabs + row_count) +
                                   line * (row_count * 2 * sizeof(BfloatInput)));
            bfloat_tile_step(row_count, count, lines + line * sizeof(Lanes), slabs, 2 * line, tile);
        }
        UNROLL for (int row = 0; row < row_count; row++) {
            UNROLL for (int k = 0; k < count; k++) floats_store(
                sums[k / PARTS][first_row + row].lane + k % PARTS * LANES, tile[row][k]);
        }
    }
}

// Each count of rows has its own tile, since two small ones would take twice as long.
static __attribute__((noinline)) void multiply_bfloat_slice(const BfloatSlice *slice) {
    for (int row = 0; row < slice->row_count; row += FLOAT_TILE_ROWS) {
        switch (MIN(FLOAT_TILE_ROWS, slice->row_count - row)) {
#define TILE(count)                                                                                \
    case count:                                                                                    \
        if ((count) <= FLOAT_TILE_ROWS) bfloat_tile(MIN(count, FLOAT_TILE_ROWS), slice, row);      \
        break;
            // clang-format off
        TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6)
        TILE(7) TILE(8) TILE(9) TILE(10) TILE(11) TILE(12)
            // clang-format on
#undef TILE
        }
    }
}

static void multiply_bfloats(const Product *product) {
#if defined(__x86_64__) && LANES > 4 && !defined(BFLOAT_DOTS)
    enum { DENORMALS_ARE_ZERO = 0x8040 }; // as they are to the instruction
    unsigned modes = _mm_getcsr();
    _mm_setcsr(modes | DENORMALS_ARE_ZERO);
    bfloats_walk(product, multiply_bfloat_slice);
    _mm_setcsr(modes);
#else
    bfloats_walk(product, multiply_bfloat_slice);
#endif
}

#define BFLOAT_KERNELS                                                                             \
    { sizeof(BfloatSlab), round_bfloats, multiply_bfloats }
