#include "tests/kernel/drafts.h"

#include <math.h>

#include "kernels/registry/registry.h"
#include "kernels/stages/stages.h"
#include "tests/kernel/rig.h"
#include "tests/support/devices.h"
#include "tests/support/testing.h"

static int add_input(Rig *rig, int token_count, int width) {
    return rig_input(rig, rig_numbers(rig, (size_t)token_count * width, 1), token_count, width);
}

// Returns its output.
static int add_op(Rig *rig, Op op, int width) {
    op.output = rig_activation(rig, width);
    rig->activations[op.output].selected = op.selected;
    rig_op(rig, op);
    return op.output;
}

static Batch batch_of(Run *runs, int run_count, int first_op, Sample *samples) {
    Batch batch = {runs, run_count, .samples = samples, .first_op = first_op, .is_new = true};
    for (int i = 0; i < run_count; i++)
        batch.row_count += runs[i].row_count, batch.output_count += runs[i].output_count;
    return batch;
}

static void run_batch(Device *device, Run *runs, int run_count, int first_op, Sample *samples) {
    Batch batch = batch_of(runs, run_count, first_op, samples);
    assert_true(device_run(device, &batch, NULL, &(Error){0}));
}

void join_takes_inputs_of_any_width(void **state) {
    (void)state;
    enum { ROWS = 5, OUTPUTS = 17 };
    static const int widths[][2] = {{32, 0}, {1, 31}, {75, 213}, {2049, 2047}};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        Rig rig;
        rig_start(&rig, i);
        int width = widths[i][0] + widths[i][1];
        Op join = {OP_JOIN, .input = add_input(&rig, ROWS, widths[i][0])};
        if (widths[i][1]) join.join.second = add_input(&rig, ROWS, widths[i][1]);
        Op product = {OP_MATMUL, .input = add_op(&rig, join, width)};
        product.matmul.matrix.weight =
            rig_weight(&rig, (Weight){WEIGHT_MATRIX, FORMAT_Q4_0, OUTPUTS, width},
                       rig_numbers(&rig, OUTPUTS * width, 1.0f / (float)width));
        int output = add_op(&rig, product, OUTPUTS);
        rig_open(&rig, (Capacity){ROWS, 1, ROWS, 1});
        rig_run_everywhere(&rig, (Run){rig_counting(&rig, ROWS), ROWS, .row_count = ROWS});
        rig_compare(&rig, product.input, ROWS, 0);
        rig_compare(&rig, output, ROWS, (2.0 * width + 12) * ROUNDOFF);
        const float *joined = rig_read(&rig, 0, product.input, 1);
        rig_expect_bits(&rig, 0, join.input, 0, 1, joined);
        if (widths[i][1]) rig_expect_bits(&rig, 0, join.join.second, 0, 1, joined + widths[i][0]);
        rig_end(&rig);
    }
}

// ---- A model and its head ----

enum { TOKENS = 70, STEP = 77, ROWS = 64, PAGES = ROWS / PAGE_TOKENS, STREAMS = 3, STEPS = 4 };
enum { FEATURES = 2 * TOKENS - 12, HEAD_PAGES = STREAMS * PAGES };

static const Capacity HEAD_CAPACITY = {ROWS, STREAMS, ROWS, HEAD_PAGES};

static Op permutation(Rig *rig, int input, int width, bool selected) {
    float *order = rig_numbers(rig, width, 0);
    for (int i = 0; i < width; i++) order[i] = (float)(i * STEP % rig->activations[input].width);
    int weight = rig_weight(rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, width}, order);
    return (Op){OP_PERMUTE, selected, .input = input, .permute.order = weight};
}

static int add_attention(Rig *rig, int queries) {
    rig->layer = (CacheLayer){0, 2, 2, FEATURES / 2};
    rig->program.cache_layer_count = 1;
    StoreKvOp store = {.keys = add_op(rig, (Op){OP_JOIN, .input = queries}, FEATURES)};
    store.values = add_op(rig, (Op){OP_JOIN, .input = queries}, FEATURES);
    rig_op(rig, (Op){OP_STORE_KV, .output = queries, .store_kv = store});
    return add_op(rig, (Op){OP_ATTENTION, .input = queries, .attention.scale = 0.05f}, FEATURES);
}

