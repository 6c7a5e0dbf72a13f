// The int8 matmul: one tile kernel for every quantized format. Those with a code book are unpacked
// for it by matmul_books.h.
//
// Inside a block all sums are exact integers. Each block then adds to the float sum with one
// multiply-add, and one more for minimums, in block order. Nothing else rounds, so neither the
// tile's size nor the instruction set can change a bit.
#pragma once

#include "kernels/cpu/simd/slice.h"

// A tile is a few rows by so many registers of outputs.
enum { COLUMNS = TILE_PANELS * PARTS, MOST_TILE_ROWS = 8 };
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FOR_COLUMNS(column, count) UNROLL for (int column = 0; (column) < (count); (column)++)

// A slab of a tile's panels, unpacked once for all rows of the batch.
typedef struct {
    Words codes[2 * SLAB_WIDTH / 4][COLUMNS];
    BlockScales scales[SLAB_WIDTH / 16][TILE_PANELS];
} Unpacked;

// One block of weights as a tile reads it: its codes are either unpacked, or still `packed` and of
// one panel.
typedef struct {
    int index;                 // in the slab
    const BlockScales *scales; // of each panel
    const Words (*codes)[COLUMNS];
    const uint8_t *packed;
} TileBlock;

// Adds `step_count` steps from `first_step` on, which take the inputs from `first_input` on.
INLINE void tile_steps(Format format, bool direct, int row_count, TileBlock block, int first_step,
                       int step_count, const Slab *slabs, size_t first_input,
                       Words dots[][COLUMNS]) {
    int count = direct ? PARTS : COLUMNS;
    UNROLL for (int step = 0; step < step_count; step++) {
        Words codes[COLUMNS];
        FOR_COLUMNS (i, count) {
            codes[i] = direct ? unpack_codes(format, block.packed, first_step + step, i)
                              : (block.codes + first_step)[step][i];
        }
        UNROLL for (int row = 0; row < row_count; row++) {
            Words inputs = words_broadcast(slabs[row].codes + first_input + 4 * step);
            FOR_COLUMNS (i, count) dots[row][i] = dot_add(dots[row][i], codes[i], inputs);
        }
    }
}

#ifdef DOT_SQUARES
// Each two steps are unpacked as the codes of a column's first two outputs, and of its last two.
INLINE Words square_codes(Words even, Words odd, int step) {
    return step % 2 ? SHUFFLE(Ints, even, odd, 2, 6, 3, 7) : SHUFFLE(Ints, even, odd, 0, 4, 1, 5);
}

INLINE Words tile_codes(Format format, const uint8_t *packed, int step, int part) {
    return square_codes(unpack_codes(format, packed, step & ~1, part),
                        unpack_codes(format, packed, step | 1, part), step);
}

// As tile_steps, from unpacked codes. An odd row is paired with itself.
INLINE void tile_squares(int row_count, const Words (*codes)[COLUMNS], int step_count,
                         const Slab *slabs, size_t first_input, Words dots[][COLUMNS]) {
    Words squares[INT8_TILE_ROWS][COLUMNS] = {0};
    UNROLL for (int step = 0; step < step_count; step++) {
        size_t input = first_input + step / 2 * 8;
        UNROLL for (int row = 0; row < row_count; row += 2) {
            Words *own = squares[row + step % 2];
            FOR_COLUMNS (i, COLUMNS)
                own[i] = square_add(own[i], codes[step][i], slabs[row].codes + input,
                                    slabs[MIN(row + 1, row_count - 1)].codes + input);
        }
    }
    UNROLL for (int row = 0; row < row_count; row++) {
        FOR_COLUMNS (i, COLUMNS) {
            Words first = squares[row & ~1][i], last = squares[row | 1][i];
            dots[row][i] += row % 2 ? SHUFFLE(Ints, first, last, 2, 3, 6, 7)
                                    : SHUFFLE(Ints, first, last, 0, 1, 4, 5);
        }
    }
}
#else
#define tile_codes unpack_codes
#endif

