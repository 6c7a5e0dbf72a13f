// What a user types for a model that is downloaded, taken apart:
//
//   OWNER/REPO[@REVISION][:QUANT or FILE]           the Hugging Face hub
//   hf.co/OWNER/REPO[:QUANT]                        the same, as Ollama spells it
//   https://huggingface.co/OWNER/REPO/tree/REVISION the same, pasted; also /blob/ and /resolve/
//   [HOST/][NAMESPACE/]MODEL[:TAG]                  Ollama's registry
//   https://ollama.com/library/MODEL[:TAG]          the same, pasted
//
// A/B[:C] fits both, and so may a name with an unknown host. Every part is checked to be safe in a
// path. A reference owns its strings. Any thread may call these.
#pragma once

#include "base/error.h"
#include "base/text.h"

enum { MODEL_REFERENCE_BYTES = 1024 };

// Parts that are absent are empty.
typedef struct {
    bool fits_hub, fits_ollama; // where it may be downloaded from; at least one is set
    // With its port. Empty for the usual hosts of the hub and of Ollama.
    char host[256];

    char repository[200]; // OWNER/REPO
    char revision[256];   // a branch, a tag or a commit; empty for main
    char selector[512];   // a quant or a file
    // The three together, as OWNER/REPO[@REVISION][:SELECTOR].
    char hub_name[MODEL_REFERENCE_BYTES];

    // As `ollama list` would print it, such as "qwen3:latest". hf.co/OWNER/REPO has one too, since
    // Ollama's store may hold it.
    char ollama_name[512];
} ModelReference;

// Fails with ERROR_INVALID.
bool model_reference_parse(Text text, ModelReference *reference, Error *error);
