// Blending the spans of attention, and the kernel that finishes its rows.
#pragma once

#include "kernels/cuda/codes.cuh"
#include "kernels/cuda/rows.cuh"

#define NO_SCORE (-1e30f)  // the largest of none; finite, so that it can be taken from itself
#define SHARE_UNIT 0x1p14f // of the largest score, so that small shares stay normal halves

// Scores are powers of two.
struct Blend {
    float keep, add;

    METHOD Blend(float &largest, float span_largest) {
        float both = fmaxf(largest, span_largest);
        keep = fast_exp2(largest - both);
        add = fast_exp2(span_largest - both);
        largest = both;
    }

    METHOD void operator()(float &sum, float span_sum) const {
        sum = fmaf(span_sum, add, sum * keep);
    }
};

// What turns a head's sums into its output, once all spans are blended.
DEVICE float attention_factor(GpuAddress sinks, int head, float largest, float total) {
    if (sinks)
        total += SHARE_UNIT *
                 fast_exp2(fmaf(global<const float>(sinks)[head], (float)M_LOG2E, -largest));
    return 1 / total;
}

DEVICE float *slot_head(GpuAddress slots, const CacheLayer &layer, int slot, int head) {
    return global<float>(slots) +
           ((size_t)slot * layer.head_count + head) * slot_head_floats(layer.head_size);
}

// COUNT values of one head, from `column` on.
template <int COUNT>
DEVICE void merge_spans(const GpuRowsArguments &rows, const GpuRow &row, int column, float *sums) {
    const CacheLayer &layer = rows.cache.layer;
    int first = span_of(group_first_visible(&rows.cache.group, row.position));
    float largest = NO_SCORE, total = 0;
    _Pragma("unroll 4") for (int span = first; span <= span_of(row.visible_end - 1); span++) {
        const float *slot =
            slot_head(rows.input, layer, row.first_slot + span, column / layer.head_size);
        Blend blend(largest, slot[0]);
        blend(total, slot[1]);
        UNROLLED for (int i = 0; i < COUNT; i++) {
            blend(sums[i], slot[SLOT_HEADER_FLOATS + column % layer.head_size + i]);
        }
    }
    float factor = attention_factor(rows.bias, column / layer.head_size, largest, total);
    UNROLLED for (int i = 0; i < COUNT; i++) sums[i] *= factor;
}

DEVICE bool fill_blended(const Step &step, const GpuRowsArguments &rows, Piece &piece) {
    GpuRow row = step.row(piece.row);
    if (row.first_slot < 0) return fill_from_output(step, rows, piece);
    if (rows.cache.layer.head_size % LANE_VALUES == 0) {
        if (piece.has(0)) merge_spans<LANE_VALUES>(rows, row, piece.column, piece.values);
        return true;
    }
    ROLLED for (int i = 0; i < LANE_VALUES && piece.has(i); i++) {
        float value = 0;
        merge_spans<1>(rows, row, piece.column + i, &value);
        float_row(rows.output, rows.width, piece.row)[piece.column + i] = value;
    }
    return fill_from_output(step, rows, piece);
}

DEVICE bool fill_merged(const Step &step, const GpuRowsArguments &rows, Piece &piece) {
    bool is_new = fill_blended(step, rows, piece);
    if (rows.cache.layer.value_type == CACHE_F16) return is_new;
    unmix_values(piece.values);
    return true;
}

ROW_ENTRY(MERGE, 2, make_rows, fill_merged)
