// A model's companions are the files that go with it: its projector (mmproj), and heads that draft
// for it. This chooses those of a GGUF model from the files around it, by their names alone, so
// that the hub's list and a folder on the disk give the same answer. Any thread may call it.
#pragma once

#include "base/buffer.h"

typedef enum {
    COMPANION_PROJECTOR,
    COMPANION_MTP, // or Gemma 4's assistant
    COMPANION_EAGLE3,
    COMPANION_KIND_COUNT,
} CompanionKind;

// NULL for those that a model lacks.
typedef struct {
    const char *paths[COMPANION_KIND_COUNT];
} Companions;

// How much it says about a companion that it lies near a model. Its name can always say whose it
// is, as mmproj-NAME-f16.gguf and mtp-NAME.gguf do beside NAME-Q4_K_M.gguf.
typedef enum {
    COMPANION_LOOSE,      // nothing
    COMPANION_FOLDER,     // it is the model's, if all models there are quants of that one
    COMPANION_REPOSITORY, // it is the model's, unless it is named for another there
} CompanionPlace;

// The GGUF files of a folder or a repository, as paths of type `const char *`.
typedef struct {
    Buffer models, companions;
} GgufFiles;

// Whether the name is that of a companion in GGUF.
bool companion_is_gguf(const char *path);
// From `files->companions`, in the folder of `model` or above it.
Companions companions_choose(const char *model, const GgufFiles *files, CompanionPlace place);
void gguf_files_free(GgufFiles *files);

// Whether the name is one that a safetensors folder gives to a file with only its MTP layers.
bool companion_is_mtp_safetensors(const char *name);
