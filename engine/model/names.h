// What GGUF files, and each family's folders, call their keys and tensors.
#pragma once

#include "engine/model/architecture.h"

// GGUF has one set of names. Its keys go without the architecture's name before them.
extern const Names GGUF_NAMES;

extern const Names LLAMA_NAMES, MISTRAL_NAMES, QWEN2_NAMES, QWEN3_NAMES, MIXTURE_NAMES,
    QWEN3_MOE_NAMES, GPT_OSS_NAMES, QWEN3_5_NAMES, PHI3_NAMES, GEMMA3_NAMES, GEMMA4_NAMES,
    GEMMA4_UNIFIED_NAMES, GPT2_NAMES, BERT_NAMES, ROBERTA_NAMES;
