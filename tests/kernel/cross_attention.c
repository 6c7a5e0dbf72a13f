#include "tests/kernel/cross_attention.h"

#include <math.h>

#include "tests/kernel/attention.h"
#include "tests/support/splitting.h"
#include "tests/support/testing.h"

enum {
    TOKEN_KINDS = 127,
    POISON = TOKEN_KINDS,
    CONTEXT = 2 * PAGE_TOKENS, // of the decoder
    MOST_ROWS = 200,
    MOST_MASKS = 12,
    MEMORY_GROUP = 1,
};

// A decoder, and as its second pass an encoder in two stages: one stores, and the other attends.
typedef struct {
    Rig rig;
    CacheLayer layers[2];
    int memory_size;
    Op own, cross, encoded; // the three ops of attention
    int kept_scores;        // two ops add theirs to a row that has other numbers
    int only_scores;        // of an op that does not accumulate
    int attending_op;       // the first of the second stage
    Capacity capacity;
    int32_t *tokens, *memory_pages;
    const int32_t *counting;
} Model;

static int add_input(Rig *rig, int width) {
    float *table = rig_numbers(rig, (size_t)(TOKEN_KINDS + 1) * width, 1);
    for (int i = 0; i < width; i++) table[POISON * width + i] = NAN;
    return rig_input(rig, table, TOKEN_KINDS + 1, width);
}

// Returns the queries.
static int add_store(Model *model, int index) {
    Rig *rig = &model->rig;
    const CacheLayer *layer = &model->layers[index];
    Op store = {OP_STORE_KV, .output = add_input(rig, layer->head_count * layer->head_size),
                .store_kv.layer = index};
    store.store_kv.keys = add_input(rig, layer->kv_head_count * layer->head_size);
    store.store_kv.values = add_input(rig, layer->kv_head_count * layer->head_size);
    rig_op(rig, store);
    return store.output;
}

static Op add_attention(Model *model, int index, int queries) {
    Op op = {OP_ATTENTION, .input = queries,
             .output = rig_activation(&model->rig, model->rig.activations[queries].width),
             .attention = {index, .scale = 4 / sqrtf(model->layers[index].head_size)}};
    rig_op(&model->rig, op);
    return op;
}

// They come straight from a matmul, which only reverses the channels so that it adds no error.
static int add_cross_queries(Rig *rig, int width) {
    float *matrix = rig_numbers(rig, (size_t)width * width, 0);
    for (int i = 0; i < width; i++) matrix[i * width + width - 1 - i] = 1;
    Op op = {OP_MATMUL, .input = add_input(rig, width), .output = rig_activation(rig, width)};
    op.matmul.matrix.weight =
        rig_weight(rig, (Weight){WEIGHT_MATRIX, FORMAT_F32, width, width}, matrix);
    rig_op(rig, op);
    return op.output;
}

static void add_scores(Model *model) {
    Rig *rig = &model->rig;
    int size = model->memory_size;
    model->kept_scores = add_input(rig, 3 * size + 2);
    model->only_scores = rig_activation(rig, size);
    Op op = {OP_SCORES, .accumulate = true, model->cross.input, model->kept_scores,
             .scores = {1, 0x5, model->cross.attention.scale, size + 1}};
    rig_op(rig, op);
    op.scores.heads = 0x2, op.scores.offset = 0;
    rig_op(rig, op);
    op.accumulate = false, op.output = model->only_scores;
    rig_op(rig, op);
}

