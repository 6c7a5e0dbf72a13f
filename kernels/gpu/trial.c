#include "kernels/gpu/trial.h"

#include <math.h>
#include <stdlib.h>

enum {
    TOKEN_KINDS = 7,
    LENGTH = 131, // three of a card's spans
    WIDTH = 2 * LEVEL_SLAB_WIDTH,
    OUTPUT_WIDTH = TILE_ROWS + 1,
    HEAD_SIZE = 32,
    WIDE_HEAD_SIZE = 64, // which warpgroups take
    EXPERT_COUNT = 3,
    DISTINCT_ROWS = 19 * TILE_ROWS, // a larger matrix repeats them
};

// ---- Building ----

void trial_begin(Trial *trial, int length, int token_kinds) {
    trial->length = length, trial->token_kinds = token_kinds, trial->output_count = 1;
    for (int i = 0; i < TRIAL_MOST_LENGTH; i++) trial->tokens[i] = i % token_kinds;
    trial->program =
        (Program){trial->ops,        trial->weights,        trial->activations, trial->layers,
                  .weight_count = 1, .activation_count = 1, .group_count = 1};
}

int trial_filled_weight(Trial *trial, Format format, int row_count, int width, Filling filling) {
    trial->fillings[trial->program.weight_count] = filling;
    trial->weights[trial->program.weight_count] =
        (Weight){row_count > 1 ? WEIGHT_MATRIX : WEIGHT_VECTOR, format, row_count, width};
    return trial->program.weight_count++;
}

int trial_activation(Trial *trial, int width, bool selected) {
    trial->activations[trial->program.activation_count] = (Activation){width, selected};
    return trial->program.activation_count++;
}

int trial_op(Trial *trial, Op op, int width) {
    if (width) op.output = trial_activation(trial, width, op.selected);
    trial->ops[trial->program.op_count++] = op;
    return op.output;
}

// ---- The program with every op ----

static int trial_weight(Trial *trial, Format format, int row_count, int width) {
    Filling filling = {FILL_EVENLY, row_count == OUTPUT_WIDTH ? 0.125f : 1};
    if (row_count * width == 1) filling = (Filling){FILL_CONSTANT, -0.125f}; // a rate of decay
    return trial_filled_weight(trial, format, row_count, width, filling);
}

static int trial_embed(Trial *trial, Format format, int width) {
    return trial_op(trial,
                    (Op){OP_EMBED, .embed.table = trial_weight(trial, format, TOKEN_KINDS, width)},
                    width);
}

static void trial_attention(Trial *trial, int layer, int frequencies, float scale) {
    int size = trial->layers[layer].head_size;
    int queries = trial_embed(trial, FORMAT_Q8_0, 2 * size);
    StoreKvOp store = {layer, .frequencies = frequencies};
    store.keys = trial_embed(trial, FORMAT_Q5_0, size);
    store.values = trial_embed(trial, FORMAT_BF16, size);
    trial->is_spoiled[store.keys] = trial->is_spoiled[store.values] = true;
    trial_op(trial, (Op){OP_STORE_KV, .output = queries, .store_kv = store}, 0);
    AttentionOp attention = {layer, layer ? trial_weight(trial, FORMAT_F32, 1, 2) : 0, scale};
    trial_op(trial, (Op){OP_ATTENTION, .input = queries, .attention = attention}, 2 * size);
}

static void trial_experts(Trial *trial) {
    enum { ROWS = EXPERT_COUNT * TILE_ROWS };
    int logits = trial_embed(trial, FORMAT_BF16, EXPERT_COUNT);
    int routes = trial_op(trial, (Op){OP_ROUTE, .input = logits}, 2 * 2);
    int input = trial_embed(trial, FORMAT_Q8_0, GROUP_WIDTH);
    Affine matrix = {trial_weight(trial, FORMAT_Q8_0, ROWS, GROUP_WIDTH)};
    MatmulOp up = {matrix, matrix, FUNCTION_CLAMPED_GATE, 1, routes};
    int hidden = trial_op(trial, (Op){OP_EXPERT_UP, .input = input, .matmul = up}, 2 * TILE_ROWS);
    MatmulOp down = {{trial_weight(trial, FORMAT_F16, ROWS, TILE_ROWS)}, .routes = routes};
    int output = trial_op(trial, (Op){OP_EXPERT_DOWN, .input = hidden, .matmul = down}, TILE_ROWS);
    trial_op(trial, (Op){OP_MULTIPLY, .input = hidden, .output = output, .multiply.offset = 1}, 0);
}

