// What a family's file needs. docs/adding-a-family.md says how to write one.
#pragma once

#include <math.h>

#include "engine/model/blocks/blocks.h"
#include "engine/model/config/layers.h"
#include "engine/model/config/rotation.h"
#include "engine/model/config/unread_keys.h"

// What other families take from Llama's.
extern const Convention LLAMA_GGUF;
void llama_decoder(Builder *b);