INLINE void tile_run(Format format, bool direct, int row_count, TileBlock block, int run,
                     const Slab *slabs, Ints totals[][COLUMNS]) {
    // Where two runs read the same inputs, the compiler would hold them all, and spill the sums.
    if (goes_by_nibbles(format) && !direct) __asm__ volatile("" : "+r"(slabs));
    int count = direct ? PARTS : COLUMNS;
    Words dots[MOST_TILE_ROWS][COLUMNS];
    UNROLL for (int row = 0; row < row_count; row++) {
        FOR_COLUMNS (i, count) dots[row][i] = dots_seed(format, &slabs[row], block.index, run);
    }
    int step_count = run_steps(format), first_step = run * step_count;
    size_t first_input = block_width(format) * block.index + run_first_input(format, run);
#ifdef DOT_SQUARES
    if (!direct)
        tile_squares(row_count, block.codes + first_step, step_count, slabs, first_input, dots);
    else
#endif
        tile_steps(format, direct, row_count, block, first_step, step_count, slabs, first_input,
                   dots);
    FOR_COLUMNS (i, count) {
        Words multiplier = run_multiplier(format, block.scales + i / PARTS, run, i % PARTS);
        UNROLL for (int row = 0; row < row_count; row++) totals[row][i] +=
            dots_widen(dots[row][i], multiplier);
    }
}

// Several rows, from the unpacked slab.
INLINE void tile_unpacked(Format format, int row_count, const Unpacked *unpacked, int block_count,
                          const Slab *slabs, Lanes *sums, Fetcher *fetcher, int rate) {
    for (int index = 0; index < block_count; index++) {
        TileBlock block = {index, unpacked->scales[index],
                           unpacked->codes + index * block_steps(format), NULL};
        Ints totals[INT8_TILE_ROWS][COLUMNS];
        UNROLL for (int row = 0; row < row_count; row++) FOR_COLUMNS (i, COLUMNS) totals[row][i] =
            (Ints){0};
        _Pragma("GCC unroll 1") for (int run = 0; run < block_runs(format); run++) {
            fetch_share(fetcher, row_count * rate);
            tile_run(format, false, row_count, block, run, slabs, totals);
        }
        UNROLL for (int row = 0; row < row_count; row++) {
            FOR_COLUMNS (panel, TILE_PANELS)
                block_add(format, block.scales + panel, index, &slabs[row],
                          totals[row] + panel * PARTS, sums + panel * MATMUL_TASK_ROWS + row);
        }
    }
}

// Up to so many rows are faster when they unpack in registers. Each count is a kernel of its own,
// so only the most common formats have more than one.
INLINE int most_direct_rows(Format format) {
    if (LANES == 4) return 1;
    if (format == FORMAT_Q8_0) return NARROW_DOTS ? 2 : LANES == 16 ? MOST_TILE_ROWS : 4;
    return (format == FORMAT_Q4_K || format == FORMAT_Q6_K) && LANES == 16 && !NARROW_DOTS ? 4 : 1;
}

// A few rows by one slab of a panel, unpacking in registers.
INLINE void tile_direct(Format format, int row_count, Slice slice, int panel, Fetcher *fetcher) {
    size_t block_bytes = panel_block_bytes(format);
    const uint8_t *packed = slice.packed + panel * slice.stride;
    for (int index = 0; index < slice.block_count; index++, packed += block_bytes) {
        BlockScales scales;
        unpack_scales(format, packed, &scales);
        TileBlock block = {index, &scales, NULL, packed};
        Ints totals[MOST_TILE_ROWS][COLUMNS];
        UNROLL for (int row = 0; row < row_count; row++) FOR_PARTS (i) totals[row][i] = (Ints){0};
        UNROLL for (int run = 0; run < block_runs(format); run++) {
            fetch_part(fetcher, packed, block_bytes, run, block_runs(format));
            tile_run(format, true, row_count, block, run, slice.slabs, totals);
        }
        UNROLL for (int row = 0; row < row_count; row++) block_add(
            format, &scales, index, &slice.slabs[row], totals[row], slice.sums[panel] + row);
    }
}

