// What the files of the builder share.
#pragma once

#include "engine/model/builder/builder.h"

static inline Node *builder_nodes(const Builder *b) {
    return BUFFER_ITEMS(&b->nodes, Node);
}

static inline int builder_node_count(const Builder *b) {
    return (int)BUFFER_COUNT(&b->nodes, Node);
}

static inline Activation *builder_value(const Builder *b, Value x) {
    return &BUFFER_ITEMS(&b->values, Activation)[x];
}

// Appends an item. Returns its index, or 0 after a fault.
#define BUILDER_APPEND(b, buffer, item)                                                            \
    weights_append((b)->weights, buffer, &(item), 1, sizeof(item))

enum { NODE_MOST_READS = OP_MOST_FIELDS + 1 };
// Points at the values that a node reads, some of which may be 0. Returns how many.
int node_reads(Node *node, Value *reads[NODE_MOST_READS]);

int builder_kv_state_count(const Builder *b);

// The passes of builder_finish.
void builder_lay_out_state(Builder *b);  // fills the result's cache layers and groups
void builder_assign_buffers(Builder *b); // fills its ops and activations
void builder_check_rows(Builder *b);     // refuses an op that mixes selected rows with all rows
