// A model's files behind one interface: a GGUF file, whole or in parts, a Hugging Face folder, or a
// file of whisper.cpp's.
//
// Opening reads and checks headers only. Tensor bytes are fetched with checkpoint_read, which
// copies them, so no file is ever mapped or counted against the process. Everything that a
// checkpoint returns lives until checkpoint_close. After opening, any number of threads may read at
// once.
#pragma once

#include "base/common.h"
#include "base/json.h"
#include "kernels/formats/formats.h"

typedef enum {
    CHECKPOINT_GGUF,
    CHECKPOINT_FOLDER,
    CHECKPOINT_WHISPER_CPP, // one file, with a folder's keys and names
} CheckpointKind;

// Where a part of a tensor is stored. An offset of 0 stands for none.
typedef struct {
    int file;
    uint64_t offset;
} FilePlace;

// A quantized folder has a tensor's numbers in one place, and their scales in another.
typedef enum {
    SCALING_NONE,
    SCALING_FP4,      // it is read as GGUF's blocks of MXFP4 or NVFP4
    SCALING_FP8,      // it is read as F32, with its scales applied; but see tensor_fits_fp8
    SCALING_INTEGERS, // it is read as blocks too; see integers.h
} Scaling;

// Each matrix of a tensor has a grid of scales. One scale covers `height` rows by `width` columns,
// or fewer at the edges.
typedef struct {
    Scaling kind;
    Format format; // of the scales, unless they are FP4's bytes
    size_t matrix_rows, height, width;
    FilePlace place;
} TensorScales;

typedef enum {
    PACKING_BYTES,   // signed, row by row
    PACKING_WORDS,   // several columns in a word, row by row
    PACKING_GPTQ_V2, // the same words, column by column
    PACKING_GPTQ,    // likewise, and each zero point is stored less 1
    PACKING_AWQ,     // several rows in a word, column by column
} Packing;

typedef struct {
    Packing packing;
    bool has_byte_zero_points; // and not several in a word
    FilePlace zero_points, groups;
} TensorIntegers;

// NVFP4's second scales: one for each `height` rows.
typedef struct {
    Format format;
    size_t height;
    bool is_inverse;
    FilePlace place;
} TensorFactors;

// What checkpoint_read does to the stored bytes of a tensor of Ollama's.
typedef enum {
    REPAIR_NONE,
    REPAIR_ADD_ONE, // to each number of F32
    REPAIR_NIBBLES, // puts those of MXFP4's blocks in GGUF's order, from a folder's
    REPAIR_PAIRS,   // puts rows i and i + half of each head side by side, as RoPE pairs them
} Repair;

typedef struct {
    Text name;
    // The last dimension in memory order is the row: a vector has one row, and a tensor of three
    // or more dimensions counts all the outer ones as rows.
    size_t row_count, width;
    Format format;
    // The name of the tensor's number type if it is no Format. Only a model that uses it is
    // refused.
    const char *unsupported_type;
    int file;
    uint64_t offset;
    int dimension_count;
    size_t matrix_rows; // the dimension before the last, or 1
    // What checkpoint_read gives may lack a factor for each row.
    bool has_factors;
    // Unless this is 0, its columns are read in another order, of which this is a hash.
    uint64_t order;
    Repair repair;
    int head_size; // for REPAIR_PAIRS; it is even, and divides the rows
    TensorScales scales;
    TensorIntegers integers;
    TensorFactors factors;
} Tensor;

// Whether checkpoint_read gives the weights themselves.
static inline bool tensor_is_plain(const Tensor *tensor) {
    return !tensor->has_factors && !tensor->order;
}

// Whether it has integers of 32 or 64 bits, as a table of token ids does.
static inline bool tensor_is_whole(const Tensor *tensor) {
    return text_is_listed(text_of(tensor->unsupported_type ?: ""), "I32|I64", '|');
}

// A read then takes as many system calls for a few rows as for many.
static inline bool tensor_is_stored_by_columns(const Tensor *tensor) {
    return tensor->integers.packing >= PACKING_GPTQ_V2;
}

// Whether a copy of the tensor whose format is FORMAT_FP8 can be read, with the file's own numbers.
static inline bool tensor_fits_fp8(const Tensor *tensor) {
    return tensor->scales.kind == SCALING_FP8 && tensor->width % FP8_BLOCK_WIDTH == 0 &&
           MIN(tensor->scales.width, tensor->width) % FP8_BLOCK_WIDTH == 0;
}

