// Reads the headers of GGUF files, versions 2 and 3, into a loader.
#pragma once

#include "engine/load/loader.h"

enum { GGUF_ARCHITECTURE_SIZE = 64 };

// A file's name, taken apart. A part of a split model is named STEM-00002-of-00003.gguf.
typedef struct {
    Text stem;
    int part, part_count; // from 1; both are 1 for a whole file
} GgufName;

// False unless `path` ends in ".gguf", in any letter case.
bool gguf_parse_name(const char *path, GgufName *name);
// The path of another part of a split model, or NULL.
char *gguf_part_path(Arena *arena, const GgufName *name, int part);
// False for the names of GGUF files that go with a model: vision projectors, importance matrices
// and drafters.
bool gguf_is_model(const char *path);
// Whether the name is that of a vision projector: a whole GGUF file with "mmproj" in it.
bool gguf_is_projector(const char *path);
// Reads only the start of the header. `name` is the standard one, also for a file of Ollama's, or
// empty if that fails. `remote` may be NULL.
void gguf_peek_architecture(const char *path, const RemoteFiles *remote,
                            char name[GGUF_ARCHITECTURE_SIZE]);
// Whether that is a drafter's architecture.
bool gguf_is_drafter(const char *path, const RemoteFiles *remote);
// Reads one file, whether it is whole or a part.
bool gguf_read(Loader *loader, const WeightFile *file, const Json **metadata, Error *error);
// Reads every part of the model that `path` belongs to. `path` must live as long as the loader.
bool gguf_load(Loader *loader, const char *path, Error *error);
