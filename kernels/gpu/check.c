// The self-check: a small program with every op and format, on a card and on the reference. It is
// there to catch a wrong compiler, driver or card, whose errors are gross; tests/kernel has the
// fine tolerances.
#include <math.h>
#include <stdlib.h>

#include "kernels/gpu/state.h"
#include "kernels/reference/reference.h"

#define TOLERANCE 0.02f // of values near 1

enum {
    MOST = 80, // ops, weights or activations
    TOKEN_KINDS = 7,
    WIDTH = 2 * LEVEL_SLAB_WIDTH,
    OUTPUT_WIDTH = TILE_ROWS + 1,
    HEAD_SIZE = 32,
    LENGTH = 131, // three spans, and the widest matmul
    EXPERT_COUNT = 3,
    KV_PAGE_COUNT = DIVIDE_UP(LENGTH, PAGE_TOKENS),
    PAGE_COUNT = KV_PAGE_COUNT + 3, // and a state's strips
    COMPARED_EVERY = 13,            // rows; the last is one of them
};

typedef struct {
    int position, row_count;
} Cut;

// What is computed again, one for each of the other matmul kernels. The second takes the recurrent
// state on from the first, and the last has its spans apart.
static const Cut CUTS[] = {{0, 20}, {20, 9}, {LENGTH - 1, 1}};

typedef struct {
    Program program;
    Op ops[MOST];
    Weight weights[MOST];
    Activation activations[MOST];
    bool is_spoiled[MOST]; // an activation whose contents are left open
    int32_t tokens[LENGTH], pages[PAGE_COUNT];
    float values[OUTPUT_WIDTH * WIDTH], encoded[OUTPUT_WIDTH * WIDTH];
    float last_rows[COUNT_OF(CUTS)][MOST][WIDTH];
    Device *devices[2]; // the reference, and the card
} Check;

static int check_weight(Check *check, Format format, int row_count, int width) {
    check->weights[check->program.weight_count] =
        (Weight){row_count > 1 ? WEIGHT_MATRIX : WEIGHT_VECTOR, format, row_count, width};
    return check->program.weight_count++;
}

// Returns its output.
static int check_op(Check *check, Op op, int width) {
    op.output = check->program.activation_count;
    if (width)
        check->activations[check->program.activation_count++] = (Activation){width, op.selected};
    check->ops[check->program.op_count++] = op;
    return op.output;
}

static int check_embed(Check *check, Format format, int width) {
    return check_op(
        check, (Op){OP_EMBED, .weight = check_weight(check, format, TOKEN_KINDS, width)}, width);
}

static void check_attention(Check *check, int layer, int frequencies, float scale) {
    Op op = {OP_STORE_KV, .layer = layer, .weight = frequencies};
    op.input = check_embed(check, FORMAT_Q8_0, 2 * HEAD_SIZE);
    op.keys = check_embed(check, FORMAT_Q5_0, HEAD_SIZE);
    op.values = check_embed(check, FORMAT_BF16, HEAD_SIZE);
    check->is_spoiled[op.keys] = check->is_spoiled[op.values] = true;
    check_op(check, op, 0);
    check_op(check,
             (Op){OP_ATTENTION, .layer = layer, .input = op.input, .scale = scale,
                  .weight = layer ? check_weight(check, FORMAT_F32, 1, 2) : 0},
             2 * HEAD_SIZE);
}

static void check_experts(Check *check) {
    enum { ROWS = EXPERT_COUNT * TILE_ROWS };
    Op op = {OP_ROUTE, .input = check_embed(check, FORMAT_BF16, EXPERT_COUNT)};
    op = (Op){OP_EXPERT_UP, .routes = check_op(check, op, 2 * 2), .function = FUNCTION_CLAMPED_GATE,
              .scale = 1};
    op.input = check_embed(check, FORMAT_Q8_0, GROUP_WIDTH);
    op.weight = op.second_weight = check_weight(check, FORMAT_Q8_0, ROWS, GROUP_WIDTH);
    op = (Op){OP_EXPERT_DOWN, .routes = op.routes, .input = check_op(check, op, 2 * TILE_ROWS),
              .weight = check_weight(check, FORMAT_F16, ROWS, TILE_ROWS)};
    int output = check_op(check, op, TILE_ROWS);
    check->ops[check->program.op_count++] =
        (Op){OP_MULTIPLY, .input = op.input, .output = output, .offset = 1};
}

