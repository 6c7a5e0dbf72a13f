// What the draft heads share. A head guesses tokens from its model's hidden states, the *features*.
//
// Each has an Architecture, whose `decoder` describes the draft pass. Meanwhile the builder has the
// head's settings and tensors, and no adapters. For the thread that builds the model.
#pragma once

#include "engine/model/drafts/drafts.h"
#include "engine/model/families/family.h"

typedef struct Head {
    const ModelConfig *config, *model;
    Weights weights, *model_weights;
    Adapters *model_adapters;
    Value taps; // the residuals that EAGLE-3 has taken so far
} Head;

// Before the model is described. `head` has to last until the builder has finished.
void head_start(Head *head, Builder *b, const ModelConfig *config);
// After that.
void head_describe(Builder *b);
// Puts the head's name before the error. Returns false.
bool head_blame(DraftKind kind, const Checkpoint *checkpoint, const ModelConfig *model,
                Error *error);

// ---- For the heads ----

// Between these two, the model's pass takes ops with the head's tensors.
void head_enter(Builder *b);
void head_leave(Builder *b);
// The `tap` of an EAGLE-3 head.
void eagle3_tap(Builder *b, int layer, Value residual);

// These fail unless the head was made for a model of that width, or with so many tokens.
bool head_check_width(int width, const ModelConfig *model, Error *error);
void head_check_vocabulary(Builder *b, int token_count);

// These two take the model's matrix, unless the head has the tensor `name` and that differs from
// it. `name` may be NULL.
Value head_embed(Builder *b, const char *name);
Value head_logits(Builder *b, Value x, const char *name);
// Ends the draft pass.
void head_sample(Builder *b, Value logits);
