// Tells draft heads from models, by their files' headers alone. Pure functions.
#pragma once

#include "engine/drafts/options.h"
#include "engine/load/checkpoint.h"

// What the files are as a drafter: a head, which needs no tokenizer, or else DRAFT_MODEL. Files
// with a whole model are that, even if they have an MTP layer too.
DraftKind drafter_kind(const Checkpoint *checkpoint);
// For the `model_type` of a folder's config.json.
bool model_type_is_assistant(Text model_type);
// Fails if the files are a head.
bool refuse_head_as_model(const Checkpoint *checkpoint, Error *error);
// The number that the files give to their first MTP layer, or -1 if they have none.
int mtp_layer_number(const Checkpoint *checkpoint);
