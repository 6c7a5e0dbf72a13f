// How the CPU device keeps a BF16 matrix: in about 12 bits a weight, and without loss. These are
// pure functions on the caller's memory.
//
// A block is one slab of one panel. Unpacked, it is a line of 32 weights for each two columns, as
// the dot-product instructions take them:
//
//     [columns 0 and 1 of 16 rows][columns 2 and 3 of 16 rows]...
//
// Nearly all of its weights have one of its 16 largest exponents. Less the block's base, such a
// weight has bits 11 to 14 free, so three lines have room for the bits of a fourth:
//
//     [header][lines 0, 1 and 2, with line 3][lines 4, 5 and 6, with line 7]...
//
// The header lists the few other weights. If they are too many, the block is spilled: it has three
// of each four lines as they are, and the fourth is in the matrix's spill memory. So any matrix
// fits, and one that spills nothing never touches that memory.
//
// The blocks of two panels take turns, so that a kernel reads both as one stream.
#pragma once

#include "kernels/cpu/layout.h"

enum {
    BFLOAT_COLUMN_MULTIPLE =
        32, // a row is filled up to this with finite weights, and its input with 0
    BFLOAT_LINE_WEIGHTS = 2 * PANEL_ROWS,
    BFLOAT_KEPT_BITS = 0x87ff,
    MOST_ESCAPES = 15,
};

typedef struct {
    _Alignas(64) uint16_t base;
    uint16_t escape_count; // more than MOST_ESCAPES if the block is spilled
    struct {
        uint16_t place, weight; // the place is in the unpacked block
    } escapes[MOST_ESCAPES];
} BfloatHeader;

typedef struct {
    _Alignas(64) uint16_t weights[SLAB_WIDTH * PANEL_ROWS];
} BfloatBlock;

// The fourth line, less the base, from the three that hold it. They are 16-bit numbers, or vectors.
#define BFLOAT_FOURTH(a, b, c)                                                                     \
    (((a) >> 4 & 0x780) | ((b) >> 8 & 0x78) | ((c) >> 11 & 7) | ((c) << 1 & 0x8000))

typedef struct {
    uint8_t *blocks, *spill;
    int width;
} BfloatMatrix;

// The bytes of a panel's blocks, for so many columns from the start of a slab.
static inline size_t bfloat_panel_bytes(size_t width) {
    return DIVIDE_UP(width, SLAB_WIDTH) * sizeof(BfloatHeader) +
           ROUND_UP(width, BFLOAT_COLUMN_MULTIPLE) * PANEL_ROWS * 3 / 2;
}

static inline size_t bfloat_panel_spill_bytes(size_t width) {
    return ROUND_UP(width, BFLOAT_COLUMN_MULTIPLE) * PANEL_ROWS / 2;
}

// Of the block that starts at column `start`.
static inline int bfloat_line_count(const BfloatMatrix *matrix, int start) {
    return ROUND_UP(MIN(SLAB_WIDTH, matrix->width - start), BFLOAT_COLUMN_MULTIPLE) / 2;
}

static inline uint8_t *bfloat_block_at(const BfloatMatrix *matrix, size_t panel, int start) {
    return matrix->blocks + panel / 2 * 2 * bfloat_panel_bytes(matrix->width) +
           2 * bfloat_panel_bytes(start) +
           panel % 2 * bfloat_panel_bytes(MIN(SLAB_WIDTH, matrix->width - start));
}

static inline uint8_t *bfloat_spill_at(const BfloatMatrix *matrix, size_t panel, int start) {
    return matrix->spill + panel * bfloat_panel_spill_bytes(matrix->width) +
           bfloat_panel_spill_bytes(start);
}

// Fills a panel from up to 16 rows of BF16.
void bfloats_pack(const BfloatMatrix *matrix, int panel, const uint8_t *rows, int row_count);
// Adds a row of the matrix to `values`.
void bfloats_add_row(const BfloatMatrix *matrix, int row, float *values);
// Unpacks a block that is spilled.
void bfloats_unspill(const BfloatMatrix *matrix, int panel, int start, BfloatBlock *block);
