// The parts that families are made of. Each adds ops to the builder, with the sizes of the layer
// that is being described, and returns its result. Tensors are named as in config/convention.h.
#pragma once

#include <math.h>

#include "engine/model/builder/builder.h"
#include "engine/model/builder/stashes.h"

static inline bool has_tensor(const Builder *b, const char *name) {
    return weights_tensor(b->weights, name) != NULL;
}

// ---- Products and norms (linear.c) ----

// matrix · x + bias, with `count` outputs, and with what LoRA adapters add.
Value linear(Builder *b, Value x, const char *name, int count);
Value linear_with(Builder *b, Value x, const char *name, Rows rows, Precision precision);
// The op for a product, to be emitted, for a matrix that adapters may not change.
Op product_op(Builder *b, Value x, OrderedMatrix matrix);

Value rms_norm(Builder *b, Value x, const char *name);
Value layer_norm(Builder *b, Value x, const char *name);
// An RMS norm of each part of x that is as wide as `scale`.
Value rms_norm_with(Builder *b, Value x, Affine scale, float epsilon);
// The same for heads of `size`.
Value norm_heads(Builder *b, Value x, const char *name, int size);

// ---- Before the first layer and after the last (ends.c) ----

// Each token's row of the embedding, plus its learned position if the model has those.
Value embed_tokens(Builder *b);
// If the model has a tower: before the first layer, puts the features in a picture's rows. At the
// end of a layer, adds the part of them that belongs there, if any does.
Value take_pictures(Builder *b, Value x);

// What is done to the logits. Zeroes do nothing.
typedef struct {
    double factor;
    float cap; // cap * tanh(factor * logit / cap)
} Logits;

// Ends a decoder: x is its readout, and the output matrix turns it into the logits to sample from.
void predict(Builder *b, Value x, Logits logits);

// ---- After the pooling (heads.c) ----

// Ends an encoder: pools x, and gives that to a reranker's `score`, or to project_pooled.
void read_out(Builder *b, Value x, Value (*score)(Builder *b, Value pooled));
// The dense modules of sentence-transformers, if the model has any.
Value project_pooled(Builder *b, Value x);
// A classifier with one label.
Value classify(Builder *b, Value x);
// A decoder's score, or its embedding. `logits` says what is done to the output matrix's.
Value decoder_readout(Builder *b, Value pooled, Logits logits);

// ---- Attention (attention.c) ----

typedef struct {
    Value queries, keys, values; // the last two are 0 if the layer attends to an earlier one's
} Qkv;

static inline int query_width(const Builder *b) {
    return b->layer->head_count * b->layer->head_size;
}

static inline int kv_width(const Builder *b) {
    return b->layer->kv_head_count * b->layer->head_size;
}

static inline float score_scale(const Builder *b) {
    return b->layer->score_scale ?: (float)(1 / sqrt(b->layer->head_size));
}

Qkv project_qkv(Builder *b, Value x);
// The same from one matrix that holds all three.
Qkv project_fused_qkv(Builder *b, Value x);
// Whichever of those two the checkpoint has.
Qkv project_stored_qkv(Builder *b, Value x);
// The first norms each head, and the second all of them together.
Qkv norm_queries_and_keys(Builder *b, Qkv qkv);
Qkv norm_whole_queries_and_keys(Builder *b, Qkv qkv);

typedef struct {
    Value queries; // rotated
    int layer;     // as ops name it
} Stored;

// Declares the layer's keys and values, rotates and stores.
Stored store_keys_and_values(Builder *b, Qkv qkv);
// Rotates the queries of a layer of the draft pass that attends to the model's layer `kv_layer`.
Stored borrow_keys_and_values(Builder *b, Value queries);
// `op` has the weights and further inputs that the family gives it.
Value attend_to_stored(Builder *b, Stored stored, AttentionOp op);

static inline Value attend(Builder *b, Qkv qkv, AttentionOp op) {
    return attend_to_stored(b, store_keys_and_values(b, qkv), op);
}

// Attention without sinks, and its output matrix.
Value attention_of(Builder *b, Qkv qkv);

static inline Value attention(Builder *b, Value x) {
    return attention_of(b, project_qkv(b, x));
}

// ---- The stages of an encoder of pictures or sound (stages.c) ----

// A stage starts with some of the first, and ends with some of the second.
Value stage_receive(Builder *b, Stash stash, int width);
void stage_send(Builder *b, Stash stash, Value x);
// Ends the stage, so that all rows' keys are stored before any row attends. It renews the state x.
Value attend_in_next_stage(Builder *b, Value *x, Stored stored);

// ---- Latent attention, with its output matrix (latent.c) ----

Value latent_attention(Builder *b, Value x);

// ---- The gated delta rule, in place of attention (delta.c) ----

Value gated_delta(Builder *b, Value x);

// ---- Mamba-2, in place of attention (mamba.c) ----

// `epsilon` is that of the norm inside it.
Value mamba(Builder *b, Value x, float epsilon);

// ---- Feed-forward networks (feed_forward.c) ----

// down(function(up(x)))
Value plain_mlp(Builder *b, Value x);
// down(function(gate(x)) * up(x))
Value gated_mlp(Builder *b, Value x);

// Whether this layer has them. A mixture's other layers are dense.
bool has_experts(Builder *b);
// Chooses each row's experts. `scales` is a weight with a factor for each one's share, or 0
// for the mixture's `share_factor`. Sigmoid scores take the layer's bias, if it has one.
Value route(Builder *b, Value x, int scales);
// A gated MLP by each chosen expert, summed by their shares.
Value experts(Builder *b, Value x, Value routes);
// The layer's experts or, if it has none, its gated MLP.
Value feed_forward(Builder *b, Value x);
// The same plus the layer's shared expert, which every token takes, if it has one.
Value feed_forward_with_shared(Builder *b, Value x);
// Experts that are plain MLPs. The first takes an x of any width, and gives as much back.
Value plain_experts(Builder *b, Value x, Value routes);
Value plain_shared_expert(Builder *b, Value x);
