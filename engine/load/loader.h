// What the readers of the file formats share: the open files, and the tensors found so far.
//
// A loader is the checkpoint that it becomes, and owns all its memory. One thread builds it.
#pragma once

#include "engine/load/checkpoint.h"

// For those who bring Whisper in a form that is not read.
#define WHISPER_ADVICE                                                                             \
    "use the model's own folder, as in `-hf openai/whisper-small`, or a file of whisper.cpp's"
#define CTRANSLATE2_FILE "model.bin"
#define CTRANSLATE2_REFUSAL                                                                        \
    "is for CTranslate2 (faster-whisper), whose format is not supported: " WHISPER_ADVICE

enum { LOADER_MAX_DIMENSIONS = 8 };

typedef struct {
    const char *path;
    int descriptor; // -1 while the checkpoint rests
    int index;      // in the loader's files
    uint64_t size_bytes, header_bytes;
    uint64_t stamp;            // from before its header was read; it changes whenever the file does
    Buffer extents;            // for gaps.h
    const RemoteFiles *remote; // in place of the descriptor; or NULL
} WeightFile;

typedef struct {
    Checkpoint checkpoint;
    Arena arena;
    Buffer files;   // of WeightFile
    Buffer tensors; // of Tensor
    bool is_deferred;
    uint64_t side_stamp;  // a folder's, from before any of its files was read
    uint64_t description; // a hash of the headers and those files, once it has rested; or 0
    Buffer adapters;      // behind the checkpoint's
    bool is_adapter;
    const RemoteFiles *remote; // or NULL
    const Json *weight_map;    // of a folder's index, while it is opened
    Text stored_architecture;  // of a GGUF file that now goes by another, as long as its metadata
} Loader;

// Release it with checkpoint_close(&loader->checkpoint).
Loader *loader_create(Error *error);
// `path` must live as long as the loader.
bool loader_open_file(Loader *loader, const char *path, WeightFile *file, Error *error);
// Adds a tensor that lacks only its shape. `dimensions` starts with the width.
bool loader_add_tensor(Loader *loader, Tensor tensor, const uint64_t *dimensions, size_t count,
                       Error *error);
// Checks that every tensor lies inside its file and has its own name, and fills the checkpoint. Of
// several tensors with one name, the weight map chooses.
bool loader_finish(Loader *loader, Error *error);
// Fills the checkpoint again, after tensors were renamed or taken out.
bool loader_sort(Loader *loader, Error *error);

bool weight_file_read(const WeightFile *file, uint64_t offset, size_t size, void *bytes,
                      Error *error);
// Fails unless the file has at least `size_bytes`.
bool weight_file_require(const WeightFile *file, uint64_t size_bytes, Error *error);
// Says what a file that is not in the `expected` format seems to be. Returns false.
bool weight_file_refuse(const WeightFile *file, const char *expected, Error *error);

static inline const char *tensor_type(const Tensor *tensor) {
    return tensor->unsupported_type ?: FORMATS[tensor->format].name;
}

static inline bool tensor_is(const Tensor *tensor, const char *type) {
    return strcmp(tensor_type(tensor), type) == 0;
}

static inline FilePlace tensor_place(const Tensor *tensor) {
    return (FilePlace){tensor->file, tensor->offset};
}

// The size of its numbers, if they are no Format but quantized folders are made of them. Else 0.
size_t tensor_item_bytes(const Tensor *tensor);
// Zero for a tensor of an unsupported type, whose size is unknown.
uint64_t tensor_size_bytes(const Tensor *tensor);
