// Ollama's converter has names, keys and layouts of its own, and keeps a model's tower in the
// model's file. This turns the header of such a file into the one that llama.cpp's converter would
// have written, so that no family has to know. The tower gets a projector's keys and names.
//
// The loader owns the memory, and the thread that builds it calls these.
#pragma once

#include "engine/load/header_edit.h"

// For a loader that has read its headers, and is not finished. Other files stay as they are.
bool ollama_translate(Loader *loader, Error *error);
// The standard name of an architecture that only Ollama has. Any other stays as it is.
Text ollama_standard_architecture(Text name);

// ---- The tables ----

// `from` becomes `to`, in the names of the tensors that start with `start`.
typedef struct {
    const char *start, *from, *to;
} TensorRename;

// `from` becomes `to`, at the start of keys.
typedef struct {
    const char *from, *to;
} KeyRename;

#define TENSOR_RENAMES(...) ((const TensorRename[]){__VA_ARGS__, {0}})
#define KEY_RENAMES(...) ((const KeyRename[]){__VA_ARGS__, {0}})

// One way in which files differ from the standard. A '|' separates the items of a list.
typedef struct {
    const char *architectures;
    // The end of a tensor's name, which only such files have; NULL if all are such.
    const char *sign;
    // What is done to them, in this order. Each may be NULL.
    const char *standard_architecture;
    const KeyRename *keys;
    const TensorRename *tensors;
    const char *pre_tokenizer, *projector_type;
    void (*mend)(HeaderEdit *edit);
} OllamaVariant;

// Each ends with an empty row. All rows that fit a file are applied, one after another.
extern const OllamaVariant OLLAMA_MODELS[], OLLAMA_TOWERS[];
