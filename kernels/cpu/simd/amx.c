// The int8 matmul in Intel's AMX tiles, for a variant that is otherwise AVX-512 with VNNI. Its BF16
// matmul is in amx_bfloats.c.
//
// A tile instruction multiplies up to 16 rows of inputs by a panel's codes, which are laid out just
// as it takes them. Each block gets the same integer total as in matmul_int8.h, and the same steps
// in floats follow, so the bits are the same.
#ifndef AMX_AMEND // a test compiles this file again, over tiles that are plain arrays
#include <immintrin.h>

#define AMX_AMEND cpu_amend_for_amx
#define AMX_BFLOATS BFLOAT_KERNELS_AMX
#define VECTOR_KERNELS CPU_KERNELS_AVX512
#define DOT_LANE_BITS 32
#include "kernels/cpu/simd/avx512.h"
#endif

#include "kernels/cpu/simd/amx.h"
#include "kernels/cpu/simd/planes.h"

enum {
    PATCH_ROWS = 16,
    PATCH_PARTS = 4, // fetching and adding up are spread over so many
    // Fewer rows go faster in vectors.
    FEWEST_K_ROWS = 8,
    FEWEST_ROWS = 10,
    CACHED_ROWS = 48, // more would push the planes out of the first-level cache
};

// Some rows by one slab of a panel. The tiles give a total for each plane of a K format, or else
// for each block.
typedef struct {
    Ints totals[SLAB_BLOCKS][PATCH_ROWS];
    const Planes *planes;
    const Slab *slabs;
    Lanes *sums;
    int block_count;
    int first_row, end_row; // any before the first belong to the patch before
} Patch;

INLINE void patch_add_row(Format format, const Patch *patch, int row, int block_count) {
    const BlockScales *scales = patch->planes->scales;
    const Slab *slab = &patch->slabs[row];
    Lanes sum = patch->sums[row];
    if (format_is_k(format)) {
        Ints total = patch->totals[0][row] * high_plane_factor(format) + patch->totals[1][row];
        block_add(format, scales, 0, slab, &total, &sum);
    } else {
        UNROLL for (int i = 0; i < SLAB_BLOCKS; i++) {
            if (i < block_count)
                block_add(format, scales + i, i, slab, &patch->totals[i][row], &sum);
        }
    }
    patch->sums[row] = sum;
}

// Adds the totals of a part of the rows to their sums.
INLINE void patch_add_part(Format format, const Patch *patch, int part) {
    enum { COUNT = PATCH_ROWS / PATCH_PARTS };
    int first = MAX(part * COUNT, patch->first_row), end = MIN((part + 1) * COUNT, patch->end_row);
    if (end - first == COUNT && (format_is_k(format) || patch->block_count == SLAB_BLOCKS)) {
        UNROLL for (int i = 0; i < COUNT; i++)
            patch_add_row(format, patch, part * COUNT + i, SLAB_BLOCKS);
    } else {
        for (int row = first; row < end; row++)
            patch_add_row(format, patch, row, patch->block_count);
    }
}

// Tiles 0 and 1 hold totals, 4 and 5 inputs, and 6 and 7 codes.
static void patches_start(int row_count, int depth) {
    AmxShapes shapes = {.palette = 1};
    for (int tile = 0; tile < 8; tile++) {
        shapes.row_counts[tile] = (uint8_t)(tile < 6 ? row_count : depth / 4);
        shapes.row_bytes[tile] = (uint16_t)(tile / 2 == 2 ? depth : 64);
    }
    AMX_START(&shapes);
}

// 64 inputs against both planes.
INLINE void patch_multiply_planes(Format format, Patch *patch, int part, bool streams) {
    if (part == 0) {
        AMX_ZERO(0);
        AMX_ZERO(1);
    }
    if (streams) {
        AMX_STREAM(4, patch->slabs->codes + 64 * part, sizeof(Slab));
    } else {
        AMX_LOAD(4, patch->slabs->codes + 64 * part, sizeof(Slab));
    }
    AMX_LOAD(6, patch->planes->codes[0] + 16 * part, sizeof(Words));
    if (has_six_bit_scales(format)) {
        AMX_DOT_UNSIGNED(0, 4, 6);
    } else {
        AMX_DOT_SIGNED(0, 4, 6);
    }
    AMX_LOAD(7, patch->planes->codes[1] + 16 * part, sizeof(Words));
    AMX_DOT_UNSIGNED(1, 4, 7);
    if (part == PATCH_PARTS - 1) {
        AMX_STORE(0, patch->totals[0]);
        AMX_STORE(1, patch->totals[1]);
    }
}

