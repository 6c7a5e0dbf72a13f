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
    state = random_next(&state) ^ (uint64_t)row->position;
    return random_unit(&state);
}