// Weight files that are not on the disk yet, by the paths that they will have.
typedef struct {
    bool (*find)(void *context, const char *path, uint64_t *size_bytes);
    bool (*read)(void *context, const char *path, uint64_t offset, size_t size, void *bytes,
                 Error *error);
    void *context;
} RemoteFiles;

typedef struct Checkpoint Checkpoint;

struct Checkpoint {
    CheckpointKind kind;
    const char *path; // the file or the folder
    // One object: a GGUF file's keys and values, or a folder's config.json.
    const Json *metadata;
    const Tensor *tensors; // sorted by name, each name once
    size_t tensor_count;
    uint64_t size_bytes; // of the weight files
    // How the bytes are fetched; a checkpoint that is made up in memory brings its own two.
    bool (*read)(const Checkpoint *checkpoint, const Tensor *tensor, size_t first_row,
                 size_t row_count, void *rows, Error *error);
    void (*close)(Checkpoint *checkpoint);
    bool has_files;
    // Its LoRA adapters, whose metadata is that of their GGUF file or adapter_config.json. They
    // rest, reopen and close with it.
    Checkpoint **adapters;
    int adapter_count;
    double adapter_scale; // of an adapter: a further factor on what it adds; 0 means 1
    Checkpoint *drafter;  // a draft model or a head in files of its own, or NULL; likewise
};

// `path` is a GGUF file, any part of a split one, a file of whisper.cpp's, a Hugging Face folder
// or a safetensors file in one.
Checkpoint *checkpoint_open(const char *path, Error *error);
// For a look at a model before it is downloaded, from one thread. `path` is a GGUF file; or in a
// folder the safetensors file, the index, or config.json, which opens with no tensors. The files
// that `remote` does not find are read from the disk. It must outlive the checkpoint.
Checkpoint *checkpoint_open_remote(const char *path, const RemoteFiles *remote, Error *error);
// To a checkpoint from checkpoint_open. `path` is a GGUF file or a PEFT folder.
bool checkpoint_add_adapter(Checkpoint *checkpoint, const char *path, Error *error);
// Likewise. `path` is as checkpoint_open takes it.
bool checkpoint_add_drafter(Checkpoint *checkpoint, const char *path, Error *error);
const Tensor *checkpoint_find(const Checkpoint *checkpoint, const char *name);
// Parses the folder's file `name`, such as "tokenizer.json". A missing one sets `json` to NULL and
// is no failure; other checkpoints have none.
bool checkpoint_side_file(const Checkpoint *checkpoint, const char *name, Arena *arena,
                          const Json **json, Error *error);

// These two are for a checkpoint from checkpoint_open whose model sleeps, and need it to
// themselves. Resting frees the metadata for good and closes the files; the tensors stay where they
// are, and can be read again after checkpoint_reopen. That takes files which were touched or
// written meanwhile, if all but their weights is as it was: the reader has to compare those.
void checkpoint_rest(Checkpoint *checkpoint);
bool checkpoint_reopen(Checkpoint *checkpoint, Error *error);
// Before it first rests, for weights that are first read long after that, and so can be compared
// with nothing. Samples of them then have to stay as they are too, but a folder's other files need
// not.
void checkpoint_defer(Checkpoint *checkpoint);
// ERROR_UNAVAILABLE if one of the model's files was written, replaced or removed since
// checkpoint_open, or since the last checkpoint_reopen.
bool checkpoint_check_unchanged(const Checkpoint *checkpoint, Error *error);

static inline bool checkpoint_read(const Checkpoint *checkpoint, const Tensor *tensor,
                                   size_t first_row, size_t row_count, void *rows, Error *error) {
    return checkpoint->read(checkpoint, tensor, first_row, row_count, rows, error);
}

// What each of those rows has to be multiplied by: 1, unless the tensor has factors.
bool checkpoint_read_factors(const Checkpoint *checkpoint, const Tensor *tensor, size_t first_row,
                             size_t row_count, float *factors, Error *error);
// All of a tensor that `tensor_is_whole`. Numbers past 2^24 are rounded.
bool checkpoint_read_whole(const Checkpoint *checkpoint, const Tensor *tensor, float *values,
                           Error *error);
// Of a tensor with an `order`: which column of the matrix each column that is read is.
bool checkpoint_read_order(const Checkpoint *checkpoint, const Tensor *tensor, float *order,
                           Error *error);

static inline void checkpoint_close(Checkpoint *checkpoint) {
    if (checkpoint) checkpoint->close(checkpoint);
}
