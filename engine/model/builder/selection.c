// Most rows of a prompt give no output. Once the last layer has stored its keys and values, nothing
// else needs them, so the rest of the program runs on the selected rows alone.
#include "engine/model/builder/internal.h"

// It looks at other positions, or at a row's token.
static bool needs_all_rows(const Op *op) {
    return op_is(op, OP_LOOKS_UP) || op->kind == OP_PICTURE || op->kind == OP_RECALL ||
           op_has(op, FIELD_STATE);
}

// One past the last node that cannot be moved behind a selection.
static int end_of_all_rows(const Builder *b) {
    int end = builder_node_count(b);
    for (; end; end--) {
        const Op *op = &builder_nodes(b)[end - 1].op;
        if (op->selected || needs_all_rows(op) || (b->features && op->output == b->features)) break;
    }
    return end;
}

// `copies` has each value's selected rows, or 0 until they are first needed.
static Value selected(Builder *b, Value x, Value *copies) {
    if (!x || builder_value(b, x)->selected) return x;
    Op op = {OP_SELECT_ROWS, .input = x, .select_rows = {b->readout->pooling}};
    return copies[x] = copies[x] ?: emit(b, op, width_of(b, x));
}

// Takes the nodes from `first` on away, adds a selection of each value that they read from earlier
// ones, and puts them back. The selections stand together, so that only selected ops follow them.
static Value select_before(Builder *b, int first, Value x, Arena *arena) {
    int count = builder_node_count(b) - first, layer = b->layer_index;
    Node *moved = ARENA_NEW(arena, Node, count + 1);
    Value *copies = ARENA_NEW(arena, Value, BUFFER_COUNT(&b->values, Activation));
    if (!moved || !copies) {
        error_memory(b->weights->error);
        return 0;
    }
    memcpy(moved, builder_nodes(b) + first, count * sizeof *moved);
    buffer_truncate(&b->nodes, first * sizeof *moved);
    b->has_selected = true;
    if (count) b->layer_index = moved->layer;
    for (Node *node = moved; node < moved + count; node++) {
        Value *reads[NODE_MOST_READS];
        for (int i = node_reads(node, reads); i--;) *reads[i] = selected(b, *reads[i], copies);
        node->op.selected = true;
        builder_value(b, node->op.output)->selected = true;
    }
    x = selected(b, x, copies);
    b->layer_index = layer;
    weights_append(b->weights, &b->nodes, moved, count, sizeof *moved);
    return x;
}

Value select_rows(Builder *b, Value x) {
    if (!builder_ok(b)) return 0;
    bool takes_mean = b->readout->pooling == POOLING_MEAN;
    Arena arena = {0};
    x = select_before(b, takes_mean ? builder_node_count(b) : end_of_all_rows(b), x, &arena);
    arena_free(&arena);
    return x;
}

static bool has_its_rows(const Builder *b, Node *node) {
    bool reads_selected = node->op.selected && node->op.kind != OP_SELECT_ROWS;
    Value *reads[NODE_MOST_READS];
    for (int i = node_reads(node, reads); i--;) {
        if (*reads[i] && builder_value(b, *reads[i])->selected != reads_selected) return false;
    }
    return !node->op.selected || !needs_all_rows(&node->op);
}

void builder_check_rows(Builder *b) {
    for (int i = 0; i < builder_node_count(b); i++) {
        if (!has_its_rows(b, &builder_nodes(b)[i]))
            BUILDER_FAIL(b, ERROR_UNSUPPORTED,
                         "the model's description needs all rows after it has selected some");
    }
}