static void check_recurrence(Check *check) {
    check->program.recurrence = (Recurrence){1, 1, 1, HEAD_SIZE};
    Op op = {OP_CONVOLVE, .input = check_embed(check, FORMAT_BF16, 3 * HEAD_SIZE)};
    op.weight = check_weight(check, FORMAT_F32, 1, TAP_COUNT * 3 * HEAD_SIZE);
    op = (Op){OP_DELTA, .input = check_op(check, op, 3 * HEAD_SIZE)};
    op.decays = op.gains = check_embed(check, FORMAT_BF16, 1);
    op.weight = op.bias = check_weight(check, FORMAT_F32, 1, 1);
    check_op(check, op, HEAD_SIZE);
}

static void check_build(Check *check, bool is_software) {
    static const CacheLayer layers[] = {{0, 2, 1, HEAD_SIZE},
                                        {0, 2, 1, HEAD_SIZE, CACHE_Q8, CACHE_Q8}};
    check->program =
        (Program){check->ops,      check->weights,    check->activations,
                  layers,          .weight_count = 1, .cache_layer_count = COUNT_OF(layers),
                  .group_count = 1};
    int input = check_embed(check, FORMAT_Q6_K, WIDTH);
    Op op = {OP_NORM, .input = input, .weight = check_weight(check, FORMAT_F32, 1, WIDTH)};
    int normed = check_op(check, op, WIDTH);
    for (Format format = 0; format < FORMAT_COUNT; format++) {
        // A software driver takes seconds to compile each.
        if (is_software && !format_has_encoder(format)) continue;
        // Rounding to int8 would make more of the last bits in which two norms differ.
        op = (Op){OP_MATMUL, .input = format_is_float(format) ? normed : input,
                  .weight = check_weight(check, format, OUTPUT_WIDTH, WIDTH)};
        check_op(check, op, OUTPUT_WIDTH);
    }
    op.kind = OP_GATED_MATMUL, op.function = FUNCTION_SILU, op.second_weight = op.weight - 1;
    check_op(check, op, OUTPUT_WIDTH);

    check_attention(check, 0, check_weight(check, FORMAT_F32, 1, HEAD_SIZE / 2), 2);
    // A last bit may change a code, so codes are fine and scores small.
    check_attention(check, 1, 0, 0.25f);
    check_experts(check);
    check_recurrence(check);
    int logits = check_op(check, (Op){OP_SELECT_ROWS, .selected = true, .input = input}, WIDTH);
    check_op(check, (Op){OP_SAMPLE, .selected = true, .input = logits}, 0);
}

static bool check_load(Check *check, Device *device, Error *error) {
    const Program *program = &check->program;
    Capacity capacity = {LENGTH, 1, LENGTH, PAGE_COUNT};
    if (!device->functions->prepare(device, program, &capacity, error)) return false;
    uint64_t random = 0;
    for (int i = 1; i < program->weight_count; i++) {
        const Weight *weight = &program->weights[i];
        size_t count = (size_t)weight->row_count * weight->width;
        double magnitude = weight->row_count == OUTPUT_WIDTH ? 0.125 : 1;
        for (size_t k = 0; k < count; k++)
            check->values[k] = (float)((2 * random_unit(&random) - 1) * magnitude);
        if (count == 1) check->values[0] = -0.125f; // a rate of decay
        format_imitate(weight->format, check->values, count, check->encoded);
        device->functions->upload(device, i, 0, weight->row_count, check->encoded);
    }
    return device_resume(device, error);
}

static bool check_run(Check *check, Device *device, Cut cut, Sample *sample, Error *error) {
    const int32_t *state = check->pages + KV_PAGE_COUNT;
    Run run = {.tokens = check->tokens,
               .token_count = cut.position + cut.row_count,
               .position = cut.position,
               .row_count = cut.row_count,
               .output_count = 1,
               .causal = true,
               .pages = {check->pages},
               .state_before = cut.position ? state : NULL,
               .state_after = state,
               .sampling = {0.5f, 100, 0.9f, .logprobs = true}};
    return device_run(device, &(Batch){&run, 1, cut.row_count, 1, sample}, NULL, error);
}

