// Refuses the keys of a model's files that would change its arithmetic, but that nothing reads.
//
// A key passes if it is known, if its name is about nothing that the forward pass does, or if its
// value says that the feature is off.
#pragma once

#include "engine/model/config.h"
#include "engine/model/reader.h"

// For a GGUF file's keys under its architecture's name, or the text part of config.json.
void refuse_unread_keys(const Reader *reader, const ModelConfig *config);
// For the keys beside the text part. Most are about pictures or sound, so few are looked at.
void refuse_unread_outer_keys(const Reader *outer, const Reader *text_part);
// For an object that is all about arithmetic, such as rope_parameters. `known` lists its keys,
// parted by '|'.
void refuse_other_keys(const Reader *reader, const char *known);