// Two of three groups, and then three of their experts.
static void trial_grouped_routes(Trial *trial) {
    enum { COUNT = 12 };
    Op op = {
        OP_ROUTE, .input = trial_embed(trial, FORMAT_BF16, COUNT),
        .route = {
            .among_chosen = true, .is_sigmoid = true, .group_count = 3, .chosen_group_count = 2}};
    op.route.bias = trial_filled_weight(trial, FORMAT_F32, 1, COUNT, (Filling){FILL_EVENLY, 0.25f});
    trial_op(trial, op, 2 * 3);
}

// A permutation, a norm whose two parts have their own weights, and a drafter's copies.
static void trial_channels(Trial *trial, int input) {
    int order = trial_filled_weight(trial, FORMAT_F32, 1, WIDTH, (Filling){FILL_BACKWARDS, 1});
    trial_op(trial, (Op){OP_PERMUTE, .input = input, .permute.order = order}, WIDTH);
    NormOp norm = {{trial_weight(trial, FORMAT_F32, 1, WIDTH)}, .part_width = WIDTH / 2};
    trial_op(trial, (Op){OP_NORM, .input = input, .norm = norm}, WIDTH);
    Op join = {OP_JOIN, .input = trial_embed(trial, FORMAT_BF16, OUTPUT_WIDTH)};
    join.join.second = trial_op(trial, (Op){OP_RECALL, .input = join.input}, OUTPUT_WIDTH);
    trial_op(trial, join, 2 * OUTPUT_WIDTH);
}

static void trial_recurrence(Trial *trial) {
    trial->program.recurrence = (Recurrence){1, 1, 1, HEAD_SIZE};
    Op op = {OP_CONVOLVE, .input = trial_embed(trial, FORMAT_BF16, 3 * HEAD_SIZE)};
    op.convolve.taps = trial_weight(trial, FORMAT_F32, 1, TAP_COUNT * 3 * HEAD_SIZE);
    op = (Op){OP_DELTA, .input = trial_op(trial, op, 3 * HEAD_SIZE)};
    op.delta.decays = op.delta.gains = trial_embed(trial, FORMAT_BF16, 1);
    op.delta.rates = op.delta.bias = trial_weight(trial, FORMAT_F32, 1, 1);
    trial_op(trial, op, HEAD_SIZE);
}

