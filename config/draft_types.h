// The value of --spec-type: a set of llama-server's types of speculation, with a bit for each. Any
// thread may call these.
#pragma once

#include "base/error.h"
#include "engine/drafts/options.h"

// The bits below these are those of DraftOptions' `kinds`.
enum {
    DRAFT_TYPES_NONE = 1 << DRAFT_KIND_COUNT,
    DRAFT_TYPES_NGRAMS = DRAFT_TYPES_NONE << 1,
    DRAFT_TYPES_LACKING = DRAFT_TYPES_NONE << 2, // one that only llama-server has
};

// "draft-mtp,ngram-simple"
bool draft_types_read(const char *text, unsigned *types, Error *error);
// `types` is 0 if none were given.
DraftOptions draft_types_options(unsigned types);
