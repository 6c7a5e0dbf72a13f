// Collects a program's weights, activations and ops, and finds each weight in the checkpoint.
//
// After a fault the builder keeps the first error and goes on with weight 0, so that the code that
// describes a model needs no checks.
#pragma once

#include "engine/model/model.h"

typedef struct {
    Model *model;
    const Checkpoint *checkpoint;
    bool quantizes;
    Format quantize;
    int layer;     // stands for '#' in tensors' names
    bool selected; // what is added from now on works on the batch's outputs
    Error *error;
} Builder;

static inline bool builder_ok(const Builder *builder) {
    return builder->error->kind == ERROR_NONE;
}

typedef struct {
    int weight, bias; // the bias is 0 if the checkpoint has none
} Parameters;

bool builder_start(Builder *builder, Model *model, const Checkpoint *checkpoint,
                   const char *quantize, Error *error);
// Points the model's program at all that was added.
bool builder_finish(Builder *builder);

// Adds a weight whose source is known.
int builder_add_weight(Builder *builder, Weight weight, WeightSource source);
// The tensor for `role` in the current layer of some checkpoint, under a name with these two around
// it. NULL if there is none.
const Tensor *builder_look_up_in(const Builder *builder, const Checkpoint *checkpoint,
                                 const Names *names, Role role, const char *start,
                                 const char *ending);

// The checkpoint's tensor for `role`, or NULL.
const Tensor *builder_tensor(const Builder *builder, Role role);

static inline bool builder_has(const Builder *builder, Role role) {
    return builder_tensor(builder, role) != NULL;
}

// How many rows it has.
int builder_row_count(Builder *builder, Role role);
Parameters builder_matrix(Builder *builder, Role role, Rows rows, int width);
// The same rows of each of the model's experts.
Parameters builder_experts(Builder *builder, Role role, Rows rows, int width);
// The scale is multiplied by `factor`.
Parameters builder_norm(Builder *builder, Role role, int width, double factor);
int builder_vector(Builder *builder, Role role, int width, Conversion conversion);
// From a tensor with a row of taps for each channel.
int builder_taps(Builder *builder, Role role, int width);
int builder_ones(Builder *builder, int width);
// 0 if that rotation lacks the table.
int builder_frequencies(Builder *builder, LayerKind kind, bool is_long);
int builder_activation(Builder *builder, int width);
int builder_cache_layer(Builder *builder, CacheLayer layer);
void builder_op(Builder *builder, Op op);
