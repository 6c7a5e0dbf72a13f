#include "engine/model/weights/alike.h"

#include <stdlib.h>

#include "engine/model/weights/tensor_rows.h"

enum { COMPARED_ROWS = 16 };

// Of the sum of squares. Rounding to 3 bits gives about 0.03, and an unrelated matrix 2.
static const double MOST_ROUNDING = 0.05;

bool tensors_are_alike(const Checkpoint *first_files, const Tensor *first,
                       const Checkpoint *second_files, const Tensor *second, Error *error) {
    size_t width = first->width;
    if (first->unsupported_type || second->unsupported_type || !first->row_count ||
        first->row_count != second->row_count || width != second->width)
        return false;
    float *rows = malloc(2 * width * sizeof *rows);
    if (!rows) return error_memory(error);
    Buffer memory = {0};
    double size = 0, distance = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < COMPARED_ROWS; i++) {
        size_t row = i * (first->row_count - 1) / (COMPARED_ROWS - 1);
        ok = tensor_rows_read_floats(first_files, first, row, 1, rows, &memory, error) &&
             tensor_rows_read_floats(second_files, second, row, 1, rows + width, &memory, error);
        for (size_t k = 0; ok && k < width; k++) {
            double difference = (double)rows[k] - rows[width + k];
            size += (double)rows[k] * rows[k], distance += difference * difference;
        }
    }
    buffer_free(&memory);
    free(rows);
    bool is_rounded = first->format != second->format || first->scales.kind != second->scales.kind;
    return ok && distance <= (is_rounded ? MOST_ROUNDING * size : 0);
}
