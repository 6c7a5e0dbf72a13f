// The hidden states that a draft head takes from its model. liveness.c gives them their buffer.
#include "engine/model/builder/internal.h"

Value current_residual(const Builder *b) {
    const Node *nodes = builder_nodes(b);
    Value x = nodes->op.output;
    for (int i = 1; i < builder_node_count(b); i++) {
        if (nodes[i].overwritten == x) x = nodes[i].op.output;
    }
    return x;
}

Value join(Builder *b, Value x, Value y) {
    return emit(b, (Op){OP_JOIN, .input = x, .join.second = y},
                width_of(b, x) + (y ? width_of(b, y) : 0));
}

Value recall_features(Builder *b) {
    return emit(b, (Op){OP_RECALL, .input = b->features}, width_of(b, b->features));
}

void pass_on_features(Builder *b, Value x) {
    b->next_features = join(b, x, 0);
}
