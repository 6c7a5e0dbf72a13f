// Between a file's rows of BF16 and the blocks of bfloats.h.
#include "kernels/cpu/bfloats.h"

#include "kernels/formats/floats.h"

enum { LINE = BFLOAT_LINE_WEIGHTS, MAGNITUDE = 0x7fff, EXPONENT = 0x7f80, EXPONENT_UNIT = 0x80 };

static int weight_place(int lane, int column) {
    return column / 2 * LINE + 2 * lane + column % 2;
}

// `rows` start at the block's first column. Columns past the width get 0.
static void block_gather(const uint8_t *const rows[PANEL_ROWS], int width, BfloatBlock *block) {
    if (width % BFLOAT_COLUMN_MULTIPLE) *block = (BfloatBlock){0};
    for (size_t pair = 0; pair < (size_t)width / 2; pair++) {
#pragma GCC unroll 16
        for (int lane = 0; lane < PANEL_ROWS; lane++)
            memcpy(block->weights + pair * LINE + 2 * lane, rows[lane] + 4 * pair, 4);
    }
    for (int lane = 0; width % 2 && lane < PANEL_ROWS; lane++)
        memcpy(block->weights + weight_place(lane, width - 1), rows[lane] + 2 * (width - 1), 2);
}

// The loops over lines are shaped to vectorize.
static uint16_t block_base(const BfloatBlock *block, int line_count) {
    int16_t largest = 15 * EXPONENT_UNIT;
    for (int first = 0; first < line_count * LINE; first += 4 * LINE) {
        const uint16_t *weights = block->weights + first;
        for (int i = 0; i < 4 * LINE; i++) {
            int16_t exponent = (int16_t)(weights[i] & EXPONENT);
            largest = (int16_t)MAX(largest, exponent);
        }
    }
    return (uint16_t)(largest - 15 * EXPONENT_UNIT);
}

static inline bool escapes(uint16_t weight, uint16_t base) {
    return (int16_t)(weight & MAGNITUDE) < (int16_t)base;
}

static void list_escapes(const BfloatBlock *block, int line_count, BfloatHeader *header) {
    uint16_t base = header->base;
    for (int first = 0; first < line_count * LINE; first += 4 * LINE) {
        const uint16_t *weights = block->weights + first;
        uint16_t any = 0;
        for (int i = 0; i < 4 * LINE; i++) any |= escapes(weights[i], base);
        for (int i = 0; any && i < 4 * LINE; i++) {
            if (!escapes(weights[i], base)) continue;
            if (header->escape_count++ == MOST_ESCAPES) return;
            header->escapes[header->escape_count - 1].place = (uint16_t)(first + i);
            header->escapes[header->escape_count - 1].weight = weights[i];
        }
    }
}

static inline void pack_four_lines(const uint16_t *restrict weights, uint16_t base,
                                   uint16_t *restrict packed) {
    for (int i = 0; i < LINE; i++) {
        uint16_t fourth = weights[3 * LINE + i] - base;
        uint16_t a = weights[i] - base, b = weights[LINE + i] - base,
                 c = weights[2 * LINE + i] - base;
        packed[i] = (a & BFLOAT_KEPT_BITS) | (fourth & 0x780) << 4;
        packed[LINE + i] = (b & BFLOAT_KEPT_BITS) | (fourth & 0x78) << 8;
        packed[2 * LINE + i] = (c & BFLOAT_KEPT_BITS) | (fourth & 7) << 11 | (fourth & 0x8000) >> 1;
    }
}

void bfloats_pack(const BfloatMatrix *matrix, int panel, const uint8_t *rows, int row_count) {
    for (int start = 0; start < matrix->width; start += SLAB_WIDTH) {
        int width = MIN(SLAB_WIDTH, matrix->width - start);
        int line_count = bfloat_line_count(matrix, start);
        const uint8_t *starts[PANEL_ROWS];
        for (int lane = 0; lane < PANEL_ROWS; lane++)
            starts[lane] = rows + 2 * ((size_t)MIN(lane, row_count - 1) * matrix->width + start);
        BfloatBlock block;
        block_gather(starts, width, &block);
        BfloatHeader *header = (BfloatHeader *)bfloat_block_at(matrix, panel, start);
        *header = (BfloatHeader){block_base(&block, line_count)};
        for (int column = width; column < 2 * line_count; column++) {
            for (int lane = 0; lane < PANEL_ROWS; lane++)
                block.weights[weight_place(lane, column)] = header->base;
        }
        list_escapes(&block, line_count, header);
        uint16_t *packed = (uint16_t *)(header + 1);
        uint16_t *spill = (uint16_t *)bfloat_spill_at(matrix, panel, start);
        for (int line = 0; line < line_count; line += 4, packed += 3 * LINE, spill += LINE) {
            const uint16_t *weights = block.weights + line * LINE;
            if (header->escape_count <= MOST_ESCAPES) {
                pack_four_lines(weights, header->base, packed);
                continue;
            }
            memcpy(packed, weights, 3 * sizeof(Lanes));
            memcpy(spill, weights + 3 * LINE, sizeof(Lanes));
        }
    }
}

void bfloats_unspill(const BfloatMatrix *matrix, int panel, int start, BfloatBlock *block) {
    const Lanes *packed = (const Lanes *)bfloat_block_at(matrix, panel, start) + 1;
    const Lanes *spill = (const Lanes *)bfloat_spill_at(matrix, panel, start);
    for (int group = 0; group < bfloat_line_count(matrix, start) / 4; group++) {
        memcpy(block->weights + 4 * group * LINE, packed + 3 * group, 3 * sizeof(Lanes));
        memcpy(block->weights + (4 * group + 3) * LINE, spill + group, sizeof(Lanes));
    }
}

static uint16_t block_weight(const BfloatHeader *header, const uint16_t *spill, int place) {
    int group = place / (4 * LINE), line = place / LINE % 4;
    const uint16_t *packed = (const uint16_t *)(header + 1) + 3 * group * LINE + place % LINE;
    if (header->escape_count > MOST_ESCAPES)
        return line < 3 ? packed[line * LINE] : spill[group * LINE + place % LINE];
    for (int i = 0; i < header->escape_count; i++) {
        if (header->escapes[i].place == place) return header->escapes[i].weight;
    }
    return header->base + (line < 3 ? packed[line * LINE] & BFLOAT_KEPT_BITS
                                    : BFLOAT_FOURTH(packed[0], packed[LINE], packed[2 * LINE]));
}

void bfloats_add_row(const BfloatMatrix *matrix, int row, float *values) {
    for (int start = 0; start < matrix->width; start += SLAB_WIDTH) {
        const void *header = bfloat_block_at(matrix, row / PANEL_ROWS, start);
        const void *spill = bfloat_spill_at(matrix, row / PANEL_ROWS, start);
        for (int i = 0; i < MIN(SLAB_WIDTH, matrix->width - start); i++) {
            uint32_t weight = block_weight(header, spill, weight_place(row % PANEL_ROWS, i));
            values[start + i] += float_from_bits(weight << 16);
        }
    }
}