// Without attention nothing is rounded, so all devices have the same logits. As in EAGLE-3, the
// head's are spread over a wide vocabulary. Only the first TOKENS of that can be drawn.
static void add_model_and_head(Rig *rig, int vocabulary_size, bool attends) {
    Op join = {OP_JOIN, .input = add_input(rig, TOKENS, TOKENS)};
    join.join.second = add_input(rig, TOKENS, FEATURES - TOKENS);
    int features = add_op(rig, join, FEATURES);
    int logits = add_op(rig, (Op){OP_SELECT_ROWS, true, .input = join.input}, TOKENS);
    rig_op(rig, (Op){OP_SAMPLE, true, .input = logits});

    rig->program.second_pass_op = rig->program.op_count;
    join.input = add_op(rig, (Op){OP_RECALL, .input = features}, FEATURES);
    join.join.second = add_input(rig, TOKENS, FEATURES + 1);
    int hidden = add_op(rig, permutation(rig, add_op(rig, join, 2 * FEATURES + 1), FEATURES, false),
                        FEATURES);
    if (attends) hidden = add_attention(rig, hidden);
    hidden = add_op(rig, (Op){OP_SELECT_ROWS, true, .input = hidden}, FEATURES);
    rig_op(rig, (Op){OP_JOIN, true, .input = hidden, .output = features});
    logits = add_op(rig, permutation(rig, hidden, vocabulary_size, true), vocabulary_size);
    float *bias = rig_numbers(rig, vocabulary_size, 0);
    for (int i = TOKENS; i < vocabulary_size; i++) bias[i] = -1e4f;
    Op rescale = {OP_RESCALE, true, .input = logits, .output = logits};
    rescale.rescale.bias =
        rig_weight(rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, vocabulary_size}, bias);
    rig_op(rig, rescale);
    rig_op(rig, (Op){OP_SAMPLE, true, .input = logits});
}

// Three prompts go through the model, and then through the head, which takes each row's next
// token. Then it drafts, with two batches under way if `chains`.
static void draft(Rig *rig, Device *device, bool chains, int draw_shift,
                  Sample samples[1 + STEPS][STREAMS]) {
    static const int lengths[STREAMS] = {30, 1, 27};
    const int32_t *counting = rig_counting(rig, TOKENS);
    int second_pass_op = rig->program.second_pass_op;
    Run runs[STREAMS];
    for (int i = 0; i < STREAMS; i++) {
        runs[i] = (Run){counting + i,
                        lengths[i],
                        0,
                        lengths[i],
                        1,
                        .causal = true,
                        .pages = {counting + i * PAGES},
                        .sampling = {1, .top_p = 1, .logprobs = true},
                        .seed = i};
    }
    run_batch(device, runs, STREAMS, 0, samples[0]);
    for (int i = 0, row = 0; i < STREAMS; row += lengths[i++])
        runs[i].tokens++, runs[i].recalled_row = row, runs[i].draw_shift = draw_shift;
    Batch batches[1 + STEPS];
    Error error;
    for (int step = 1; step <= STEPS; step++) {
        batches[step] = batch_of(runs, STREAMS, second_pass_op, samples[step]);
        assert_true(device->functions->submit(device, &batches[step], NULL, &error));
        if (device->functions->wait && step > chains)
            assert_true(device->functions->wait(device, &batches[step - chains], &error));
        for (int i = 0; i < STREAMS; i++) {
            Run *run = &runs[i];
            run->token_start = run->position += run->row_count;
            run->token_count = run->position + !chains;
            run->tokens = chains ? NULL : &samples[step][i].token;
            run->row_count = 1, run->recalled_row = i, run->earlier_output = chains ? i + 1 : 0;
        }
    }
    if (chains) assert_true(device->functions->wait(device, &batches[STEPS], &error));
}

static void expect_samples(const Sample *samples, const Sample *expected, double tolerance) {
    for (int i = 0; i < (1 + STEPS) * STREAMS; i++) {
        assert_in_range(samples[i].token, 0, TOKENS - 1);
        assert_int_equal(samples[i].token, expected[i].token);
        assert_true(fabsf(samples[i].logprob - expected[i].logprob) <= tolerance);
    }
}

void draft_pass_recalls_features_and_draws_from_its_own_vocabulary(void **state) {
    (void)state;
    static const int sizes[] = {TOKENS - 9, 262144};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        Rig rig;
        rig_start(&rig, i);
        add_model_and_head(&rig, sizes[i], false);
        rig_open(&rig, HEAD_CAPACITY);
        Sample expected[1 + STEPS][STREAMS], samples[1 + STEPS][STREAMS];
        draft(&rig, rig.devices[0], false, 1, expected);
        for (int k = 1; k < rig.device_count; k++) {
            draft(&rig, rig.devices[k], rig.devices[k]->functions->wait, 1, samples);
            expect_samples(*samples, *expected, 2 * TOKENS * ROUNDOFF);
        }
        rig_compare(&rig, rig.ops[rig.program.op_count - 1].input, STREAMS, 0);
        if (!i) { // without the shift, other tokens are drawn
            draft(&rig, rig.devices[0], false, 0, samples);
            assert_int_not_equal(samples[1][0].token, expected[1][0].token);
        }
        rig_end(&rig);
    }
}

static Device *load(Rig *rig, Device *device) {
    Error error;
    assert_true(device->functions->prepare(device, &rig->program, &HEAD_CAPACITY, &error));
    for (int i = 1; i < rig->program.weight_count; i++)
        device->functions->upload(device, i, 0, rig->weights[i].row_count, rig->weight_data[i]);
    assert_true(device_resume(device, &error));
    return device;
}

