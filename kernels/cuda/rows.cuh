// The kernels that make whole rows, a piece for each warp.
#pragma once

#include "kernels/cuda/matrix_value.cuh"
#include "kernels/cuda/norm.cuh"

// `fill` sets a piece's values, and returns whether the output's floats lack them.
template <class Fill> DEVICE void make_rows(const GpuArguments &arguments, Fill fill) {
    Step step(arguments);
    Piece piece(arguments.rows);
    await_earlier_kernels();
    if (piece.row >= step.count) return;
    if (fill(step, arguments.rows, piece)) piece.store();
    piece.round(step.count);
}

DEVICE bool fill_from_output(const Step &, const GpuRowsArguments &rows, Piece &piece) {
    piece.load(float_row(rows.output, rows.width, piece.row), piece.values);
    return false;
}

DEVICE bool fill_gated(const Step &, const GpuRowsArguments &rows, Piece &piece) {
    piece.load_gated(rows.output, piece.row);
    return true;
}

// The factors may start at any float.
DEVICE bool fill_multiplied(const Step &step, const GpuRowsArguments &rows, Piece &piece) {
    const float *factors = float_row(rows.input, rows.input_width, piece.row);
    fill_from_output(step, rows, piece);
    Activator activate(rows.function, 1);
    UNROLLED for (int i = 0; i < LANE_VALUES; i++) {
        if (!piece.has(i)) continue;
        if (rows.function != FUNCTION_NONE) piece.values[i] = activate(piece.values[i]);
        piece.values[i] *= factors[rows.input_width > 1 ? piece.column + i : 0];
    }
    return true;
}

DEVICE bool fill_permuted(const Step &, const GpuRowsArguments &rows, Piece &piece) {
    const float *input = float_row(rows.input, rows.input_width, piece.row);
    float order[LANE_VALUES] = {0};
    piece.load(global<const float>(rows.scale), order);
    UNROLLED for (int i = 0; i < LANE_VALUES; i++) {
        if (piece.has(i)) piece.values[i] = input[(int)order[i]];
    }
    return true;
}

DEVICE bool fill_picture(const Step &step, const GpuRowsArguments &rows, Piece &piece) {
    fill_from_output(step, rows, piece);
    uint32_t features = step.row(piece.row).features;
    UNROLLED for (int i = 0; i < LANE_VALUES; i++) {
        if (!features || !piece.has(i)) continue;
        float feature = step.at<float>(features)[rows.offset + piece.column + i];
        piece.values[i] = rows.accumulate ? piece.values[i] + feature : feature;
    }
    return features;
}

DEVICE bool fill_rescaled(const Step &, const GpuRowsArguments &rows, Piece &piece) {
    piece.load(float_row(rows.input, rows.width, piece.row), piece.values);
    UNROLLED for (int i = 0; i < LANE_VALUES; i++) {
        if (!piece.has(i)) continue;
        if (rows.scale) piece.values[i] *= global<const float>(rows.scale)[piece.column + i];
        if (rows.bias) piece.values[i] += global<const float>(rows.bias)[piece.column + i];
    }
    return true;
}

DEVICE bool fill_clamped(const Step &, const GpuRowsArguments &rows, Piece &piece) {
    piece.load(float_row(rows.input, rows.width, piece.row), piece.values);
    float low = rows.scale ? *global<const float>(rows.scale) : -INFINITY;
    float high = rows.bias ? *global<const float>(rows.bias) : INFINITY;
    UNROLLED for (int i = 0; i < LANE_VALUES; i++) {
        float value = piece.values[i];
        if (piece.has(i)) piece.values[i] = value < low ? low : value > high ? high : value;
    }
    return true;
}

// The second input may start at any channel.
DEVICE bool fill_joined(const Step &, const GpuRowsArguments &rows, Piece &piece) {
    const float *first = float_row(rows.input, rows.input_width, piece.row);
    const float *second = float_row(rows.scale, rows.width - rows.input_width, piece.row);
    UNROLLED for (int i = 0; i < LANE_VALUES; i++) {
        int at = piece.column + i;
        if (piece.has(i))
            piece.values[i] = at < rows.input_width ? first[at] : second[at - rows.input_width];
    }
    return true;
}

DEVICE bool fill_recalled(const Step &step, const GpuRowsArguments &rows, Piece &piece) {
    piece.load(float_row(rows.input, rows.width, step.row(piece.row).recalled_row), piece.values);
    return true;
}

DEVICE bool fill_selected(const Step &step, const GpuRowsArguments &rows, Piece &piece) {
    int last = step.output(piece.row).row;
    int first = rows.pooling == POOLING_LAST
                    ? last
                    : last - step.row(last).position + step.row(last).pooling_start;
    piece.load(float_row(rows.input, rows.width, first), piece.values);
    if (rows.pooling != POOLING_MEAN) return true;
    _Pragma("unroll 4") for (int row = first + 1; row <= last; row++) {
        float more[LANE_VALUES] = {0};
        piece.load(float_row(rows.input, rows.width, row), more);
        UNROLLED for (int i = 0; i < LANE_VALUES; i++) piece.values[i] += more[i];
    }
    UNROLLED for (int i = 0; i < LANE_VALUES; i++) piece.values[i] /= (float)(last - first + 1);
    return true;
}

DEVICE bool fill_embedded(const Step &step, const GpuRowsArguments &rows, Piece &piece) {
    GpuRow row = step.row(piece.row);
    if (row.token < 0) row.token = MAX(0, global<const Sample>(rows.input)[-1 - row.token].token);
    if (rows.accumulate) row.token = row.part;
    float *output = float_row(rows.output, rows.width, piece.row) + piece.column;
    // Rolled, since each format's decoding would be repeated 16 times.
    ROLLED for (int i = 0; i < LANE_VALUES && piece.has(i); i++) {
        float value = matrix_value(rows.table, row.token, piece.column + i) * rows.factor;
        if (rows.positions.tiles)
            value += matrix_value(rows.positions, row.position, piece.column + i);
        output[i] = rows.accumulate ? output[i] + value : value;
    }
    return fill_from_output(step, rows, piece);
}

DEVICE bool fill_normalized(const Step &, const GpuRowsArguments &rows, Piece &piece) {
    normalize(rows, piece, [&](const float *part) {
        return moments_of(rows, [&](auto term) {
            if (rows.part_width == rows.width)
                return row_sum(rows, part, shared_memory<float>(), term);
            if (!rows.has_wide_scale || rows.part_width % PIECE_WIDTH)
                return part_sum(rows, part, term);
            // A long part, which all lanes of a warp are in.
            return lanes_reduce<LANES>(part_sum(rows, part, term, 4 * lane_index(), 4 * LANES),
                                       Sum());
        });
    });
    return true;
}
