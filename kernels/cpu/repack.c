// Between a file's rows and the panels of layout.h.
#include "kernels/cpu/layout.h"

static bool has_fifth_bits(Format format) {
    return format_has(format, TRAIT_BLOCKS_OF_32) && format_bits(format) == 5;
}

// Their first word has the fifth bit of code i at bit i. In a panel, the bits of four consecutive
// codes sit in the same place of four bytes, like all other codes: bit 4s + b moves to bit 8b + s.
static uint32_t fifth_bits_spread(uint32_t bits) {
    uint32_t spread = 0;
#pragma GCC unroll 8
    for (int step = 0; step < 8; step++) {
        spread |= ((bits >> 4 * step & 15) * 0x00204081u & 0x01010101u) << step;
    }
    return spread;
}

static uint32_t fifth_bits_gather(uint32_t spread) {
    uint32_t bits = 0;
    for (int i = 0; i < 32; i++) bits |= (spread >> (i % 4 * 8 + i / 4) & 1) << i;
    return bits;
}

// Copies one number of `size` bytes from each row, side by side.
static inline uint8_t *gather_column(uint8_t *to, const uint8_t *const rows[PANEL_ROWS],
                                     size_t offset, size_t size) {
#pragma GCC unroll 16
    for (int row = 0; row < PANEL_ROWS; row++) memcpy(to + row * size, rows[row] + offset, size);
    return to + PANEL_ROWS * size;
}

void panel_pack(const Weight *weight, const uint8_t *rows, int row_count, uint8_t *panel) {
    BlockLayout layout = block_layout(weight->format);
    size_t block_bytes = FORMATS[weight->format].block_bytes;
    size_t row_bytes = format_row_bytes(weight->format, (size_t)weight->width);
    const uint8_t *starts[PANEL_ROWS];
    for (int row = 0; row < PANEL_ROWS; row++)
        starts[row] = rows + MIN(row, row_count - 1) * row_bytes;

    for (size_t block = 0; block < row_bytes; block += block_bytes) {
        uint32_t *first_words = (uint32_t *)panel;
        for (size_t i = 0; i < (size_t)layout.word_count; i++) {
            panel = gather_column(panel, starts, block + layout.word_offset + 4 * i, 4);
        }
        for (size_t i = 0; i < (size_t)layout.half_count; i++) {
            panel = gather_column(panel, starts, block + layout.half_offset + 2 * i, 2);
        }
        if (layout.byte_count) panel = gather_column(panel, starts, block, 1);
        for (int row = 0; has_fifth_bits(weight->format) && row < PANEL_ROWS; row++) {
            first_words[row] = fifth_bits_spread(first_words[row]);
        }
    }
}

static void block_unpack(Format format, const uint8_t *packed, size_t lane, uint8_t *block) {
    BlockLayout layout = block_layout(format);
    for (size_t i = 0; i < (size_t)layout.word_count; i++, packed += 4 * PANEL_ROWS) {
        uint32_t word;
        memcpy(&word, packed + 4 * lane, 4);
        if (has_fifth_bits(format) && i == 0) word = fifth_bits_gather(word);
        memcpy(block + layout.word_offset + 4 * i, &word, 4);
    }
    for (size_t i = 0; i < (size_t)layout.half_count; i++, packed += 2 * PANEL_ROWS) {
        memcpy(block + layout.half_offset + 2 * i, packed + 2 * lane, 2);
    }
    if (layout.byte_count) block[0] = packed[lane];
}

void panel_add_row(const Weight *weight, const uint8_t *panels, int row, float *values) {
    const FormatInfo *format = &FORMATS[weight->format];
    const uint8_t *packed = panels + row / PANEL_ROWS * panel_bytes(weight);
    for (int start = 0; start < weight->width; start += SLAB_WIDTH) {
        size_t width = MIN(SLAB_WIDTH, weight->width - start);
        uint8_t blocks[SLAB_WIDTH * sizeof(float)];
        for (size_t i = 0; i < width / format->block_width; i++) {
            block_unpack(weight->format, packed, row % PANEL_ROWS,
                         blocks + i * format->block_bytes);
            packed += PANEL_ROWS * format->block_bytes;
        }
        float decoded[SLAB_WIDTH];
        format_decode(weight->format, blocks, width, decoded);
        for (size_t i = 0; i < width; i++) values[start + i] += decoded[i];
    }
}
