#include "engine/model/blocks/blocks.h"

Value stage_receive(Builder *b, Stash stash, int width) {
    return emit(b, (Op){OP_RECEIVE, .hand_over.stash = (int)stash}, width);
}

void stage_send(Builder *b, Stash stash, Value x) {
    emit(b, (Op){OP_SEND, .input = x, .hand_over.stash = (int)stash}, 0);
}

// It keeps its buffer, so a device that has all rows at once can pass both hand-overs by.
static Value receive_again(Builder *b, Stash stash, Value x) {
    return emit_over(b, (Op){OP_RECEIVE, .hand_over.stash = (int)stash}, x);
}

Value attend_in_next_stage(Builder *b, Value *x, Stored stored) {
    stage_send(b, STASH_STATE, *x);
    stage_send(b, STASH_QUERIES, stored.queries);
    *x = receive_again(b, STASH_STATE, *x);
    stored.queries = receive_again(b, STASH_QUERIES, stored.queries);
    return attend_to_stored(b, stored, (AttentionOp){0});
}