void trial_build(Trial *trial, bool is_short, CacheType type) {
    trial->layers[0] = (CacheLayer){0, 2, 1, WIDE_HEAD_SIZE};
    trial->layers[1] = (CacheLayer){0, 2, 1, HEAD_SIZE, type, type};
    trial_begin(trial, LENGTH, TOKEN_KINDS);
    trial->program.cache_layer_count = 2;
    for (int i = 0; i < LENGTH; i++) trial->tokens[i] = (i * i + i / 3) % TOKEN_KINDS;
    int input = trial_embed(trial, FORMAT_Q6_K, WIDTH);
    Op op = {OP_NORM, .input = input,
             .norm.scale.weight = trial_weight(trial, FORMAT_F32, 1, WIDTH)};
    int normed = trial_op(trial, op, WIDTH);
    for (Format format = 0; format < FORMAT_COUNT; format++) {
        if (trial->lacks_format[format] || (is_short && !format_has_encoder(format))) continue;
        // Rounding to int8 would make more of the last bits in which two norms differ.
        op = (Op){OP_MATMUL, .input = format_is_float(format) ? normed : input,
                  .matmul.matrix.weight = trial_weight(trial, format, OUTPUT_WIDTH, WIDTH)};
        trial_op(trial, op, OUTPUT_WIDTH);
    }
    op.kind = OP_GATED_MATMUL, op.matmul.function = FUNCTION_SILU;
    op.matmul.up.weight = op.matmul.matrix.weight - 1;
    trial_op(trial, op, OUTPUT_WIDTH);

    trial_attention(trial, 0, trial_weight(trial, FORMAT_F32, 1, HEAD_SIZE / 2), 2);
    // A last bit may change a code, so codes are fine and scores small.
    trial_attention(trial, 1, 0, 0.25f);
    trial_experts(trial);
    trial_recurrence(trial);
    trial_grouped_routes(trial);
    trial_channels(trial, input);
    if (!is_short && !trial->lacks_format[FORMAT_IQ2_XS]) trial_embed(trial, FORMAT_IQ2_XS, WIDTH);
    int logits = trial_op(trial, (Op){OP_SELECT_ROWS, .selected = true, .input = input}, WIDTH);
    trial_op(trial, (Op){OP_SAMPLE, .selected = true, .input = logits}, 0);
}

// ---- Weights ----

// -1, 0 or 1, times a power of two that changes with each group of columns.
static float exact_value(uint64_t *random, size_t index) {
    uint64_t group = index / GROUP_WIDTH;
    static const float SIGNS[] = {-1, 1, -1, 1, -1, 1, -1, 1, 0};
    return SIGNS[random_next(random) % COUNT_OF(SIGNS)] / (float)(1 << random_next(&group) % 3);
}

// Much faster than encoding, and it has every level.
static void fill_blocks(Format format, float size, size_t count, uint64_t *random, uint8_t *bytes) {
    const FormatInfo *info = &FORMATS[format];
    for (size_t at = 0; at < count; at += info->block_width, bytes += info->block_bytes) {
        for (size_t i = 0; i < info->block_bytes; i++) bytes[i] = (uint8_t)random_next(random);
        float deviation = size * (float)(0.25 + 0.5 * random_unit(random));
        format_mend_random(format, deviation, info->block_width, bytes);
    }
}

static void fill(Format format, Filling filling, size_t count, uint64_t *random, float *values,
                 void *encoded) {
    if (filling.kind == FILL_QUICKLY && !format_is_float(format)) {
        fill_blocks(format, filling.size, count, random, encoded);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        float value = filling.kind == FILL_CONSTANT    ? 1
                      : filling.kind == FILL_BACKWARDS ? (float)(count - 1 - i)
                      : filling.kind == FILL_EXACTLY   ? exact_value(random, i)
                                                       : (float)(2 * random_unit(random) - 1);
        values[i] = filling.size * (filling.kind == FILL_STEEPLY ? powf(value, 64) : value);
    }
    format_imitate(format, values, count, encoded);
}

typedef struct {
    Device *device;
    int weight, row_count, worker_count;
    const void *rows;
} Upload;

static void upload_job(void *context, int worker) {
    const Upload *upload = context;
    for (int row = worker * DISTINCT_ROWS; row < upload->row_count;
         row += upload->worker_count * DISTINCT_ROWS) {
        upload->device->functions->upload(upload->device, upload->weight, row,
                                          MIN(DISTINCT_ROWS, upload->row_count - row),
                                          upload->rows);
    }
}

static bool trial_upload(const Trial *trial, Device *device, int index, uint64_t *random,
                         Error *error) {
    const Weight *weight = &trial->weights[index];
    size_t count = (size_t)MIN(weight->row_count, DISTINCT_ROWS) * weight->width;
    float *values = malloc(2 * count * sizeof(float)); // and then the same, encoded
    if (!values) return error_memory(error);
    fill(weight->format, trial->fillings[index], count, random, values, values + count);
    Upload upload = {device, index, weight->row_count, 1, values + count};
    if (trial->workers && weight->row_count > DISTINCT_ROWS) {
        upload.worker_count = workers_count(trial->workers);
        workers_run(trial->workers, upload_job, &upload);
    } else {
        upload_job(&upload, 0);
    }
    free(values);
    return true;
}

