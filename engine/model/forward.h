// What the files that describe the forward pass share: decoder.c and encoder.c have its outlines,
// mixers.c the part of a layer that looks at other positions, and feed_forward.c the part that does
// not.
#pragma once

#include "engine/model/adapters.h"

// What an activation holds. Layers share the one of each use and width.
typedef enum {
    USE_RESIDUAL,
    USE_NORMED,
    USE_BRANCH, // what a post-norm adds to the residual
    USE_QUERIES,
    USE_KEYS,
    USE_VALUES,
    USE_RAW_QUERIES, // these three before their norms
    USE_RAW_KEYS,
    USE_RAW_VALUES,
    USE_MIXED,
    USE_GATE,
    USE_HIDDEN,
    USE_LOGITS, // of experts
    USE_ROUTES,
    USE_PARTIAL, // of a branch
    USE_DECAYS,
    USE_GAINS,
    USE_EXTRA,
    USE_LOWERED, // by adapters
    USE_UP,      // what a gate multiplies, where adapters keep the two apart
} Use;

typedef struct {
    Builder builder;
    Adapters adapters;
    const ModelConfig *config;
    Buffer uses;                            // for each activation
    int frequencies[LAYER_KIND_COUNT];      // weights
    int long_frequencies[LAYER_KIND_COUNT]; // likewise
    int cache_layers[LAYER_KIND_COUNT];     // the latest of each kind
    int recurrent_count;                    // layers so far
    int residual, extra;                    // activations
} Forward;

// The activation for a use.
int forward_activation(Forward *forward, Use use, int width);
int forward_width(const Forward *forward, int activation);

// From now on the rows that give an output stand for the input, which nothing finds again.
int forward_select(Forward *forward, Use use, int input);
// Fills `output` with each token's row of the embedding, which it returns, and its learned
// position.
Parameters forward_embed(Forward *forward, int output);

// Adds `op` as a norm with this scale, and returns its output.
int forward_norm_with(Forward *forward, Parameters scale, Op op);
// The same for the whole input, with the vectors for `role`.
int forward_norm(Forward *forward, Role role, Op op);
// The residual, normed.
int forward_normed(Forward *forward, Role role);
// Adds `op` as a matmul with some rows of the matrix for `role`, and returns its output.
int forward_product_of(Forward *forward, Role role, Rows rows, Op op);
// The same with all of them.
int forward_product(Forward *forward, Role role, Op op);
// The same for function(gate) * up. The first of each pair is the gate's.
int forward_gated_product(Forward *forward, const Role roles[2], const Rows rows[2], Op op);
// Where a layer's branch goes: an op without an input that adds to the residual, or else fills an
// activation for the post-norm.
Op forward_branch(Forward *forward);
// Ends that branch.
void forward_join(Forward *forward, Role post_norm);

// Each takes the residual, and returns what its output matrix takes.
int forward_attention(Forward *forward, int group);
int forward_delta(Forward *forward);

// `end` has the output of the last op, and whether that adds to it.
void forward_dense(Forward *forward, int input, Op end);
// These add to the residual.
void forward_feed(Forward *forward);
void forward_extra(Forward *forward);

void forward_decoder(Forward *forward);
void forward_encoder(Forward *forward);
