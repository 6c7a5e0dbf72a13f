#include "engine/speech/alignment.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/model/config/speech.h"

enum { MEDIAN_WIDTH = 7, MEDIAN_REACH = MEDIAN_WIDTH / 2 };

static void softmax(float *row) {
    float most = -INFINITY, sum = 0;
    for (int i = 0; i < SPEECH_POSITIONS; i++) most = MAX(most, row[i]);
    for (int i = 0; i < SPEECH_POSITIONS; i++) sum += row[i] = expf(row[i] - most);
    for (int i = 0; i < SPEECH_POSITIONS; i++) row[i] /= sum;
}

// Gives each column a mean of 0 and a deviation of 1.
static void standardize(float *rows, size_t stride, int row_count, int width) {
    double means[SPEECH_POSITIONS] = {0}, squares[SPEECH_POSITIONS] = {0};
    float *end = rows + row_count * stride;
    for (const float *row = rows; row < end; row += stride) {
        for (int i = 0; i < width; i++) means[i] += row[i];
    }
    for (int i = 0; i < width; i++) means[i] /= row_count;
    for (const float *row = rows; row < end; row += stride) {
        for (int i = 0; i < width; i++) squares[i] += (row[i] - means[i]) * (row[i] - means[i]);
    }
    for (int i = 0; i < width; i++) squares[i] = squares[i] > 0 ? sqrt(row_count / squares[i]) : 0;
    for (float *row = rows; row < end; row += stride) {
        for (int i = 0; i < width; i++) row[i] = (float)((row[i] - means[i]) * squares[i]);
    }
}

// The row is mirrored at its ends. Unrolled, the sort has no branches.
static float median_around(const float *row, int width, int at) {
    if (width <= MEDIAN_REACH) return row[at];
    float values[MEDIAN_WIDTH];
#pragma GCC unroll 7
    for (int i = 0; i < MEDIAN_WIDTH; i++) {
        int from = abs(at + i - MEDIAN_REACH);
        values[i] = row[MIN(from, 2 * (width - 1) - from)];
#pragma GCC unroll 7
        for (int j = i; j > 0; j--) {
            float low = MIN(values[j - 1], values[j]);
            values[j] = MAX(values[j - 1], values[j]);
            values[j - 1] = low;
        }
    }
    return values[MEDIAN_REACH];
}

typedef enum { FROM_DIAGONAL, FROM_ABOVE, FROM_LEFT } Move;

// To a cell, from the totals of its neighbours. Ties go as in Whisper's own code.
static Move best_move(const float *total, size_t stride) {
    float diagonal = *(total - stride - 1), above = *(total - stride), left = total[-1];
    if (diagonal < above && diagonal < left) return FROM_DIAGONAL;
    return above < diagonal && above < left ? FROM_ABOVE : FROM_LEFT;
}

// Finds the cheapest path from corner to corner, and the column in which it enters each row.
// `costs` has a spare row and column before the first, and is turned into the totals of paths.
static void warp(float *costs, int row_count, int width, int *entries) {
    size_t stride = (size_t)width + 1;
    const size_t steps[] = {[FROM_DIAGONAL] = stride + 1, [FROM_ABOVE] = stride, [FROM_LEFT] = 1};
    for (int column = 1; column <= width; column++) costs[column] = INFINITY;
    for (int row = 1; row <= row_count; row++) {
        float *cost = costs + row * stride;
        *cost++ = INFINITY;
        for (int i = 0; i < width; i++, cost++) *cost += *(cost - steps[best_move(cost, stride)]);
    }
    for (int row = row_count, column = width; row && column;) {
        entries[row - 1] = column - 1;
        Move move = best_move(costs + row * stride + column, stride);
        row -= move != FROM_LEFT;
        column -= move != FROM_ABOVE;
    }
}

// A token ends where the row that draws the next one starts to listen. So the first row is not
// used, and the last token ends with the one before it.
bool alignment_find_ends(float *scores, int token_count, int head_count, int position_count,
                         int *ends, Error *error) {
    int row_count = token_count - 1, width = position_count;
    for (int i = 0; i < token_count; i++) ends[i] = 0;
    if (row_count < 1) return true;
    float *costs = calloc((size_t)token_count * (width + 1), sizeof *costs);
    if (!costs) return error_memory(error);
    size_t stride = (size_t)head_count * SPEECH_POSITIONS;
    for (int head = 0; head < head_count; head++) {
        float *rows = scores + stride + (size_t)head * SPEECH_POSITIONS;
        for (int row = 0; row < row_count; row++) softmax(rows + row * stride);
        standardize(rows, stride, row_count, width);
        for (int row = 0; row < row_count; row++) {
            float *cost = costs + (size_t)(row + 1) * (width + 1) + 1;
            for (int i = 0; i < width; i++) cost[i] -= median_around(rows + row * stride, width, i);
        }
    }
    warp(costs, row_count, width, ends);
    ends[row_count] = ends[row_count - 1];
    free(costs);
    return true;
}