// ---- Running ----

// The pool has a state's strips, and then a page for each group in turn. The sequence's own come
// first, from its last to its first. A memory has its pages after the spare ones.
static int32_t trial_page(const Trial *trial, int group, int number) {
    return TRIAL_STATE_PAGES + number * trial->program.group_count + group;
}

static int trial_own_page_count(const Trial *trial) {
    return DIVIDE_UP(trial->length, PAGE_TOKENS);
}

static int32_t trial_memory_page(const Trial *trial, int number) {
    return trial_page(trial, 0, trial_own_page_count(trial) + trial->spare_count) + number;
}

static int trial_memory_page_count(const Trial *trial) {
    return DIVIDE_UP(program_memory_size(&trial->program), PAGE_TOKENS);
}

static bool trial_store_memory(const Trial *trial, Device *device, Error *error) {
    int size = program_memory_size(&trial->program);
    for (int position = 0; position < size; position += trial->length) {
        TrialPages pages = {0};
        TrialRows rows = {position, MIN(trial->length, size - position)};
        Run run = trial_plan_run(trial, rows, &pages);
        Batch batch = {&run, 1, rows.row_count, .first_op = trial->program.second_pass_op,
                       .is_new = true};
        if (!device_run(device, &batch, NULL, error)) return false;
    }
    return true;
}

bool trial_load(Trial *trial, Device *device, Error *error) {
    Capacity capacity = {trial->length, trial->output_count, trial->length,
                         trial_memory_page(trial, trial_memory_page_count(trial))};
    if (!device->functions->prepare(device, &trial->program, &capacity, error)) return false;
    uint64_t random = 0;
    for (int i = 1; i < trial->program.weight_count; i++) {
        if (!trial_upload(trial, device, i, &random, error)) return false;
    }
    return device_resume(device, error) && trial_store_memory(trial, device, error);
}

Run trial_plan_run(const Trial *trial, TrialRows rows, TrialPages *pages) {
    static const int32_t STATE[TRIAL_STATE_PAGES] = {2, 1, 0};
    Run run = {.tokens = trial->tokens,
               .token_count = rows.position + rows.row_count,
               .position = rows.position,
               .row_count = rows.row_count,
               .causal = true,
               .state_before = rows.position ? STATE : NULL,
               .state_after = STATE,
               .memory_count = program_memory_size(&trial->program),
               .wants_scores = true};
    int own_count = trial_own_page_count(trial), fork = pages->fork_position / PAGE_TOKENS;
    for (int group = 0; group < trial->program.group_count; group++) {
        for (int i = 0; i < DIVIDE_UP(run.token_count, PAGE_TOKENS); i++) {
            bool is_spare = pages->forks && i >= fork;
            int number = is_spare ? own_count + pages->first_spare + i - fork : own_count - 1 - i;
            pages->tables[group][i] = trial_page(trial, group, number);
        }
        run.pages[group] = pages->tables[group];
    }
    for (int i = 0; i < trial_memory_page_count(trial); i++)
        pages->tables[trial->program.group_count - 1][i] = trial_memory_page(trial, i);
    return run;
}

bool trial_run(Trial *trial, Device *device, TrialRows rows, Sample *sample, Error *error) {
    TrialPages pages = {0};
    Run run = trial_plan_run(trial, rows, &pages);
    run.output_count = 1, run.sampling = (Sampling){0.5f, 100, 0.9f, .logprobs = true};
    return device_run(device, &(Batch){&run, 1, rows.row_count, 1, sample}, NULL, error);
}

bool trial_has_result(const Trial *trial, const Op *op) {
    return op - trial->ops < program_pass_end(&trial->program, 0) && !op->selected &&
           op_is(op, OP_WRITES) && !trial->is_spoiled[op->output];
}
