// A learned drafter is a second pass of its model's program: see `second_pass_op` in program.h.
// These find out which kind a model has, and add that pass. For the thread that builds the model.
#pragma once

#include "engine/model/builder/builder.h"
#include "engine/model/drafts/kind.h"
#include "engine/model/model.h"

// The first of these that `options` allows: what the checkpoint's `drafter` is, the model's own MTP
// layer, and a copy of itself. Reads the drafter's settings into the model's `draft_config`.
bool drafter_find(Model *model, const DraftOptions *options, DraftKind *kind, Error *error);

// ---- Heads (mtp.c, assistant.c and eagle3.c) ----

// Each fills `head` from the files that have it, and checks it against the model.
bool mtp_read(ModelConfig *head, const Checkpoint *checkpoint, const ModelConfig *model,
              Error *error);
bool assistant_read(ModelConfig *head, const Checkpoint *checkpoint, const ModelConfig *model,
                    Error *error);
bool eagle3_read(ModelConfig *head, const Checkpoint *checkpoint, const ModelConfig *model,
                 Error *error);

// ---- A draft model (draft_model.c) ----

bool draft_model_read(Model *model, Error *error);
// After the decoder has been described.
void draft_model_describe(Builder *b, const ModelConfig *config);

// ---- A copy (self_copy.c) ----

// The bytes of the float matrices that a copy would shrink.
uint64_t self_copy_float_bytes(const ModelProgram *program);
// To a finished program that has no drafter.
bool self_copy_add(ModelProgram *program, Error *error);
void self_copy_remove(ModelProgram *program);
