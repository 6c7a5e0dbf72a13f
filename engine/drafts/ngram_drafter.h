// Prompt lookup for speculative decoding: it finds where a sequence's last few tokens occurred
// before, and guesses that the same tokens follow again.
//
// A new guess is only compared with the tokens that are generated, which costs no row. Once it has
// been right it becomes a draft, and the longer it has been right, the longer the draft. One thread
// at a time.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    int32_t *places; // by the hash of a few tokens: the position after their latest occurrence
    uint32_t place_mask;
    int seen_count;
    int source;     // the position whose token is expected next; 0 for none
    int streak;     // how many tokens have come as expected
    int miss_count; // recent drafts of which nothing was kept; the streak has to be longer than
                    // this
} NgramDrafter;

// For up to `capacity` tokens. Free the drafter even if this fails.
bool ngram_drafter_create(NgramDrafter *drafter, int capacity, Error *error);
void ngram_drafter_free(NgramDrafter *drafter);

// Its table is not written until it follows a sequence.
static inline size_t ngram_drafter_bytes(const NgramDrafter *drafter) {
    return drafter->seen_count ? (drafter->place_mask + 1) * sizeof *drafter->places : 0;
}

// Catches up with a sequence that has only grown, and returns how many tokens it would draft.
int ngram_drafter_follow(NgramDrafter *drafter, const int32_t *tokens, int token_count);
// Writes that many, or fewer, after the tokens that it has followed.
void ngram_drafter_write(const NgramDrafter *drafter, int32_t *tokens, int count);
// Says whether any of the last draft was kept.
void ngram_drafter_judge(NgramDrafter *drafter, bool has_hit);
