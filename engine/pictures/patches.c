#include "engine/pictures/patches.h"

#include <math.h>

#include "engine/model/weights/tensor_rows.h"

Patches patches_of(const Tower *tower, const float *positions, const uint8_t *pixels, Size size) {
    int side = tower->patch_side;
    return (Patches){tower,
                     positions,
                     pixels,
                     size,
                     {.row_count = size.width / side * (size.height / side),
                      .column_count = size.width / tower_square_pixels(tower),
                      .square_side = tower->square_side}};
}

static int position_count(const Positions *positions) {
    return positions->side * (positions->kind == POSITIONS_GRID ? positions->side : 2);
}

size_t patches_position_bytes(const Tower *tower) {
    return (size_t)position_count(&tower->positions) * tower->config.width * sizeof(float);
}

bool patches_read_positions(const Tower *tower, float *values, Error *error) {
    const Positions *positions = &tower->positions;
    Buffer memory = {0};
    bool ok = true;
    for (int i = 0; ok && i < position_count(positions); i++, values += tower->config.width) {
        size_t row = (size_t)i, axis = row / positions->side, index = row % positions->side;
        if (positions->kind == POSITIONS_AXES)
            row = positions->axes_alternate ? 2 * index + axis
                                            : axis * positions->tensor->row_count / 2 + index;
        ok = tensor_rows_read_floats(tower->config.checkpoint, positions->tensor, row, 1, values,
                                     &memory, error);
    }
    buffer_free(&memory);
    return ok;
}

static void find_patch(const Patches *patches, int patch, int32_t place[AXIS_COUNT]) {
    row_coordinates(&(Row){&(Run){.pictures = &patches->range, .picture_count = 1}, patch}, place);
}

void patches_fill_pixels(const Patches *patches, int patch, float *values) {
    const Tower *tower = patches->tower;
    int32_t place[AXIS_COUNT];
    find_patch(patches, patch, place);
    size_t side = (size_t)tower->patch_side, stride = 3 * (size_t)patches->size.width;
    size_t step = tower->colours_last ? 3 : 1;
    for (size_t colour = 0; colour < 3; colour++) {
        const uint8_t *row = patches->pixels +
                             side * (place[AXIS_DOWN] * stride + 3 * (size_t)place[AXIS_ACROSS]) +
                             colour;
        float *next = values + colour * (tower->colours_last ? 1 : side * side);
        float mean = tower->processor.mean[colour], factor = 1 / tower->processor.deviation[colour];
        for (size_t y = 0; y < side; y++, row += stride) {
            for (size_t x = 0; x < side; x++, next += step)
                *next = ((float)row[3 * x] * (1 / 255.0f) - mean) * factor;
        }
    }
}

static void add_position(const Patches *patches, int index, float share, float *values) {
    int width = patches->tower->config.width;
    const float *row = patches->positions + (size_t)index * width;
    for (int i = 0; share != 0 && i < width; i++) values[i] += share * row[i];
}

// Where patch `index` of `count` lies on the grid, whose corners are those of the view.
static double grid_place(int index, int count, int side) {
    return count > 1 ? (double)index * (side - 1) / (count - 1) : 0;
}

void patches_fill_position(const Patches *patches, int patch, float *values) {
    const Tower *tower = patches->tower;
    int32_t place[AXIS_COUNT];
    find_patch(patches, patch, place);
    int side = tower->positions.side;
    memset(values, 0, tower->config.width * sizeof(float));
    if (tower->positions.kind == POSITIONS_AXES) {
        add_position(patches, place[AXIS_ACROSS], 1, values);
        add_position(patches, side + place[AXIS_DOWN], 1, values);
        return;
    }
    double x = grid_place(place[AXIS_ACROSS], patches->size.width / tower->patch_side, side);
    double y = grid_place(place[AXIS_DOWN], patches->size.height / tower->patch_side, side);
    for (int corner = 0; corner < 4; corner++) {
        int column = (int)x + corner % 2, row = (int)y + corner / 2;
        if (column < side && row < side)
            add_position(patches, row * side + column,
                         (float)((1 - fabs(x - column)) * (1 - fabs(y - row))), values);
    }
}
