// Chooses the projector (mmproj) of a GGUF model from the files around it, by their names alone, so
// that the same rules serve a folder and the hub's list. Any thread may call these.
#pragma once

#include "base/buffer.h"

// How much it says about a projector that it lies near a model. Its name can always say whose it
// is, as mmproj-NAME-f16.gguf does beside NAME-Q4_K_M.gguf.
typedef enum {
    PROJECTOR_LOOSE,      // nothing
    PROJECTOR_FOLDER,     // it is the model's, if all models there are quants of that one
    PROJECTOR_REPOSITORY, // it is the model's, unless it is named for another there
} ProjectorPlace;

// Lists of borrowed paths, each a `const char *`.
typedef struct {
    Buffer models, projectors;
} ProjectorFiles;

// One of `files->projectors`, in the folder of `model` or above it; or NULL.
const char *projector_choose(const char *model, const ProjectorFiles *files, ProjectorPlace place);
void projector_files_free(ProjectorFiles *files);
