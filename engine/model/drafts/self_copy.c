// A model drafts for itself: the same ops once more, over 4-bit copies of its float matrices. They
// use the same activations and the same pages, so the copy needs no KV memory and reads no prompt.
// What it writes past a sequence's end is overwritten when the model checks the draft.
#include "engine/model/drafts/drafts.h"

// A smaller matrix costs little to read and much to round, and so does a router.
enum { LEAST_COPIED_ROWS = 64 };

// `op` is one of the first pass's, which ends in a sample.
static bool has_copies(const Op *op) {
    return op_is(op, OP_IS_MATMUL) && op[1].kind != OP_ROUTE;
}

static bool is_copied(const ModelProgram *program, int weight) {
    const Weight *shape = weight_shape(&program->weights, weight);
    const WeightSource *source = weight_source(&program->weights, weight);
    return shape->kind == WEIGHT_MATRIX && format_is_float(shape->format) && source->tensor &&
           shape->row_count >= LEAST_COPIED_ROWS &&
           shape->width % FORMATS[FORMAT_Q4_0].block_width == 0;
}

static uint64_t copied_bytes(const ModelProgram *program, int weight) {
    return is_copied(program, weight) ? weight_bytes(weight_shape(&program->weights, weight)) : 0;
}

uint64_t self_copy_float_bytes(const ModelProgram *program) {
    uint64_t sum_bytes = 0;
    for (int i = 0; i < program_pass_end(&program->program, 0); i++) {
        const Op *op = &program->program.ops[i];
        if (has_copies(op))
            sum_bytes += copied_bytes(program, op->matmul.matrix.weight) +
                         copied_bytes(program, op->matmul.up.weight);
    }
    return sum_bytes;
}

// Returns the weight that the draft pass takes in its place.
static int add_copy(ModelProgram *program, int weight) {
    WeightList *list = &program->weights;
    if (!is_copied(program, weight)) return weight;
    Weight shape = *weight_shape(list, weight);
    WeightSource source = *weight_source(list, weight);
    source.is_copy = true;
    shape.format = shape.width % FORMATS[FORMAT_Q4_K].block_width ? FORMAT_Q4_0 : FORMAT_Q4_K;
    buffer_append(&list->shapes, &shape, sizeof shape);
    buffer_append(&list->sources, &source, sizeof source);
    return weight_list_count(list) - 1;
}

bool self_copy_add(ModelProgram *program, Error *error) {
    int op_count = program->program.op_count;
    WeightList *list = &program->weights;
    program->draft = (DraftPass){DRAFT_SELF, program->vocabulary_size, program->logits,
                                 weight_list_count(list), program->program.cache_layer_count};
    for (int i = 0; i < op_count; i++) {
        Op op = BUFFER_ITEMS(&program->ops, Op)[i];
        int layer = BUFFER_ITEMS(&program->op_layers, int)[i];
        if (has_copies(&BUFFER_ITEMS(&program->ops, Op)[i])) {
            op.matmul.matrix.weight = add_copy(program, op.matmul.matrix.weight);
            op.matmul.up.weight = add_copy(program, op.matmul.up.weight);
        }
        buffer_append(&program->ops, &op, sizeof op);
        buffer_append(&program->op_layers, &layer, sizeof layer);
    }
    program->program.second_pass_op = op_count;
    model_program_link(program);
    return !(program->ops.failed || program->op_layers.failed || list->shapes.failed ||
             list->sources.failed) ||
           error_memory(error);
}

void self_copy_remove(ModelProgram *program) {
    size_t op_count = (size_t)program->program.second_pass_op;
    size_t weight_count = (size_t)program->draft.first_weight;
    buffer_truncate(&program->ops, op_count * sizeof(Op));
    buffer_truncate(&program->op_layers, op_count * sizeof(int));
    buffer_truncate(&program->weights.shapes, weight_count * sizeof(Weight));
    buffer_truncate(&program->weights.sources, weight_count * sizeof(WeightSource));
    program->draft = (DraftPass){0};
    program->program.second_pass_op = 0;
    model_program_link(program);
}
