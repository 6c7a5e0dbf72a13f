// Gives each value a buffer, one of the program's activations. A buffer is free again once the last
// op that reads its value has run, and then goes to the next value of the same width.
#include "engine/model/builder/internal.h"

typedef struct {
    int last_reader; // a node
    int buffer;      // 0 before it is written
} Life;

typedef struct {
    Builder *builder;
    Life *lives;    // for each value
    Value *holders; // for each buffer: the value that it holds, or 0 if an op spoiled that
} Liveness;

static void find_last_readers(const Liveness *liveness) {
    const Builder *b = liveness->builder;
    int count = builder_node_count(b);
    for (int index = 0; index < count; index++) {
        Value *reads[NODE_MOST_READS];
        for (int i = node_reads(&builder_nodes(b)[index], reads); i--;)
            liveness->lives[*reads[i]].last_reader = index;
    }
    liveness->lives[b->result->logits].last_reader = count;
    liveness->lives[b->result->readout].last_reader = count;
    liveness->lives[b->result->draft.logits].last_reader = count;
    liveness->lives[0].last_reader = -1;
}

// The buffer that holds `x` now.
static int buffer_of(const Liveness *liveness, Value x) {
    int buffer = liveness->lives[x].buffer;
    if (x && (!buffer || liveness->holders[buffer] != x))
        BUILDER_FAIL(liveness->builder, ERROR_UNSUPPORTED,
                     "the model's description reads a value that was used up, or is not there yet");
    return buffer;
}

// No op writes to a buffer that it reads, so one is free only after its last reader. Selected rows
// fit in a buffer for all rows.
static int free_buffer(const Liveness *liveness, int node, Activation value) {
    Buffer *buffers = &liveness->builder->result->activations;
    int features = liveness->lives[liveness->builder->features].buffer;
    for (int i = 1; i < (int)BUFFER_COUNT(buffers, Activation); i++) {
        Activation buffer = BUFFER_ITEMS(buffers, Activation)[i];
        if (i != features && buffer.width == value.width && (value.selected || !buffer.selected) &&
            liveness->lives[liveness->holders[i]].last_reader < node)
            return i;
    }
    return BUILDER_APPEND(liveness->builder, buffers, value);
}

static int output_buffer(const Liveness *liveness, int node, Value output) {
    Builder *b = liveness->builder;
    Activation value = *builder_value(b, output);
    if (output == b->features) return BUILDER_APPEND(b, &b->result->activations, value);
    if (output == b->next_features) return liveness->lives[b->features].buffer;
    return free_buffer(liveness, node, value);
}

static void assign_node(const Liveness *liveness, int index) {
    Builder *b = liveness->builder;
    Node node = builder_nodes(b)[index];
    Value output = node.op.output;
    int buffer = buffer_of(liveness, node.overwritten), *fields[OP_MOST_FIELDS];
    if (output && !buffer) buffer = output_buffer(liveness, index, output);
    liveness->holders[buffer] = output;
    node.op.output = liveness->lives[output].buffer = buffer;
    for (int i = op_fields(&node.op, FIELD_ACTIVATION, fields); i--;)
        *fields[i] = buffer_of(liveness, *fields[i]);
    for (int i = op_fields(&node.op, FIELD_SPOILED, fields); i--;)
        liveness->holders[*fields[i]] = 0;
    BUILDER_APPEND(b, &b->result->ops, node.op);
    BUILDER_APPEND(b, &b->result->op_layers, node.layer);
}

void builder_assign_buffers(Builder *b) {
    Arena arena = {0};
    size_t value_count = BUFFER_COUNT(&b->values, Activation);
    Liveness liveness = {b, ARENA_NEW(&arena, Life, value_count),
                         ARENA_NEW(&arena, Value, value_count)};
    if (liveness.lives && liveness.holders) {
        BUILDER_APPEND(b, &b->result->activations, (Activation){0}); // the one that stands for none
        find_last_readers(&liveness);
        for (int i = 0; builder_ok(b) && i < builder_node_count(b); i++) assign_node(&liveness, i);
        b->result->logits = buffer_of(&liveness, b->result->logits);
        b->result->readout = buffer_of(&liveness, b->result->readout);
        b->result->draft.logits = buffer_of(&liveness, b->result->draft.logits);
    } else {
        error_memory(b->weights->error);
    }
    arena_free(&arena);
}
