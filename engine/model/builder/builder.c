#include "engine/model/builder/internal.h"

static Value new_value(Builder *b, int width) {
    Activation value = {width, b->has_selected};
    return BUILDER_APPEND(b, &b->values, value);
}

void builder_start(Builder *b) {
    weights_start(b->weights, &b->result->weights);
    b->result->last_free_layer = b->config->layer_count;
    new_value(b, 0); // the one that stands for none
}

void builder_start_second_pass(Builder *b) {
    b->result->program.second_pass_op = builder_node_count(b);
    b->has_selected = false;
    b->layer_index = 0;
}

void builder_start_draft(Builder *b) {
    ModelProgram *result = b->result;
    result->draft.first_weight = weight_list_count(&result->weights);
    result->draft.first_cache_layer = builder_kv_state_count(b);
    builder_start_second_pass(b);
    b->draft_node = result->program.second_pass_op;
    b->decoder = *result;
}

// The blocks have written what they know of the draft pass over what they knew of the model.
static void builder_end_draft(Builder *b) {
    ModelProgram *result = b->result;
    const ModelProgram *decoder = &b->decoder;
    result->draft.vocabulary_size = result->vocabulary_size, result->draft.logits = result->logits;
    result->vocabulary_size = decoder->vocabulary_size, result->logits = decoder->logits;
    result->readout = decoder->readout;
    result->last_free_layer = decoder->last_free_layer;
    result->program.short_context = decoder->program.short_context;
    for (int i = b->draft_node; i < builder_node_count(b); i++)
        builder_nodes(b)[i].layer = b->config->layer_count;
}

bool builder_finish(Builder *b) {
    if (b->draft_node) builder_end_draft(b);
    if (builder_ok(b)) builder_lay_out_state(b);
    if (builder_ok(b)) builder_assign_buffers(b);
    if (builder_ok(b)) builder_check_rows(b);
    b->weights->layer = NO_LAYER;
    buffer_free(&b->nodes);
    buffer_free(&b->values);
    buffer_free(&b->kv_states);
    model_program_link(b->result);
    return builder_ok(b);
}

void model_program_link(ModelProgram *result) {
    Program *program = &result->program;
    program->ops = BUFFER_ITEMS(&result->ops, Op);
    program->op_count = (int)BUFFER_COUNT(&result->ops, Op);
    program->weights = BUFFER_ITEMS(&result->weights.shapes, Weight);
    program->weight_count = weight_list_count(&result->weights);
    program->activations = BUFFER_ITEMS(&result->activations, Activation);
    program->activation_count = (int)BUFFER_COUNT(&result->activations, Activation);
    program->cache_layers = BUFFER_ITEMS(&result->cache_layers, CacheLayer);
    program->cache_layer_count = (int)BUFFER_COUNT(&result->cache_layers, CacheLayer);
}

void model_program_free(ModelProgram *program) {
    weight_list_free(&program->weights);
    buffer_free(&program->ops);
    buffer_free(&program->activations);
    buffer_free(&program->cache_layers);
    buffer_free(&program->op_layers);
}

bool next_layer(Builder *b) {
    if (b->layer) b->layer_index++;
    bool goes_on = builder_ok(b) && b->layer_index < b->config->layer_count;
    b->layer = goes_on ? &b->config->layers[b->layer_index] : NULL;
    b->weights->layer = goes_on ? b->config->first_layer + b->layer_index : NO_LAYER;
    if (b->tap && builder_ok(b) && !b->features) b->tap(b, b->layer_index, current_residual(b));
    return goes_on;
}

int width_of(const Builder *b, Value x) {
    return builder_ok(b) ? builder_value(b, x)->width : 1;
}

int node_reads(Node *node, Value *reads[NODE_MOST_READS]) {
    int count = op_fields(&node->op, FIELD_ACTIVATION, reads);
    reads[count] = &node->overwritten;
    return count + 1;
}

static Value add_node(Builder *b, Op op, int width, Value overwritten) {
    op.selected = b->has_selected;
    op.output = width ? new_value(b, width) : 0;
    Node node = {op, overwritten, b->layer_index};
    BUILDER_APPEND(b, &b->nodes, node);
    return builder_ok(b) ? op.output : 0;
}

Value emit(Builder *b, Op op, int width) {
    return add_node(b, op, width, 0);
}

Value emit_over(Builder *b, Op op, Value x) {
    return add_node(b, op, width_of(b, x), x);
}
