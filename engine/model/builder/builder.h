// Builds one program of a model from a description that reads like its paper:
//
//     x = add(b, x, attention(b, rms_norm(b, x, "attn_norm")));
//
// Each call adds ops and returns a value. The builder fuses ops as they come, and at the end
// assigns buffers by liveness. Ops run in the order of the calls, and C does not fix the order of a
// call's arguments, so let at most one of those add ops.
//
// After a fault the builder keeps the first error and returns value 0, so that a description needs
// no checks.
#pragma once

#include "engine/model/builder/model_program.h"
#include "engine/model/config/readout.h"
#include "engine/model/weights/adapters.h"

// A row of floats for each token. One op writes it, and it never changes. 0 stands for none.
typedef int Value;

// An op whose activations are still values.
typedef struct {
    Op op;
    Value overwritten; // the value that its output starts from, in the same buffer
    int layer;
} Node;

typedef struct Builder {
    ProgramKind kind;
    const ModelConfig *config;
    const Readout *readout;
    Weights *weights;
    Adapters *adapters;
    ModelProgram *result; // its `logits` and `readout` are values until builder_finish

    const struct Tower *tower; // if that is what it builds

    const LayerConfig *layer; // the one being described, or NULL
    int layer_index;
    Affine tied_output; // the embedding, if it is the output matrix too
    Affine embedding;
    OrderedMatrix output_matrix;

    Buffer nodes;
    Buffer values;    // an Activation for each
    Buffer kv_states; // see state.c
    bool has_selected;
    int draft_node;       // the first of the draft pass, or 0
    ModelProgram decoder; // the result as it was then; only its plain numbers count

    // For a draft head: see drafts/head.h.
    struct Head *head;
    // If set, it is given the residual before each layer and after the last, and sets the
    // features. Otherwise they are what goes into the output matrix.
    void (*tap)(struct Builder *b, int layer, Value residual);
    Value features; // of all rows; only the draft pass reads them
    Value next_features;
} Builder;

// The caller has filled the builder's first six members.
void builder_start(Builder *b);
// What is described from here on is the program's second pass. Its layers count from 0.
void builder_start_second_pass(Builder *b);
// What is described from here on, up to `predict`, is the draft pass. Its layers count from 0, and
// all of its ops belong with the model's output matrix.
void builder_start_draft(Builder *b);
// Fills the result, and frees all else.
bool builder_finish(Builder *b);

static inline bool builder_ok(const Builder *b) {
    return weights_ok(b->weights);
}

// Keeps this error unless there is an earlier one.
#define BUILDER_FAIL(b, ...) (void)(builder_ok(b) && error_set((b)->weights->error, __VA_ARGS__))

// Goes on to the next layer: `while (next_layer(b)) x = ...`. False after the last one.
bool next_layer(Builder *b);
int width_of(const Builder *b, Value x);

// Adds an op whose inputs are values, and returns its output. `width` is 0 if it has none.
Value emit(Builder *b, Op op, int width);
// For an op that works in place: it uses `x` up.
Value emit_over(Builder *b, Op op, Value x);

// ---- These fuse (fusion.c) ----
//
// Each works in place and uses its arguments up, except for `factors`. A description that reads
// such a value again is refused.

// x + y. The op that made y does the sum, so it must be one that can accumulate, and come after x.
Value add(Builder *b, Value x, Value y);
// function(x). `limit` is the function's, or 0.
Value activate(Builder *b, Value x, Function function, float limit);
// function(x) * y, as in a gated linear unit.
Value gated(Builder *b, Value x, Function function, Value y);
// x * factors, from their channel `offset` on. Factors of one channel multiply all of x.
Value multiply(Builder *b, Value x, Value factors, int offset);
// x * factor, which is not 0.
Value scale(Builder *b, Value x, double factor);

// The rows of x that give an output, pooled as the readout says. From here on only those are
// computed, so other values have to be selected before they are read. If it can, the builder
// selects earlier: right after the last op that looks at other rows.
Value select_rows(Builder *b, Value x);

// ---- What a draft head takes from its model (features.c) ----
//
// The features are a hidden state for each row. They have a buffer to themselves, so that they last
// from one batch to the next.

// The residual as the ops so far have left it: the embedding, after all that was done to it in
// place.
Value current_residual(const Builder *b);
// The channels of x, and then those of y. If y is 0, a copy of x.
Value join(Builder *b, Value x, Value y);
// The draft pass starts with this.
Value recall_features(Builder *b);
// Copies the selected rows of x over the features, for the next step of a draft.
void pass_on_features(Builder *b, Value x);

// ---- What a layer keeps between steps (state.c) ----
//
// Pages, snapshots and their tiers follow from these. Each returns the `layer` that ops name.

typedef struct {
    int head_count, kv_head_count, head_size;
    int window;      // how many positions are kept; 0 for all
    int latent_size; // as in CacheLayer
    int reach;       // as in CacheGroup; layers with one window have the same
    int memory_size; // likewise; such layers are declared after all others
} KvState;

int declare_kv_state(Builder *b, KvState state);
// For a layer that attends to the keys and values that an earlier one declared.
int share_kv_state(Builder *b, KvState state, int earlier_layer);
// For a layer of the draft pass that attends to those which a layer of the model declared.
int borrow_kv_state(const Builder *b, int model_layer);
// All recurrent layers of a program have one shape.
int declare_recurrent_state(Builder *b, Recurrence shape);