static void model_open(Model *model, CacheLayer layer, int memory_size) {
    *model = (Model){.layers = {{0, 2, 1, 16}, layer}, .memory_size = memory_size};
    Rig *rig = &model->rig;
    rig_start(rig, (uint64_t)memory_size);
    Program *program = &rig->program;
    program->cache_layers = model->layers, program->cache_layer_count = 2;
    program->groups[program->group_count++].memory_size = memory_size;
    int width = layer.head_count * layer.head_size;
    model->own = add_attention(model, 0, add_store(model, 0));
    model->cross = add_attention(model, 1, add_cross_queries(rig, width));
    add_scores(model);
    program->second_pass_op = program->op_count;
    add_store(model, 1);
    model->attending_op = program->op_count;
    model->encoded = add_attention(model, 1, add_input(rig, width));

    // The decoder's pages come first, and then the memory's, from its last to its first.
    int memory_page_count = DIVIDE_UP(memory_size, PAGE_TOKENS);
    int page_count = MOST_MASKS * CONTEXT / PAGE_TOKENS + memory_page_count;
    model->capacity = (Capacity){MOST_ROWS, 1, CONTEXT, page_count};
    rig_open(rig, model->capacity);
    model->counting = rig_counting(rig, page_count);
    model->memory_pages = ARENA_NEW(&rig->arena, int32_t, memory_page_count);
    for (int i = 0; i < memory_page_count; i++) model->memory_pages[i] = page_count - 1 - i;
    model->tokens = ARENA_NEW(&rig->arena, int32_t, memory_size);
    for (int i = 0; i < memory_size; i++)
        model->tokens[i] = (int32_t)(random_next(&rig->random) % TOKEN_KINDS);
}

// ---- The encoder ----

static Run encoder_run(const Model *model, int position, int row_count) {
    return (Run){model->tokens,
                 model->memory_size,
                 position,
                 row_count,
                 .pages[MEMORY_GROUP] = model->memory_pages,
                 .memory_count = model->memory_size};
}

static void run_stage(Model *model, int device, Run run, int first_op, int end_op) {
    Batch batch = {&run, 1, run.row_count, .first_op = first_op, end_op, .is_new = true};
    assert_true(device_run(model->rig.devices[device], &batch, NULL, &(Error){0}));
}

static void store(Model *model, int device, const int32_t *tokens, int start, int end) {
    for (; start < end; start += MOST_ROWS) {
        Run run = encoder_run(model, start, MIN(MOST_ROWS, end - start));
        run.tokens = tokens;
        run_stage(model, device, run, model->rig.program.second_pass_op, model->attending_op);
    }
}

static void fill_memory_with_nans(Model *model) {
    Rig *rig = &model->rig;
    int32_t *poison = ARENA_NEW(&rig->arena, int32_t, model->memory_size);
    for (int i = 0; i < model->memory_size; i++) poison[i] = POISON;
    for (int device = 1; device < rig->device_count; device++) {
        if (rig->devices[device]->card) {
            fill_pages_with_nans(rig, rig->devices[device], &model->capacity);
        } else {
            store(model, device, poison, 0, model->memory_size);
        }
    }
}

// A card of two processors takes all of these rows unsplit, some by sections, and one by spans.
void cross_attention_of_an_encoder_is_exact_however_it_is_split(void **state) {
    (void)state;
    enum { SIZE = 1500, ROWS = 100, FIRST = SIZE - ROWS };
    static const struct {
        int first_row, row_count;
    } parts[] = {[UNSPLIT] = {0, ROWS}, [BY_SECTIONS] = {23, 20}, [BY_SPANS] = {ROWS - 1, 1}};
    Model model;
    model_open(&model, (CacheLayer){MEMORY_GROUP, 3, 3, 64}, SIZE);
    Rig *rig = &model.rig;
    int output = model.encoded.output, end_op = rig->program.op_count;
    for (int device = 0; device < rig->device_count; device++) {
        store(&model, device, model.tokens, 0, SIZE);
        run_stage(&model, device, encoder_run(&model, FIRST, ROWS), model.attending_op, end_op);
    }
    compare_attention(rig, model.layers[1], &model.encoded, SIZE, ROWS);
    for (int device = 1; device < rig->device_count; device++) {
        const float *whole = rig_read(rig, device, output, ROWS);
        for (Splitting way = UNSPLIT; way <= BY_SPANS; way++) {
            Run run = encoder_run(&model, FIRST + parts[way].first_row, parts[way].row_count);
            if (way != UNSPLIT) run_stage(&model, device, run, model.attending_op, end_op);
            rig_expect_bits(rig, device, output, 0, run.row_count,
                            whole + parts[way].first_row * rig->activations[output].width);
            expect_splitting(rig->devices[device], way);
        }
    }
    rig_end(rig);
}