void draft_pass_gives_the_same_bits_in_stages_and_chunks(void **state) {
    (void)state;
    // Each op's device. The head is on one, on both in turn, or goes back and forth.
    static const char *const cuts[] = {"01111"
                                       "11111111111111",
                                       "00011"
                                       "00001111111111",
                                       "00111"
                                       "10111100111111"};
    Rig rig;
    rig_start(&rig, 0);
    add_model_and_head(&rig, TOKENS, true);
    DeviceEntry entry;
    Error error;
    for (int index = 0; devices_next(&index, &entry);) {
        Sample expected[1 + STEPS][STREAMS], samples[1 + STEPS][STREAMS];
        Device *device = load(&rig, device_open(entry.name, rig_workers, &error));
        draft(&rig, device, false, 1, expected);
        device_close(device);
        for (size_t i = 0; i < COUNT_OF(cuts); i++) {
            uint8_t op_devices[RIG_MOST];
            assert_true(strlen(cuts[i]) >= (size_t)rig.program.op_count);
            for (int op = 0; op < rig.program.op_count; op++) op_devices[op] = cuts[i][op] == '1';
            Device *pair[] = {device_open(entry.name, rig_workers, &error),
                              device_open(entry.name, rig_workers, &error)};
            device = load(&rig, stages_open(pair, 2, op_devices, rig.program.op_count, 4, &error));
            draft(&rig, device, false, 1, samples);
            expect_samples(*samples, *expected, 0);
            device_close(device);
        }
    }
    rig_end(&rig);
}

// ---- An assistant ----

// The draft pass has only queries. Beyond what the model has stored, the pages hold NaNs.
static void check_assistant(CacheLayer layer, int window) {
    enum { LENGTH = 9 * PAGE_TOKENS + 1, PAGE_COUNT = DIVIDE_UP(LENGTH, PAGE_TOKENS) };
    Rig rig;
    rig_start(&rig, (uint64_t)window);
    rig.layer = layer, rig.program.cache_layer_count = 1, rig.program.groups[0].window = window;
    int width = layer.head_count * layer.head_size;
    Op store = {OP_STORE_KV, .output = add_input(&rig, LENGTH + 1, width)};
    store.store_kv.keys = add_input(&rig, LENGTH, layer.kv_head_count * layer.head_size);
    store.store_kv.values = add_input(&rig, LENGTH, layer.kv_head_count * layer.head_size);
    rig_op(&rig, store);
    int second_pass_op = rig.program.second_pass_op = rig.program.op_count;
    rig_op(&rig, rig.ops[0]);
    rig_op(&rig, (Op){OP_STORE_KV, .output = store.output});
    float scale = 1 / sqrtf((float)layer.head_size);
    int output =
        add_op(&rig, (Op){OP_ATTENTION, .input = store.output, .attention.scale = scale}, width);
    Capacity capacity = {LENGTH, 1, LENGTH + 1, PAGE_COUNT};
    rig_open(&rig, capacity);
    for (int i = 0; i < rig.device_count; i++) {
        Device *device = rig.devices[i];
        size_t size_bytes =
            device->functions->footprint(device, &rig.program, &capacity).page_bytes;
        void *nans = memset(arena_allocate(&rig.arena, size_bytes, 1), 0xff, size_bytes);
        for (int page = 0; page < PAGE_COUNT; page++)
            device->functions->copy_in(device, page, nans);
    }

    static const int ends[] = {1, 15, 16, 17, 64, 65, 128, LENGTH};
    const int32_t *counting = rig_counting(&rig, LENGTH + 1);
    Run run = {counting, LENGTH, .causal = true, .pages = {counting}};
    for (size_t i = 0; i < COUNT_OF(ends); run.position = ends[i++]) {
        run.row_count = ends[i] - run.position;
        rig_run_everywhere(&rig, run);
        Run rows[2]; // the second is at a position that has keys, which it must not see
        for (int k = 0; k < 2; k++) {
            int position = MAX(ends[i] - k, 1);
            rows[k] =
                (Run){counting + position,     position + 1,       position, 1, .ahead_count = -1,
                      .token_start = position, .pages = {counting}};
        }
        for (int k = 0; k < rig.device_count; k++)
            run_batch(rig.devices[k], rows, 2, second_pass_op, NULL);
        // Devices may choose other codes. One more position moves a mean of n values by 1 / n.
        rig_compare(&rig, output, 2, layer.key_type == CACHE_F16 ? 4 * F16_ROUNDOFF : 4.0 / 127);
        if (ends[i] > 1 || layer.value_type != CACHE_F16) continue;
        const float *values = rig.weight_data[rig.ops[2].embed.table];
        assert_true(fabsf(*rig_read(&rig, 0, output, 1) - *values) <= F16_ROUNDOFF);
    }
    rig_end(&rig);
}

void draft_attends_only_to_the_positions_before_its_own(void **state) {
    (void)state;
    for (int window = 0; window <= 17; window += 17) {
        check_assistant((CacheLayer){0, 4, 1, 64}, window);
        check_assistant((CacheLayer){0, 2, 2, 256}, window);
        check_assistant((CacheLayer){0, 2, 1, 32, CACHE_Q8, CACHE_Q8}, window);
    }
}
