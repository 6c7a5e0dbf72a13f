#include "kernels/stages/chunks.h"

// A chunk with fewer rows than this share of its room would use a card badly.
enum { LEAST_SHARE = 4 };

// The rows of `run` from `first` up to `end`, of which the last `output_count` give an output. The
// run starts at `row` of the batch.
static void chunk_add(Batch *chunk, const Batch *batch, Run run, int row, int first, int end,
                      int output_count) {
    if (first == end) return;
    run.recalled_row = (batch->first_op ? run.recalled_row : row) + first;
    run.position += first;
    run.row_count = end - first;
    run.output_count = output_count;
    if (first) run.state_before = run.state_after;
    chunk->runs[chunk->run_count++] = run;
    chunk->row_count += run.row_count;
    chunk->output_count += output_count;
}

int chunks_cut(const Batch *batch, int most_rows, int most, Batch *chunks, Run *runs) {
    int wanted = batch->row_count / MAX(1, most_rows / (most * LEAST_SHARE));
    int size = DIVIDE_UP(batch->row_count, MAX(1, MIN(most, wanted)));
    // Rows without an output are taken in order: all of those before `next`, and `taken` of its
    // own.
    int count = 0, next = 0, next_row = 0, taken = 0;
    for (int left = batch->row_count; left > MAX(size, batch->output_count); count++) {
        Batch *chunk = &chunks[count];
        *chunk = (Batch){runs};
        while (chunk->row_count < size && next < batch->run_count && left > batch->output_count) {
            const Run *run = &batch->runs[next];
            int plain_count = run->row_count - run->output_count;
            int end = MIN(plain_count, taken + size - chunk->row_count);
            chunk_add(chunk, batch, *run, next_row, taken, end, 0);
            left -= end - taken;
            taken = end == plain_count ? 0 : end;
            if (end == plain_count) next++, next_row += run->row_count;
        }
        runs += chunk->run_count;
    }
    chunks[count] = (Batch){runs, .samples = batch->samples};
    for (int i = 0, row = 0; i < batch->run_count; row += batch->runs[i++].row_count) {
        const Run *run = &batch->runs[i];
        int first = i < next ? run->row_count - run->output_count : i == next ? taken : 0;
        chunk_add(&chunks[count], batch, *run, row, first, run->row_count, run->output_count);
    }
    return count + 1;
}
