// Refuses the keys of a model's files that would change its arithmetic, but that nothing reads.
//
// A key passes if it was read, if the convention ignores it, if its name is about nothing that the
// forward pass does, or if its value says that the feature is off.
#pragma once

#include "engine/model/config/config.h"

// For a GGUF file's keys under its architecture's name, or the text part of config.json.
void refuse_unread_keys(const Reader *reader, const ModelConfig *config);
// For the keys beside the text part. Most are about pictures or sound, so few are looked at.
void refuse_unread_outer_keys(const Reader *outer, const Reader *text_part);
// For an object that is all about arithmetic, such as rope_parameters. `known` lists its keys,
// parted by '|'.
void refuse_other_keys(const Reader *reader, const char *known);
// Checks a folder's layer_types against a list of the same form.
void refuse_other_layer_types(const Reader *reader, const char *known);
// Checks the keys of each layer in a folder's per_layer_config against one.
void refuse_other_layer_keys(const Reader *reader, const char *known);