// Decoding, where memory sets the pace.
INLINE void multiply_direct(Format format, int row_count, const Product *product) {
    Fetcher fetcher = fetcher_for(format, product);
    int side_count = product->is_one_stream ? 1 : product->panel_count;
    for (int first = 0; first < product->panel_count; first += side_count) {
        for (int start = product->start; start < product->end; start += SLAB_WIDTH) {
            Slice slice = slice_at(format, product, start);
            for (int panel = first; panel < first + side_count; panel++)
                tile_direct(format, row_count, slice, panel, &fetcher);
        }
    }
}

// A tile that lacks a panel takes the last one twice.
INLINE void slice_unpack(Format format, Slice slice, int first, Unpacked *unpacked) {
    for (int panel = 0; panel < TILE_PANELS; panel++) {
        const uint8_t *packed =
            slice.packed + MIN(first + panel, slice.panel_count - 1) * slice.stride;
        for (int index = 0; index < slice.block_count;
             index++, packed += panel_block_bytes(format)) {
            unpack_scales(format, packed, &unpacked->scales[index][panel]);
            Words(*codes)[COLUMNS] = unpacked->codes + index * block_steps(format);
            UNROLL for (int step = 0; step < block_steps(format); step++) {
                FOR_PARTS (part)
                    codes[step][panel * PARTS + part] = tile_codes(format, packed, step, part);
            }
        }
    }
}

// `twin` is unpacked as `format` is, or is that format.
INLINE void multiply_as(Format format, Format twin, const Product *product) {
    bool is_twin = twin != format && product->format == twin;
#define OWN(function, ...) (is_twin ? function(twin, __VA_ARGS__) : function(format, __VA_ARGS__))
    int row_count = product->row_count;
    if (row_count == 1) {
        OWN(multiply_direct, 1, product);
        return;
    }
    if (!is_twin && row_count <= most_direct_rows(format)) {
#define DIRECT(count)                                                                              \
    if (row_count == (count) && (count) <= most_direct_rows(format))                               \
    multiply_direct(format, count, product)
        DIRECT(2);
        DIRECT(3);
        DIRECT(4);
        DIRECT(5);
        DIRECT(6);
        DIRECT(7);
        DIRECT(8);
#undef DIRECT
        return;
    }
    Unpacked unpacked;
    int rate = fetch_rate(TILE_PANELS * panel_block_bytes(is_twin ? twin : format),
                          row_count * block_runs(format));
    Fetcher fetcher = OWN(fetcher_for, product);
    for (int start = product->start; start < product->end; start += SLAB_WIDTH) {
        Slice slice = OWN(slice_at, product, start);
        for (int panel = 0; panel < slice.panel_count; panel += TILE_PANELS) {
            OWN(slice_unpack, slice, panel, &unpacked);
#define TILE(first, count)                                                                         \
    tile_unpacked(format, count, &unpacked, slice.block_count, slice.slabs + (first),              \
                  slice.sums[panel] + (first), &fetcher, rate)
            FOR_TILES(row_count, INT8_TILE_ROWS, TILE)
#undef TILE
        }
    }
#undef OWN
}

// A function for each kind of tile keeps each one's registers and stack frame its own.
#define DEFINE_MULTIPLY(FORMAT, TWIN)                                                              \
    static __attribute__((noinline)) void multiply_##FORMAT(const Product *product) {              \
        multiply_as(FORMAT_##FORMAT, FORMAT_##TWIN, product);                                      \
    }
INT8_KERNELS(DEFINE_MULTIPLY)

#define KERNEL_BITS(name, twin) | 1ull << FORMAT_##name | 1ull << FORMAT_##twin
#define CHECK_HAS_KERNEL(name, ...)                                                                \
    _Static_assert((0 INT8_KERNELS(KERNEL_BITS)) >> FORMAT_##name & 1, "INT8_KERNELS "             \
                                                                       "lacks " #name);
LEVEL_FORMATS(CHECK_HAS_KERNEL)

static void multiply_levels(const Product *product) {
#define KERNEL_ENTRY(name, twin) [FORMAT_##name] = multiply_##name,
    static void (*const functions[FORMAT_COUNT])(const Product *) = {INT8_KERNELS(KERNEL_ENTRY)};
    functions[unpacked_as(product->format)](product);
}
