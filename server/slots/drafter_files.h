// Checks a drafter that has files of its own, for the thread that opens its model.
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

// Whether it is of a kind that only llama-server runs: DFlash or DSpark.
bool drafter_is_lacking(const Checkpoint *drafter);
// Whether it is one of the shards of the model's own folder.
bool drafter_is_part_of(const Checkpoint *drafter, const Checkpoint *model);
// Refuses a draft model whose ids stand for other tokens than the model's.
bool drafter_check_tokens(const Checkpoint *drafter, const Tokenizer *tokenizer, Error *error);
