// What a Whisper folder's generation_config.json says, worked out for a model that comes without
// one. A pure function, for any thread.
#pragma once

#include "base/json.h"

typedef struct {
    const char *path;
    uint32_t vocab_size, encoder_layer_count, decoder_layer_count;
    const Json *tokens; // an array with the bytes of each token of text
} WhisperModel;

// Appends members of a JSON object, with commas only between them.
void whisper_defaults_print(const WhisperModel *model, Buffer *out);
