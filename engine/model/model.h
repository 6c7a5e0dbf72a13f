// A model: its settings, and the programs that its family describes.
//
// A model owns its programs, and never changes or moves once built. Its checkpoint has to stay open
// until the weights are uploaded.
#pragma once

#include "engine/model/builder/model_program.h"
#include "engine/model/config/readout.h"
#include "engine/model/towers/tower.h"

typedef struct {
    ModelConfig config;
    Readout readout;
    ModelProgram programs[PROGRAM_KIND_COUNT]; // those that it lacks are empty
    ModelProgram *main;                        // the one that requests go to
    Tower *tower;                              // NULL if it reads only text
    ModelConfig *draft_config;                 // of a draft model or a head, or NULL
} Model;

// Zero, or NULL, picks the default.
typedef struct {
    const char *quantize;             // the format that float matrices are given
    int context_size;                 // as config_read takes it
    const char *pooling;              // as readout_read takes it
    Stretch stretch;                  // of RoPE, in place of the files'
    bool avoids_fp8;                  // what would be FP8 becomes Q8_0
    const Architecture *architecture; // in place of the one that the files name
    const Checkpoint *tower;          // the files that have it
    int most_picture_tokens;
    const DraftOptions *drafts; // NULL for no learned drafter
} ModelOptions;

// Free the model even if this fails.
bool model_build(Model *model, const Checkpoint *checkpoint, const ModelOptions *options,
                 Error *error);
void model_free(Model *model);
bool model_has_fp8(const Model *model);

static inline bool model_hears(const Model *model) {
    return model->config.speech.mel_count > 0;
}
