// The kinds of learned drafter, and what a user may ask of speculation. Plain values, for any
// thread.
#pragma once

#include <stdbool.h>

typedef enum {
    DRAFT_NONE,
    DRAFT_MODEL,     // a smaller model with the same tokens
    DRAFT_MTP,       // a model's own layer for multi-token prediction
    DRAFT_ASSISTANT, // Gemma 4's, which attends to the model's keys and values
    DRAFT_EAGLE3,
    DRAFT_SELF, // a 4-bit copy of a float model, which shares its pages
    DRAFT_KIND_COUNT,
} DraftKind;

// All zero leaves everything to the engine.
typedef struct {
    // If set, the learned drafter is of one of `kinds`, which has a bit for each; or the model is
    // refused. With no bit, there is none.
    bool has_kinds;
    unsigned kinds;
    bool no_ngrams;
    int least_count; // a learned drafter proposes so many tokens, whatever they cost
    int most_count;  // of any draft
} DraftOptions;

// For logs and status pages.
static inline const char *draft_kind_name(DraftKind kind) {
    static const char *const NAMES[DRAFT_KIND_COUNT] = {"none",      "draft model", "MTP",
                                                        "assistant", "EAGLE-3",     "4-bit copy"};
    return NAMES[kind];
}

// It takes the model's hidden states as well as tokens.
static inline bool draft_is_head(DraftKind kind) {
    return kind == DRAFT_MTP || kind == DRAFT_ASSISTANT || kind == DRAFT_EAGLE3;
}

// It has keys and values of its own, in the model's pages. So it has to see every token.
static inline bool draft_has_own_kv(DraftKind kind) {
    return kind == DRAFT_MODEL || kind == DRAFT_MTP || kind == DRAFT_EAGLE3;
}
