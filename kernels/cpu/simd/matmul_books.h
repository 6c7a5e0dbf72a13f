// The int8 matmul for the formats with a code book. Its sums are those of matmul_int8.h, and so are
// its tiles.
#pragma once

#include "kernels/cpu/simd/look_up.h"
#include "kernels/cpu/simd/matmul_int8.h"

// Looking up is slower than memory, so a single row takes one panel after another, and fetches this
// far ahead, straight into the first-level cache.
enum { BOOK_AHEAD_BYTES = 4096 };

// One row by one block of a panel, unpacking in registers.
INLINE void book_block_by_row(Format format, const PanelBook *book, const uint8_t *packed,
                              const Slab *slab, Lanes *sums) {
    BookBlock read;
    BlockScales scales;
    book_block_read(format, book, packed, &read, &scales);
    ByteTable table = book_table(book);
    Ints totals[PARTS] = {0};
    _Pragma("GCC unroll 1") for (size_t group = 0; group < BOOK_GROUPS; group++) {
        size_t group_bytes = panel_block_bytes(format) / BOOK_GROUPS;
        UNROLL for (size_t at = 0; at < group_bytes; at += CACHE_LINE_BYTES)
            __builtin_prefetch(packed + BOOK_AHEAD_BYTES + group * group_bytes + at);
        UNROLL for (int i = 0; i < 2; i++) {
            size_t run = 2 * group + i;
            Words dots[PARTS], digits[PARTS] = {0};
            FOR_PARTS (part) dots[part] = dots_seed(format, slab, 0, (int)run);
            UNROLL for (int step = 0; step < 4; step++) {
                Words inputs = words_broadcast(slab->codes + 16 * run + 4 * step);
                FOR_PARTS (part) {
                    Words codes = book_codes(format, book, table, &read, group, 4 * i + step, part,
                                             &digits[part]);
                    dots[part] = dot_add(dots[part], codes, inputs);
                }
            }
            FOR_PARTS (part) totals[part] += dots_widen(dots[part], scales.multipliers[run][part]);
        }
    }
    block_add(format, &scales, 0, slab, totals, sums);
}

INLINE void multiply_book_row_as(Format format, const Product *product) {
    const PanelBook *book = panel_book(format);
    for (int panel = 0; panel < product->panel_count; panel++) {
        for (int start = product->start; start < product->end; start += SLAB_WIDTH) {
            Slice slice = slice_at(format, product, start);
            book_block_by_row(format, book, slice.packed + panel * slice.stride, slice.slabs,
                              slice.sums[panel]);
        }
    }
}

#define DEFINE_MULTIPLY_ROW(name, ...)                                                             \
    static __attribute__((noinline)) void multiply_row_##name(const Product *product) {            \
        multiply_book_row_as(FORMAT_##name, product);                                              \
    }
CODE_BOOK_FORMATS(DEFINE_MULTIPLY_ROW)

// Whether a run's sum might not fit 16 bits.
INLINE bool may_overflow(Format format, const Slab *slab) {
    return NARROW_DOTS && format_bits(format) == 2 && slab->is_loud;
}

// Such a row widens its sums after each step.
static void multiply_loud_row(const Unpacked *unpacked, const Slab *slab, Lanes *sums) {
    Ints totals[COLUMNS] = {0};
    for (int step = 0; step < SLAB_WIDTH / 4; step++) {
        Words inputs = words_broadcast(slab->codes + 4 * step);
        Words offsets = dot_add((Words){0}, (Words){0} + BOOK_OFFSET * LOWEST_OF_BYTES, inputs);
        FOR_COLUMNS (i, COLUMNS) {
            Words multiplier = unpacked->scales[0][i / PARTS].multipliers[step / 4][i % PARTS];
            totals[i] +=
                dots_widen(dot_add((Words){0}, unpacked->codes[step][i], inputs), multiplier) -
                dots_widen(offsets, multiplier);
        }
    }
    FOR_COLUMNS (panel, TILE_PANELS)
        block_add(BOOK_TWIN, &unpacked->scales[0][panel], 0, slab, totals + panel * PARTS,
                  sums + panel * MATMUL_TASK_ROWS);
}

// A tile that lacks a panel takes the last one twice.
static void book_slice_unpack(Format format, Slice slice, int first, Unpacked *unpacked) {
    for (int panel = 0; panel < TILE_PANELS; panel++) {
        book_unpack(format, slice.packed + MIN(first + panel, slice.panel_count - 1) * slice.stride,
                    &unpacked->codes[0][panel * PARTS], COLUMNS, &unpacked->scales[0][panel]);
    }
#ifdef DOT_SQUARES
    for (int step = 0; step < SLAB_WIDTH / 4; step += 2) {
        FOR_COLUMNS (i, COLUMNS) {
            Words even = unpacked->codes[step][i], odd = unpacked->codes[step + 1][i];
            unpacked->codes[step][i] = square_codes(even, odd, 0);
            unpacked->codes[step + 1][i] = square_codes(even, odd, 1);
        }
    }
#endif
}

static __attribute__((noinline)) void multiply_book_rows(const Product *product) {
    Format format = product->format;
    Unpacked unpacked;
    int row_count = product->row_count;
    int rate = fetch_rate(TILE_PANELS * panel_block_bytes(format), row_count * MOST_RUNS);
    Fetcher fetcher = fetcher_for(format, product);
    for (int start = product->start; start < product->end; start += SLAB_WIDTH) {
        Slice slice = slice_at(format, product, start);
        for (int panel = 0; panel < slice.panel_count; panel += TILE_PANELS) {
            book_slice_unpack(format, slice, panel, &unpacked);
            for (int row = 0, end = 0; row < row_count; row = ++end) {
                while (end < row_count && !may_overflow(format, &slice.slabs[end])) end++;
#define TILE(first, count)                                                                         \
    tile_unpacked(BOOK_TWIN, count, &unpacked, 1, slice.slabs + row + (first),                     \
                  slice.sums[panel] + row + (first), &fetcher, rate)
                FOR_TILES(end - row, INT8_TILE_ROWS, TILE)
#undef TILE
                if (end < row_count)
                    multiply_loud_row(&unpacked, &slice.slabs[end], slice.sums[panel] + end);
            }
        }
    }
}

static void multiply_by_book(const Product *product) {
#define ROW_ENTRY(name, ...) [FORMAT_##name] = multiply_row_##name,
    static void (*const by_row[FORMAT_COUNT])(const Product *) = {CODE_BOOK_FORMATS(ROW_ENTRY)};
    bool is_direct = product->row_count == 1;
    for (int start = product->start; is_direct && start < product->end; start += SLAB_WIDTH)
        is_direct = !may_overflow(product->format, slice_at(product->format, product, start).slabs);
    (is_direct ? by_row[product->format] : multiply_book_rows)(product);
}

static void multiply_codes(const Product *product) {
    (format_has(product->format, TRAIT_CODE_BOOK) ? multiply_by_book : multiply_levels)(product);
}
