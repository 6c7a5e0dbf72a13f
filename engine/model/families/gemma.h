// What the other Gemmas take from Gemma 3, and what its assistant takes from Gemma 4.
#pragma once

#include "engine/model/families/family.h"

enum { GEMMA_PERIOD = 6, GEMMA_ROPE_BASE = 1000000 };

extern const Convention GEMMA_FOLDER, GEMMA3_FOLDER;

// GGUF does not state that the 27B models scale by another size, so their layer count tells.
void read_gemma_score_scale(const Reader *reader, ModelConfig *config, int layers_of_27b);

void read_gemma3(const Reader *reader, ModelConfig *config);
// From the tokens to the last norm.
Value gemma3_layers(Builder *b);

extern const Convention GEMMA4_FOLDER, GEMMA4_GGUF;

// All settings, but for which layers share keys and values.
void read_gemma4_layers(const Reader *reader, ModelConfig *config);
// The last step of a layer.
Value scale_gemma4_layer(Builder *b, Value x);