// ---- The decoder ----

// Each has tokens and pages of its own. The first has more rows than the positions that it sees.
static Run decoder_run(const Model *model, int index, int memory_count) {
    static const int row_counts[] = {19, 1, 2, 1, 5};
    return (Run){model->tokens + index,
                 CONTEXT,
                 0,
                 row_counts[index % COUNT_OF(row_counts)],
                 .causal = true,
                 .pages = {model->counting + index * CONTEXT / PAGE_TOKENS, model->memory_pages},
                 .memory_count = memory_count,
                 .wants_scores = index % 3 != 1 || memory_count == model->memory_size};
}

// The bound of an output has twice that of a score in it, and so serves for scores too.
static void compare_scores(Model *model, int activation, int row_count) {
    Op op = model->cross;
    op.output = activation;
    compare_attention(&model->rig, model->layers[1], &op, 1, row_count);
}

static void compare_decoder(Model *model, const Run *run) {
    Rig *rig = &model->rig;
    compare_attention(rig, model->layers[0], &model->own, CONTEXT, run->row_count);
    compare_attention(rig, model->layers[1], &model->cross, run->memory_count, run->row_count);
    compare_scores(model, model->kept_scores, run->row_count);
    if (run->memory_count == model->memory_size)
        compare_scores(model, model->only_scores, run->row_count);
}

// The memory grows from one mask to the next, so that a run alone has NaNs beyond its mask. In the
// crowd it has other keys and values there. The last mask is the whole memory.
static void check_masks(CacheLayer layer, const int *masks, int count) {
    Model model;
    model_open(&model, layer, masks[count - 1]);
    Rig *rig = &model.rig;
    fill_memory_with_nans(&model);
    const int results[] = {model.own.output, model.cross.output, model.kept_scores};
    const float *alone[RIG_MOST_DEVICES][MOST_MASKS][COUNT_OF(results)];
    Run runs[MOST_MASKS];
    for (int i = 0; i < count; i++) {
        runs[i] = decoder_run(&model, i, masks[i]);
        for (int device = 0; device < rig->device_count; device++) {
            store(&model, device, model.tokens, i ? masks[i - 1] : 0, masks[i]);
            rig_run(rig, device, &runs[i], 1, NULL);
            for (size_t k = 0; k < COUNT_OF(results); k++)
                alone[device][i][k] = rig_read(rig, device, results[k], runs[i].row_count);
        }
        compare_decoder(&model, &runs[i]);
    }
    for (int device = 0; device < rig->device_count; device++) {
        rig_run(rig, device, runs, count, NULL);
        for (int i = 0, row = 0; i < count; row += runs[i++].row_count) {
            for (size_t k = 0; k < COUNT_OF(results); k++)
                rig_expect_bits(rig, device, results[k], row, runs[i].row_count,
                                alone[device][i][k]);
        }
    }
    rig_end(rig);
}

void cross_attention_keeps_to_its_mask_alone_and_in_a_crowd(void **state) {
    (void)state;
    // At the edges of pages, spans and sections.
    static const int of_whisper[] = {1, 15, 16, 17, 64, 65, 256, 257, 1024, 1025, 1281, 1500};
    static const int few[] = {2, 33, 63, 131};
    check_masks((CacheLayer){MEMORY_GROUP, 3, 3, 64}, of_whisper, COUNT_OF(of_whisper));
    check_masks((CacheLayer){MEMORY_GROUP, 4, 2, 22}, few, COUNT_OF(few));
}
