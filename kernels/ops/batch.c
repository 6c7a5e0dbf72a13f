#include "kernels/ops/batch.h"

#include "base/common.h"

void batch_list_rows(const Batch *batch, Row *rows, int *output_rows) {
    int row_count = 0;
    for (const Run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        for (int i = 0; i < run->row_count; i++) {
            if (i >= run->row_count - run->output_count) *output_rows++ = row_count;
            rows[row_count++] = (Row){run, run->position + i};
        }
    }
}

double row_random(const Row *row) {
    uint64_t state = row->run->seed;
    state = random_next(&state) ^ (uint64_t)(row->position + row->run->draw_shift);
    return random_unit(&state);
}

const PictureRange *picture_range_before(const PictureRange *ranges, int count, int position) {
    int low = 0;
    while (low < count) {
        int middle = (low + count) / 2;
        if (ranges[middle].position <= position) {
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return low ? &ranges[low - 1] : NULL;
}

static const PictureRange *row_range(const Row *row) {
    return picture_range_before(row->run->pictures, row->run->picture_count, row->position);
}

const float *row_features(const Row *row) {
    const PictureRange *range = row_range(row);
    if (!range || !range->features || row->position >= range->position + range->row_count)
        return NULL;
    return range->features + (size_t)(row->position - range->position) * range->width;
}

void row_coordinates(const Row *row, int32_t coordinates[AXIS_COUNT]) {
    const PictureRange *range = row_range(row);
    int index = range ? row->position - range->position : 0;
    if (!range || index >= range->row_count) {
        int own = range ? range->next_origin + index - range->row_count : row->position;
        for (int axis = 0; axis < AXIS_COUNT; axis++) coordinates[axis] = own;
        return;
    }
    int side = range->square_side, square = index / (side * side), inner = index % (side * side);
    coordinates[AXIS_TIME] = range->origin;
    coordinates[AXIS_DOWN] = range->origin + square / range->column_count * side + inner / side;
    coordinates[AXIS_ACROSS] = range->origin + square % range->column_count * side + inner % side;
}
