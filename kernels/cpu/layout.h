// How the CPU device lays out weights and matmul inputs. It is the same for every instruction set,
// and all of it follows from one choice: a SIMD lane is an output. No sum then crosses lanes, so
// one row and five hundred go through the same additions in the same order.
#pragma once

#include "base/common.h"
#include "kernels/formats/code_books.h"
#include "kernels/ops/codes.h"

enum {
    PANEL_ROWS = 16,  // outputs that are computed side by side
    SLAB_WIDTH = 256, // inputs that are unpacked and summed at a time
};

// One float for each row of a panel.
typedef struct {
    _Alignas(64) float lane[PANEL_ROWS];
} Lanes;

// A matrix is stored as panels of 16 rows, the last row repeated to fill up. A panel is the rows'
// blocks, transposed:
//
//     block 0: [word 0 of 16 rows][word 1 of 16 rows]...[f16 scale of 16 rows]   block 1: ...
//
// A word is four bytes of the file's own block, which hold codes of four consecutive inputs: just
// what the dot-product instructions take. So repacking adds no byte and loses nothing. A float is a
// block of one word or one half. In some formats, arrange.c moves bits inside each block first.
// BF16 has panels of its own: see bfloats.h.
typedef struct {
    int word_offset, word_count; // in the file's block
    int half_offset, half_count;
    int byte_count; // a scale of one byte, which is first in the block and last in the panel
} BlockLayout;

// The halves start with the scale, at either end of the block. They are one or two, whichever
// leaves whole words.
static inline BlockLayout block_layout(Format format) {
    if (format == FORMAT_F32) return (BlockLayout){.word_count = 1};
    if (format == FORMAT_NVFP4) return (BlockLayout){1, 2, .byte_count = 1};
    int bytes = (int)FORMATS[format].block_bytes, half_offset = (int)FORMATS[format].scale_offset;
    if (format_has(format, TRAIT_EXPONENT)) return (BlockLayout){1, bytes / 4, .byte_count = 1};
    int half_count = bytes % 4 ? 1 : 2;
    return (BlockLayout){half_offset ? 0 : 2 * half_count, (bytes - 2 * half_count) / 4,
                         half_offset, half_count};
}

// Each of NVFP4's four groups is a block here.
static inline size_t panel_block_bytes(Format format) {
    return PANEL_ROWS * FORMATS[format].block_bytes / (format == FORMAT_NVFP4 ? 4 : 1);
}

static inline size_t panel_bytes(const Weight *weight) {
    return PANEL_ROWS * format_row_bytes(weight->format, (size_t)weight->width);
}

// Fills `panel` from up to 16 rows in the weight's own format.
void panel_pack(const Weight *weight, const uint8_t *rows, int row_count, uint8_t *panel);
// Adds row `row` of a packed matrix to `values`.
void panel_add_row(const Weight *weight, const uint8_t *panels, int row, float *values);

// Whether a panel has the bits of this format's blocks in another order than a file.
bool blocks_are_arranged(Format format);
// Puts such blocks in the panel's order, or back in the file's, in place.
void blocks_arrange(Format format, uint8_t *blocks, size_t size_bytes, bool undoes);

enum { BOOK_GROUPS = SLAB_WIDTH / 32, BOOK_OFFSET = 64 };

// A code book as the kernels read it.
typedef struct {
    // Twice the digit of weight 4n + b is nibble n of byte b, which leaves a bit for its sign.
    _Alignas(64) uint32_t entries[MOST_BOOK_ENTRIES];
    uint8_t codes[16]; // of each such nibble: its level plus BOOK_OFFSET
    float unit;        // what the block's half is multiplied by
} PanelBook;

const PanelBook *panel_book(Format format);

// The forms in which a matmul takes its input.
typedef enum { FORM_BLOCKS_OF_32, FORM_BLOCKS_OF_256, FORM_BFLOATS, FORM_FLOATS } Form;

static inline Form format_form(Format format) {
    if (format_is_float(format)) return format == FORMAT_BF16 ? FORM_BFLOATS : FORM_FLOATS;
    return format_is_k(format) ? FORM_BLOCKS_OF_256 : FORM_BLOCKS_OF_32;
}

// 256 inputs of one row, rounded to int8. A batch is stored [slab][row], as the matmul reads it.
typedef struct {
    _Alignas(64) int8_t codes[SLAB_WIDTH]; // AMX loads whole cache lines more than twice as fast
    // Weights' codes are unsigned, and stand for code - offset. A dot product starts from its seed,
    // -offset times the inputs' sum: for each 32 at offset 8, or in a block of 256 for each 16
    // at 32. After the eight of blocks of 32 come those of their first halves.
    uint32_t seeds[16];
    union {
        float scales[8]; // in blocks of 32
        struct {
            float scale;
            int16_t sums[8]; // of each 32 codes, for the weights' minimums: 0 2 1 3 4 6 5 7
        };
    };
    // Only in a block of 256, and where dot products have 16 bits: whether the inputs of such a sum
    // are so large together that it may not fit, with the levels of IQ2.
    bool is_loud;
} Slab;

// ---- Shorts ----
//
// Where a weight `may_round`, it and its inputs become 16-bit integers, of which x86 multiplies
// twice as many at a time as of floats. A panel is then, for each slab:
//
//     [the scales of 16 rows][codes 0 and 1 of 16 rows][codes 2 and 3 of 16 rows]...

// The largest codes. A slab's 256 products add up within 32 bits.
enum { SHORT_WEIGHT_LIMIT = 2047, SHORT_INPUT_LIMIT = 4095 };

// Up to 256 numbers of one row. An odd count is followed by a 0.
typedef struct {
    _Alignas(64) int16_t codes[SLAB_WIDTH];
    float scale;
} ShortSlab;

static inline size_t short_panel_bytes(int width) {
    return (size_t)(DIVIDE_UP(width, SLAB_WIDTH) + DIVIDE_UP(width, 2)) * sizeof(Lanes);
}
