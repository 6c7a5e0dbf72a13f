// The int8 matmul: one tile kernel for every quantized format.
//
// Inside a block all sums are exact integers. Each block then adds to the float sum with one
// multiply-add, and one more for minimums, in block order. Nothing else rounds, so neither the
// tile's size nor the instruction set can change a bit.
#pragma once

#include "kernels/cpu/simd/unpack.h"

// A slab of a panel, unpacked once for all rows of the batch.
typedef struct {
    Words codes[2 * SLAB_WIDTH / 4][PARTS];
    BlockScales scales[SLAB_WIDTH / 32];
} Unpacked;

// One block of weights as a tile reads it: its codes are either unpacked or still `packed`.
typedef struct {
    int index; // in the slab
    const BlockScales *scales;
    const Words (*codes)[PARTS];
    const uint8_t *packed;
} TileBlock;

// Fetching is spread evenly over the parts of the work, since a burst would stall the arithmetic.
// The rate is in 256ths.
INLINE int rounds_per_part(const Upcoming *upcoming, int part_count) {
    return DIVIDE_UP(upcoming->round_count * 256, part_count);
}

INLINE void fetch_share(const Upcoming *upcoming, int *round, int rate, int parts_begun) {
    for (int end = parts_begun * rate >> 8; *round < end; ++*round) {
        size_t offset = (size_t)*round * upcoming->step_bytes;
        UNROLL for (int i = 0; i < FETCH_STREAMS; i++)
            __builtin_prefetch(upcoming->streams[i] + offset);
    }
}

INLINE void tile_run(Format format, bool direct, int row_count, TileBlock block, int run,
                     const Slab *slabs, Ints totals[][PARTS]) {
    // Where two runs read the same inputs, the compiler would hold them all, and spill the sums.
    if (goes_by_nibbles(format) && !direct) __asm__ volatile("" : "+r"(slabs));
    Words dots[INT8_TILE_ROWS][PARTS];
    UNROLL for (int row = 0; row < row_count; row++) {
        FOR_PARTS (part) dots[row][part] = dots_seed(format, &slabs[row], block.index, run);
    }
    int first_step = run * run_steps(format);
    size_t first_input = 32 * block.index + run_first_input(format, run);
    UNROLL for (int step = 0; step < run_steps(format); step++) {
        Words codes[PARTS];
        FOR_PARTS (part) {
            codes[part] = direct ? unpack_codes(format, block.packed, first_step + step, part)
                                 : (block.codes + first_step)[step][part];
        }
        UNROLL for (int row = 0; row < row_count; row++) {
            Words inputs = words_broadcast(slabs[row].codes + first_input + 4 * step);
            FOR_PARTS (part) dots[row][part] = dot_add(dots[row][part], codes[part], inputs);
        }
    }
    FOR_PARTS (part) {
        Words multiplier = run_multiplier(format, block.scales, run, part);
        UNROLL for (int row = 0; row < row_count; row++) {
            totals[row][part] += dots_widen(dots[row][part], multiplier);
        }
    }
}

INLINE void tile_add_block(Format format, TileBlock block, const Slab *slab,
                           const Ints totals[PARTS], Lanes *sums) {
    float input_scale = slab->scales[block.index];
    FOR_PARTS (part) {
        Floats sum = floats_load(sums->lane + part * LANES);
        Ints total = totals[part];
        if (format == FORMAT_IQ4_XS) total -= minimums_dot(format, block.scales, slab, 0, part);
        sum = floats_multiply_add(floats_from_ints(total), block.scales->scale[part] * input_scale,
                                  sum);
        if (has_minimums(format)) {
            Ints minimum = minimums_dot(format, block.scales, slab, block.index, part);
            sum = floats_multiply_add(floats_from_ints(minimum),
                                      block.scales->minimum_scale[part] * input_scale, sum);
        }
        floats_store(sums->lane + part * LANES, sum);
    }
}

// Several rows, from the unpacked slab.
INLINE void tile_unpacked(Format format, int row_count, const Unpacked *unpacked, int block_count,
                          const Slab *slabs, Lanes *sums) {
    for (int index = 0; index < block_count; index++) {
        TileBlock block = {index, &unpacked->scales[index],
                           unpacked->codes + index * block_steps(format), NULL};
        Ints totals[INT8_TILE_ROWS][PARTS];
        UNROLL for (int row = 0; row < row_count; row++) FOR_PARTS (part) totals[row][part] =
            (Ints){0};
        _Pragma("GCC unroll 2") for (int run = 0; run < block_runs(format); run++) {
            tile_run(format, false, row_count, block, run, slabs, totals);
        }
        UNROLL for (int row = 0; row < row_count; row++) {
            tile_add_block(format, block, &slabs[row], totals[row], &sums[row]);
        }
    }
}