// Two blocks. Past the end of a short slab, nothing reads their totals.
INLINE void patch_multiply_blocks(Patch *patch, int part) {
    AMX_ZERO(0);
    AMX_LOAD(4, patch->slabs->codes + 64 * part, sizeof(Slab));
    AMX_LOAD(6, patch->planes->codes[0] + 16 * part, sizeof(Words));
    AMX_DOT_SIGNED(0, 4, 6);
    AMX_ZERO(1);
    AMX_LOAD(5, patch->slabs->codes + 64 * part + 32, sizeof(Slab));
    AMX_LOAD(7, patch->planes->codes[0] + 16 * part + 8, sizeof(Words));
    AMX_DOT_SIGNED(1, 5, 7);
    AMX_STORE(0, patch->totals[2 * part]);
    AMX_STORE(1, patch->totals[2 * part + 1]);
}

// While the tiles work on a patch, the vector units add up the one before.
INLINE void patch_multiply(Format format, Patch *patch, const Patch *before, bool streams,
                           Fetcher *fetcher, int rate) {
    UNROLL for (int part = 0; part < PATCH_PARTS; part++) {
        format_is_k(format) ? patch_multiply_planes(format, patch, part, streams)
                            : patch_multiply_blocks(patch, part);
        fetch_share(fetcher, rate);
        patch_add_part(format, before, part);
    }
}

// The product's format ends its blocks as `kind` does.
INLINE void multiply_in_patches(Format kind, const Product *product) {
    // All patches are as high, so the last may reach back into the one before.
    int row_count = product->row_count, patch_count = DIVIDE_UP(row_count, PATCH_ROWS);
    int height = DIVIDE_UP(row_count, patch_count);
    patches_start(height, format_is_k(kind) ? 64 : 32);
    Planes both_planes[2], *planes = both_planes;
    Patch patches[2], *patch = patches, *before = patches + 1;
    before->first_row = before->end_row = before->block_count = 0;
    Format format = product->format;
    Fetcher fetcher = fetcher_for(format, product);
    int rate =
        fetch_rate(panel_offset(format, SLAB_WIDTH), PATCH_PARTS * patch_count + SLAB_BLOCKS);
    for (int start = product->start; start < product->end; start += SLAB_WIDTH) {
        Slice slice = slice_at(format, product, start);
        for (int panel = 0; panel < slice.panel_count; panel++) {
            planes = both_planes + (planes == both_planes);
            planes_unpack(format, slice.packed + panel * slice.stride, slice.block_count, planes,
                          &fetcher, rate);
            for (int row = 0; row < row_count; row += height) {
                int first = MIN(row, row_count - height);
                patch->planes = planes, patch->block_count = slice.block_count;
                patch->slabs = slice.slabs + first, patch->sums = slice.sums[panel] + first;
                patch->first_row = row - first, patch->end_row = height;
                patch_multiply(kind, patch, before, row_count > CACHED_ROWS, &fetcher, rate);
                Patch *done = before;
                before = patch, patch = done;
            }
        }
    }
    for (int row = before->first_row; row < before->end_row; row++)
        patch_add_row(kind, before, row, before->block_count);
    AMX_END();
}

static void multiply_in_tiles(const Product *product) {
    Format format = unpacked_as(product->format);
    int fewest_rows = format_is_k(format) ? FEWEST_K_ROWS : FEWEST_ROWS;
    if (!has_planes(format) || product->row_count < fewest_rows) {
        VECTOR_KERNELS.multiply_codes(product);
        return;
    }
    switch (format) {
    case FORMAT_Q4_K:
    case FORMAT_Q5_K: multiply_in_patches(FORMAT_Q4_K, product); break;
    case BOOK_TWIN:
    case FORMAT_Q6_K: multiply_in_patches(FORMAT_Q6_K, product); break;
    case FORMAT_Q2_K: multiply_in_patches(FORMAT_Q2_K, product); break;
    case FORMAT_IQ4_XS: multiply_in_patches(FORMAT_IQ4_XS, product); break;
    case FORMAT_Q5_1: multiply_in_patches(FORMAT_Q5_1, product); break;
    case FORMAT_Q4_Z: multiply_in_patches(FORMAT_Q4_Z, product); break;
    default: multiply_in_patches(FORMAT_Q8_0, product);
    }
}

static uint64_t loop_in_tiles(int iteration_count) {
    patches_start(PATCH_ROWS, 64);
    for (int i = 0; i < iteration_count; i++) AMX_DOT_SIGNED(0, 4, 6);
    AMX_END();
    return (uint64_t)iteration_count * PATCH_ROWS * PANEL_ROWS * 64;
}

void AMX_AMEND(CpuKernels *kernels) {
    kernels->row_panel_count = MATMUL_TASK_PANELS; // these Xeons read more streams faster
    kernels->is_one_stream = false;
    kernels->multiply_codes = multiply_in_tiles;
    kernels->numerics = NUMERICS "+amx";
    kernels->bfloats = AMX_BFLOATS;
    kernels->loop_int8 = loop_in_tiles;
}
