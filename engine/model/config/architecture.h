// An architecture: how a kind of model is stored, how its settings are read, and what it computes.
// Each file in families/ lists one or a few.
#pragma once

#include "engine/load/checkpoint.h"
#include "engine/model/config/reader.h"

// The programs that a model may have. Requests go to the first that it has.
typedef enum {
    PROGRAM_DECODER, // each token sees those before it, and pages keep their keys and values
    PROGRAM_ENCODER, // each token sees the whole text, and nothing is kept
    PROGRAM_TOWER,   // beside a decoder: see towers/tower.h
    PROGRAM_KIND_COUNT,
} ProgramKind;

struct Builder;
struct ModelConfig;

typedef struct {
    const char *name;       // GGUF's general.architecture, or config.json's model_type
    const char *other_name; // a second model_type
    // The model_types of models that also take images, and have this as their text part unless they
    // name another.
    const char *text_part_of;
    // If another architecture has the same name: whether the model is of this one.
    bool (*claims)(const Checkpoint *checkpoint);
    const Convention *gguf, *folder;
    // Of other folders that GGUF also stores under this name. Their adapters fit it too.
    const Convention *other_folder;
    // Fills in the settings that config_read leaves to it.
    void (*read)(const Reader *reader, struct ModelConfig *config);
    // Each adds the ops of one program. One of them may be NULL.
    void (*decoder)(struct Builder *builder);
    void (*encoder)(struct Builder *builder);
    // If its models may have an MTP layer: one layer of the decoder, from and to a Value.
    int (*layer)(struct Builder *builder, int x);
    // If folders keep that layer apart from the others: its names.
    const Convention *mtp_folder;
} Architecture;

static inline bool architecture_is_encoder(const Architecture *architecture) {
    return !architecture->decoder;
}