// One row, unpacking in registers: decoding a single stream, where memory sets the pace.
INLINE void tile_direct(Format format, const uint8_t *packed, int block_count, const Slab *slab,
                        Lanes *sums, const Upcoming *upcoming) {
    int round = 0, run_count = block_runs(format);
    int rounds_per_run = rounds_per_part(upcoming, block_count * run_count);
    for (int index = 0; index < block_count; index++, packed += panel_block_bytes(format)) {
        BlockScales scales;
        unpack_scales(format, packed, &scales);
        TileBlock block = {index, &scales, NULL, packed};
        Ints totals[1][PARTS] = {0};
        UNROLL for (int run = 0; run < run_count; run++) {
            fetch_share(upcoming, &round, rounds_per_run, index * run_count + run + 1);
            tile_run(format, true, 1, block, run, slab, totals);
        }
        tile_add_block(format, block, slab, totals[0], sums);
    }
}

// For several rows this unpacks the slab. One row is multiplied at once, and gives false.
INLINE bool unpack_or_multiply(Format format, const uint8_t *packed, int block_count,
                               const Slab *slabs, int row_count, Lanes *sums,
                               const Upcoming *upcoming, Unpacked *unpacked) {
    if (row_count == 1) {
        tile_direct(format, packed, block_count, slabs, sums, upcoming);
        return false;
    }
    for (int index = 0; index < block_count; index++, packed += panel_block_bytes(format)) {
        unpack_scales(format, packed, &unpacked->scales[index]);
        Words(*codes)[PARTS] = unpacked->codes + index * block_steps(format);
        UNROLL for (int step = 0; step < block_steps(format); step++) {
            FOR_PARTS (part) codes[step][part] = unpack_codes(format, packed, step, part);
        }
    }
    return true;
}

// `twin` is unpacked as `format` is, or is that format.
INLINE void multiply_slab_of(Format format, Format twin, bool is_twin, const uint8_t *packed,
                             int width, const Slab *slabs, int row_count, Lanes *sums,
                             const Upcoming *upcoming) {
    int block_count = format_is_k(format) ? 1 : width / 32;
    Unpacked unpacked;
#define START(own)                                                                                 \
    unpack_or_multiply(own, packed, block_count, slabs, row_count, sums, upcoming, &unpacked)
    if (!(twin != format && is_twin ? START(twin) : START(format))) return;
#undef START
    int round = 0, rounds_per_row = rounds_per_part(upcoming, row_count);
#define TILE(first, count)                                                                         \
    fetch_share(upcoming, &round, rounds_per_row, (first) + (count)),                              \
        tile_unpacked(format, count, &unpacked, block_count, slabs + (first), sums + (first))
    FOR_TILES(row_count, INT8_TILE_ROWS, TILE)
#undef TILE
}

// A function for each kind of tile keeps each one's registers and stack frame its own.
#define DEFINE_MULTIPLY(FORMAT, TWIN)                                                              \
    static __attribute__((noinline)) void multiply_##FORMAT(                                       \
        Format format, const uint8_t *packed, int width, const Slab *slabs, int row_count,         \
        Lanes *sums, const Upcoming *upcoming) {                                                   \
        multiply_slab_of(FORMAT_##FORMAT, FORMAT_##TWIN, format == FORMAT_##TWIN, packed, width,   \
                         slabs, row_count, sums, upcoming);                                        \
    }
DEFINE_MULTIPLY(Q8_0, IQ4_NL)
DEFINE_MULTIPLY(Q4_0, Q4_0)
DEFINE_MULTIPLY(Q5_0, MXFP4)
DEFINE_MULTIPLY(Q5_1, Q4_1)
DEFINE_MULTIPLY(Q4_K, Q4_K)
DEFINE_MULTIPLY(Q5_K, Q5_K)
DEFINE_MULTIPLY(Q6_K, Q3_K)
DEFINE_MULTIPLY(IQ4_XS, IQ4_XS)
DEFINE_MULTIPLY(Q2_K, Q2_K)

static void multiply_slab(Format format, const uint8_t *packed, int width, const Slab *slabs,
                          int row_count, Lanes *sums, const Upcoming *upcoming) {
    static __typeof__(multiply_Q8_0) *const functions[FORMAT_COUNT] = {
        [FORMAT_Q8_0] = multiply_Q8_0,  [FORMAT_IQ4_NL] = multiply_Q8_0,
        [FORMAT_Q4_0] = multiply_Q4_0,  [FORMAT_Q5_0] = multiply_Q5_0,
        [FORMAT_MXFP4] = multiply_Q5_0, [FORMAT_Q5_1] = multiply_Q5_1,
        [FORMAT_Q4_1] = multiply_Q5_1,  [FORMAT_Q4_K] = multiply_Q4_K,
        [FORMAT_Q5_K] = multiply_Q5_K,  [FORMAT_Q6_K] = multiply_Q6_K,
        [FORMAT_Q3_K] = multiply_Q6_K,  [FORMAT_IQ4_XS] = multiply_IQ4_XS,
        [FORMAT_Q2_K] = multiply_Q2_K,
    };
    functions[format](format, packed, width, slabs, row_count, sums, upcoming);
}
