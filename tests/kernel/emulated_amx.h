// The instructions of kernels/cpu/simd/amx.h over plain arrays. They abort where a processor
// faults.
#pragma once

#include <stdlib.h>
#include <string.h>

#define AMX_START(shapes) (amx_shapes = *(shapes), memset(amx_tiles, 0, sizeof amx_tiles))
#define AMX_END() (amx_shapes = (AmxShapes){0})
#define AMX_ZERO(tile) memset(amx_tiles[tile], 0, sizeof amx_tiles[tile])
#define AMX_LOAD(tile, rows, stride) amx_copy(tile, amx_tiles[tile], 64, rows, stride)
#define AMX_STREAM(tile, rows, stride) (void)AMX_LOAD(tile, rows, stride)
#define AMX_STORE(tile, rows) amx_copy(tile, rows, 64, amx_tiles[tile], 64)
#define AMX_DOT_SIGNED(totals, inputs, codes) amx_dot(totals, inputs, codes, 128)
#define AMX_DOT_UNSIGNED(totals, inputs, codes) amx_dot(totals, inputs, codes, 0)
#define AMX_DOT_BFLOATS(sums, inputs, weights) amx_dot_bfloats(sums, inputs, weights)
#include "kernels/cpu/simd/amx.h"

extern const BfloatKernels BFLOAT_KERNELS_EMULATED_AMX;

static _Thread_local AmxShapes amx_shapes;
static _Thread_local Words amx_tiles[8][16];

static void amx_copy(int tile, void *to, size_t to_stride, const void *from, size_t from_stride) {
    if (amx_shapes.palette != 1 || !amx_shapes.row_counts[tile]) abort();
    for (int row = 0; row < amx_shapes.row_counts[tile]; row++) {
        memcpy((char *)to + row * to_stride, (const char *)from + row * from_stride,
               amx_shapes.row_bytes[tile]);
    }
}

static void amx_check_shapes(int totals, int inputs, int codes) {
    const AmxShapes *shapes = &amx_shapes;
    if (shapes->row_counts[totals] != shapes->row_counts[inputs] ||
        shapes->row_bytes[totals] != shapes->row_bytes[codes] ||
        shapes->row_bytes[inputs] != 4 * shapes->row_counts[codes])
        abort();
}

// Even and odd columns have a sum each. Unlike the processor, this keeps denormals.
static inline void amx_dot_bfloats(int sums, int inputs, int weights) {
    amx_check_shapes(sums, inputs, weights);
    for (int row = 0; row < amx_shapes.row_counts[sums]; row++) {
        Floats even = {0}, odd = {0};
        for (int step = 0; step < amx_shapes.row_counts[weights]; step++) {
            Words two = (Words){0} + amx_tiles[inputs][row][step], line = amx_tiles[weights][step];
            even += (Floats)(line << 16) * (Floats)(two << 16);
            odd += (Floats)(line & 0xffff0000u) * (Floats)(two & 0xffff0000u);
        }
        amx_tiles[sums][row] = (Words)((Floats)amx_tiles[sums][row] + (even + odd));
    }
}

// A code stands for its bits with `sign` flipped, less `sign`.
static inline void amx_dot(int totals, int inputs, int codes, uint32_t sign) {
    const AmxShapes *shapes = &amx_shapes;
    amx_check_shapes(totals, inputs, codes);
    Words signs = (Words){0} + sign * 0x01010101u;
    for (int row = 0; row < shapes->row_counts[totals]; row++) {
        Words sum = amx_tiles[totals][row], excess = {0};
        for (int step = 0; step < shapes->row_counts[codes]; step++) {
            Words four = (Words){0} + amx_tiles[inputs][row][step];
            sum = dot_add(sum, amx_tiles[codes][step] ^ signs, four);
            if (sign) excess = dot_add(excess, signs, four);
        }
        amx_tiles[totals][row] = sum - excess;
    }
}