static bool op_is_compared(const Check *check, const Op *op) {
    return !op->selected && op_writes(op, op->output) && !check->is_spoiled[op->output];
}

static bool check_fail(const Check *check, const Op *op, const char *what, Error *error) {
    const char *format =
        op->weight ? FORMATS[check->weights[op->weight].format].name : "no weights";
    return error_set(error, ERROR_DEVICE,
                     "%s fails its self-check: %s (%s) %s; PAGODA_GPU_WITHOUT may get around it",
                     check->devices[1]->name, OP_NAMES[op->kind], format, what);
}

static bool check_against_reference(Check *check, Error *error) {
    Sample samples[2];
    if (!check_run(check, check->devices[0], (Cut){0, LENGTH}, &samples[0], error) ||
        !check_run(check, check->devices[1], (Cut){0, LENGTH}, &samples[1], error))
        return false;
    const Op *op = check->ops;
    for (; op->kind != OP_SAMPLE; op++) {
        float values[WIDTH];
        for (size_t i = 0; op_is_compared(check, op) && i < COUNT_OF(CUTS); i++) {
            check->devices[1]->functions->read(check->devices[1], op->output,
                                               CUTS[i].position + CUTS[i].row_count - 1,
                                               check->last_rows[i][op->output]);
        }
        for (int row = 0; op_is_compared(check, op) && row < LENGTH; row += COMPARED_EVERY) {
            check->devices[0]->functions->read(check->devices[0], op->output, row, check->values);
            check->devices[1]->functions->read(check->devices[1], op->output, row, values);
            for (int i = 0; i < check->activations[op->output].width; i++) {
                if (!(fabsf(values[i] - check->values[i]) <= TOLERANCE))
                    return check_fail(check, op, "differs from the reference", error);
            }
        }
    }
    return (samples[0].token == samples[1].token &&
            fabsf(samples[0].logprob - samples[1].logprob) <= TOLERANCE) ||
           check_fail(check, op, "differs from the reference", error);
}

static bool check_exactness(Check *check, size_t index, Error *error) {
    Device *device = check->devices[1];
    Cut cut = CUTS[index];
    bool has_state = !index || cut.position == CUTS[index - 1].position + CUTS[index - 1].row_count;
    if (!check_run(check, device, cut, &(Sample){0}, error)) return false;
    for (const Op *op = check->ops; op->kind != OP_SAMPLE; op++) {
        bool is_recurrent = op->kind == OP_CONVOLVE || op->kind == OP_DELTA;
        if (!op_is_compared(check, op) || (is_recurrent && !has_state)) continue;
        device->functions->read(device, op->output, cut.row_count - 1, check->values);
        if (memcmp(check->values, check->last_rows[index][op->output],
                   check->activations[op->output].width * sizeof(float)) != 0)
            return check_fail(check, op, "depends on the size of the batch", error);
    }
    return true;
}

bool gpu_check_card(Card *card, Error *error) {
    Check *check = calloc(1, sizeof *check);
    if (!check) return error_memory(error);
    check_build(check, card->facts.is_software);
    for (int i = 0; i < LENGTH; i++) check->tokens[i] = (i * i + i / 3) % TOKEN_KINDS;
    for (int i = 0; i < PAGE_COUNT; i++) check->pages[i] = PAGE_COUNT - 1 - i;
    check->devices[0] = reference_open(error);
    check->devices[1] = check->devices[0] ? (Device *)gpu_create(card, error) : NULL;
    bool ok = check->devices[1] && check_load(check, check->devices[0], error) &&
              check_load(check, check->devices[1], error) && check_against_reference(check, error);
    for (size_t i = 0; ok && i < COUNT_OF(CUTS); i++) ok = check_exactness(check, i, error);
    device_close(check->devices[0]);
    device_close(check->devices[1]);
    free(check);
    return ok;
}
