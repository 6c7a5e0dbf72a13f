// The BF16 matmul in Intel's AMX tiles. They add in an order of their own, so they take any number
// of rows, and their bits are their own.
#ifndef AMX_BFLOATS // a test compiles this file again, over tiles that are plain arrays
#include <immintrin.h>

#define AMX_BFLOATS BFLOAT_KERNELS_AMX
#define DOT_LANE_BITS 32
#include "kernels/cpu/simd/avx512.h"
#endif

#define BFLOAT_DOTS 1
#include "kernels/cpu/simd/amx.h"
#include "kernels/cpu/simd/bfloat_blocks.h"

enum { AMX_ROWS = 16, AMX_LINES = BFLOAT_COLUMN_MULTIPLE / 2 };

// Tiles 0 and 1 hold the sums of 16 rows, and 2 their inputs. Tiles 3 to 5 do the same for the rows
// that are left over. Tiles 6 and 7 hold weights.
static void bfloat_tiles_start(int row_count) {
    AmxShapes shapes = {.palette = 1};
    for (int tile = 0; tile < 8; tile++) {
        shapes.row_counts[tile] = (uint8_t)(tile / 3 == 1 ? row_count % AMX_ROWS ?: 1 : AMX_ROWS);
        shapes.row_bytes[tile] = 64;
    }
    AMX_START(&shapes);
}

#define MULTIPLY_ROWS(first_sums, second_sums, inputs_tile)                                        \
    do {                                                                                           \
        AMX_LOAD(first_sums, slice->sums[0] + row, sizeof(Lanes));                                 \
        AMX_LOAD(second_sums, slice->sums[1] + row, sizeof(Lanes));                                \
        for (int line = 0; line < slice->line_count; line += AMX_LINES) {                          \
            AMX_LOAD(inputs_tile, slice->slabs[row].inputs + 2 * line, sizeof(BfloatSlab));        \
            AMX_LOAD(6, (const Lanes *)&slice->blocks[0] + line, sizeof(Lanes));                   \
            AMX_DOT_BFLOATS(first_sums, inputs_tile, 6);                                           \
            AMX_LOAD(7, (const Lanes *)&slice->blocks[1] + line, sizeof(Lanes));                   \
            AMX_DOT_BFLOATS(second_sums, inputs_tile, 7);                                          \
            for (int i = line; row == 0 && i < line + AMX_LINES; i++)                              \
                fetch_line(slice->ahead + i * CACHE_LINE_BYTES);                                   \
        }                                                                                          \
        AMX_STORE(first_sums, slice->sums[0] + row);                                               \
        AMX_STORE(second_sums, slice->sums[1] + row);                                              \
    } while (0)

static void multiply_slice_in_tiles(const BfloatSlice *slice) {
    int row = 0;
    for (; row + AMX_ROWS <= slice->row_count; row += AMX_ROWS) MULTIPLY_ROWS(0, 1, 2);
    if (row < slice->row_count) MULTIPLY_ROWS(3, 4, 5);
}

static void multiply_bfloats_in_tiles(const Product *product) {
    bfloat_tiles_start(product->row_count);
    bfloats_walk(product, multiply_slice_in_tiles);
    AMX_END();
}

const BfloatKernels AMX_BFLOATS = {sizeof(BfloatSlab), round_bfloats, multiply_bfloats_in_tiles};
