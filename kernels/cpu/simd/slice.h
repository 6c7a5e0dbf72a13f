// What the int8 matmuls share: the walk over a product's slabs, and the steps in floats that end a
// block.
#pragma once

#include "kernels/cpu/simd/fetch.h"
#include "kernels/cpu/simd/unpack.h"

// One slab of some panels, and of the rows.
typedef struct {
    const uint8_t *packed;
    size_t stride;
    int panel_count, block_count;
    const Slab *slabs;
    PanelSums *sums;
} Slice;

INLINE size_t panel_offset(Format format, int input) {
    return (unsigned)input / block_width(format) * panel_block_bytes(format);
}

INLINE Slice slice_at(Format format, const Product *product, int start) {
    return (Slice){
        product->panels + panel_offset(format, start),
        product->stride,
        product->panel_count,
        format_is_k(format) ? 1 : MIN(SLAB_WIDTH, product->end - start) / block_width(format),
        product->slabs + (start - product->start) / SLAB_WIDTH * product->slab_stride,
        product->sums};
}

INLINE Fetcher fetcher_for(Format format, const Product *product) {
    Fetcher fetcher = fetcher_at(product->panels, product->stride, product->panel_count,
                                 panel_offset(format, product->start + SLAB_WIDTH));
    fetcher.is_one_stream = product->is_one_stream;
    return fetcher;
}

INLINE void block_add(Format format, const BlockScales *scales, int index, const Slab *slab,
                      const Ints totals[PARTS], Lanes *sums) {
    float input_scale = slab->scales[format == FORMAT_NVFP4 ? index / 2 : index];
    FOR_PARTS (part) {
        Floats sum = floats_load(sums->lane + part * LANES);
        Ints total = totals[part];
        if ((format == FORMAT_IQ4_XS && BYTE_OFFSET != 0) || has_zero_point(format))
            total -= minimums_dot(format, scales, slab, index, part);
        sum = floats_multiply_add(floats_from_ints(total), scales->scale[part] * input_scale, sum);
        if (has_minimums(format) && !has_zero_point(format)) {
            Ints minimum = minimums_dot(format, scales, slab, index, part);
            sum = floats_multiply_add(floats_from_ints(minimum),
                                      scales->minimum_scale[part] * input_scale, sum);
        }
        floats_store(sums->lane + part * LANES, sum);
    }
}
