// Cutting a batch into chunks for a pipeline of stages.
#include "kernels/stages/chunks.h"
#include "kernels/stages/cut.h"
#include "tests/support/testing.h"

enum { MOST_RUNS = 12, MOST_CHUNKS = 16, RECALLED = 7 };

static const int32_t TOKENS[MOST_RUNS], BEFORE[1], AFTER[1];

static int below(uint64_t *random, int limit) {
    return (int)(random_next(random) % (uint64_t)limit);
}

static Batch random_batch(uint64_t *random, const Capacity *capacity, Run *runs) {
    Batch batch = {runs, .first_op = below(random, 2)};
    for (int left = 1 + below(random, MOST_RUNS); left && batch.row_count < capacity->row_count;
         left--) {
        int row_count =
            below(random, 2) ? 1 : 1 + below(random, capacity->row_count - batch.row_count);
        int output_count = below(random, 4) ? below(random, 2) : row_count;
        output_count = MIN(output_count, capacity->output_count - batch.output_count);
        runs[batch.run_count] = (Run){&TOKENS[batch.run_count],
                                      .position = 100,
                                      row_count,
                                      output_count,
                                      .state_before = BEFORE,
                                      .state_after = AFTER,
                                      .recalled_row = RECALLED};
        batch.run_count++;
        batch.row_count += row_count;
        batch.output_count += output_count;
    }
    return batch;
}

static void check_chunks(const Batch *batch, const Batch *chunks, int count, int most_rows) {
    int done[MOST_RUNS] = {0}, last_output = -1;
    for (const Batch *chunk = chunks; chunk < chunks + count; chunk++) {
        assert_in_range(chunk->row_count, 1, most_rows);
        assert_int_equal(chunk->output_count,
                         chunk == &chunks[count - 1] ? batch->output_count : 0);
        int row_count = 0;
        for (const Run *run = chunk->runs; run < chunk->runs + chunk->run_count; run++) {
            int index = (int)(run->tokens - TOKENS);
            assert_int_equal(run->position, 100 + done[index]);
            int row = 0;
            for (int i = 0; i < index; i++) row += batch->runs[i].row_count;
            assert_int_equal(run->recalled_row, (batch->first_op ? RECALLED : row) + done[index]);
            assert_ptr_equal(run->state_before, done[index] ? AFTER : BEFORE);
            done[index] += run->row_count;
            row_count += run->row_count;
            if (!run->output_count) continue;
            assert_int_equal(run->output_count, batch->runs[index].output_count);
            assert_true(index > last_output && done[index] == batch->runs[index].row_count);
            last_output = index;
        }
        assert_int_equal(row_count, chunk->row_count);
    }
    for (int i = 0; i < batch->run_count; i++) assert_int_equal(done[i], batch->runs[i].row_count);
}

static void chunks_have_each_row_once_and_fit_the_devices(void **state) {
    (void)state;
    uint64_t random = 0;
    for (int round = 0; round < 50000; round++) {
        Capacity capacity = {1 + below(&random, round % 2 ? 40 : 3000), 1 + below(&random, 80)};
        Run runs[MOST_RUNS], room[2 * MOST_RUNS + MOST_CHUNKS];
        Batch batch = random_batch(&random, &capacity, runs), chunks[MOST_CHUNKS];
        int most = 1 + below(&random, MOST_CHUNKS);
        int count = chunks_cut(&batch, capacity.row_count, most, chunks, room);
        assert_in_range(count, 1, most);
        check_chunks(&batch, chunks, count, cut_capacity(&capacity, most).row_count);
    }
}

static void only_long_prompts_are_cut(void **state) {
    (void)state;
    static const int cases[][2] = {{1, 1}, {255, 1}, {256, 2}, {600, 4}, {2048, 4}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Run run = {.row_count = cases[i][0], .output_count = 1}, room[6];
        Batch chunks[4];
        assert_int_equal(chunks_cut(&(Batch){&run, 1, run.row_count, 1}, 2048, 4, chunks, room),
                         cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_have_each_row_once_and_fit_the_devices),
        cmocka_unit_test(only_long_prompts_are_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
