// What the BF16 matmuls share: rounding their inputs, and the walk over a product's blocks, each of
// which is unpacked once for all rows.
//
//     BFLOAT_DOTS   if defined, the inputs are kept as BF16, and else as the floats of those
#pragma once

#include "kernels/cpu/simd/fetch.h"

// From the start of the two blocks at hand, which take 12,416.
enum { BFLOAT_AHEAD_BYTES = 18432 };

#ifdef BFLOAT_DOTS
typedef uint16_t BfloatInput;
#else
typedef uint32_t BfloatInput;
#endif

typedef struct {
    _Alignas(64) BfloatInput inputs[SLAB_WIDTH];
} BfloatSlab;

// To nearest even. A NaN stays one.
static void round_bfloats(const float *values, int width, void *slab) {
    typedef BfloatInput Inputs __attribute__((vector_size(sizeof(BfloatInput) * LANES)));
    for (int i = 0; i < ROUND_UP(width, BFLOAT_COLUMN_MULTIPLE); i += LANES) {
        Floats own = i < width ? floats_first(floats_load(values + i), width - i) : (Floats){0};
        Words bits = (Words)own, is_nan = (Words)((Ints)(bits & 0x7fffffff) > 0x7f800000);
        Words rounded = ((bits + 0x7fff + (bits >> 16 & 1)) | is_nan) >> 16;
        Inputs inputs = __builtin_convertvector(rounded << (8 * sizeof(BfloatInput) - 16), Inputs);
        memcpy(((BfloatSlab *)slab)->inputs + i, &inputs, sizeof inputs);
    }
}

// A slab of two panels, and of all rows.
typedef struct {
    const BfloatBlock *blocks;
    int line_count, row_count;
    const BfloatSlab *slabs;
    PanelSums *sums;
    // The weights that the multiplication is to fetch: a cache line for each line of a block.
    const uint8_t *ahead;
    bool is_one_stream;
} BfloatSlice;

// BF16 is always read as one stream, so `is_one_stream` only picks the cache.
INLINE void fetch_bfloats(const uint8_t *line, bool is_one_stream) {
    is_one_stream ? fetch_stream_line(line) : fetch_line(line);
}

// It fetches a cache line for each four lines. Returns what is next to be fetched.
INLINE const uint8_t *bfloats_unpack(const Product *product, int panel, int start,
                                     BfloatBlock *block, const uint8_t *ahead) {
    const BfloatMatrix *matrix = &product->bfloats;
    bool is_one_stream = product->is_one_stream;
    const BfloatHeader *header = (const BfloatHeader *)bfloat_block_at(matrix, panel, start);
    int group_count = bfloat_line_count(matrix, start) / 4;
    fetch_bfloats(ahead, is_one_stream);
    ahead += sizeof *header;
    if (header->escape_count > MOST_ESCAPES) {
        bfloats_unspill(matrix, panel, start, block);
        return ahead + group_count * CACHE_LINE_BYTES;
    }
    const uint8_t *packed = (const uint8_t *)(header + 1);
    uint8_t *lines = (uint8_t *)block;
    Pairs base = (Pairs){0} + header->base;
    for (int group = 0; group < group_count; group++) {
        fetch_bfloats(ahead, is_one_stream);
        FOR_PARTS (part) {
            Pairs four[4];
            UNROLL for (int i = 0; i < 3; i++) four[i] =
                (Pairs)words_load(packed + i * sizeof(Lanes) + part * sizeof(Pairs));
            four[3] = BFLOAT_FOURTH(four[0], four[1], four[2]);
            UNROLL for (int i = 0; i < 4; i++) {
                Pairs weights = (i < 3 ? four[i] & BFLOAT_KEPT_BITS : four[i]) + base;
                memcpy(lines + i * sizeof(Lanes) + part * sizeof(Pairs), &weights, sizeof weights);
            }
        }
        packed += 3 * sizeof(Lanes), lines += 4 * sizeof(Lanes), ahead += CACHE_LINE_BYTES;
    }
    for (int i = 0; i < header->escape_count; i++)
        block->weights[header->escapes[i].place] = header->escapes[i].weight;
    return ahead;
}

// A slice that lacks a panel takes the last one twice.
INLINE void bfloats_walk(const Product *product, void multiply_slice(const BfloatSlice *slice)) {
    const BfloatMatrix *matrix = &product->bfloats;
    struct {
        BfloatBlock blocks[2];
        Lanes slack; // a tile loads two bytes past its last line, and drops them
    } unpacked;
    BfloatBlock *blocks = unpacked.blocks;
    for (int first = 0; first < product->panel_count; first += 2) {
        const BfloatSlab *slabs = (const BfloatSlab *)product->slabs;
        for (int start = product->start; start < product->end;
             start += SLAB_WIDTH, slabs += product->slab_stride) {
            const uint8_t *ahead =
                bfloat_block_at(matrix, product->first_panel + first, start) + BFLOAT_AHEAD_BYTES;
            for (int i = 0; i < 2; i++) {
                int panel = product->first_panel + MIN(first + i, product->panel_count - 1);
                ahead = bfloats_unpack(product, panel, start, &blocks[i], ahead);
            }
            multiply_slice(&(BfloatSlice){blocks, bfloat_line_count(matrix, start),
                                          product->row_count, slabs, product->sums + first, ahead,
                                          product->is_one_stream});
        }
    }
}
