// Goes ahead of a generation's grammar. It finds the masks for the rows of a draft, and drafts the
// tokens that the grammar forces. It is created on any thread, and used on the engine's alone.
#pragma once

#include "engine/text/grammar/grammar.h"

typedef struct {
    const Tokenizer *tokenizer;
    Matcher *matcher;  // NULL without a grammar
    size_t word_count; // of a mask
    Buffer masks;      // for the token after each of the last draft's
    // The last forced token that it has guessed, drafted or not, if that is yet to be judged.
    int guess_position;
    int32_t guess;
    int doubt; // grows when such guesses miss, and keeps them from being drafted
} GrammarDrafter;

// Free the drafter even if this fails.
bool grammar_drafter_create(GrammarDrafter *drafter, const Tokenizer *tokenizer,
                            GrammarCache *grammars, int32_t vocabulary_size, Text grammar,
                            Error *error);
void grammar_drafter_free(GrammarDrafter *drafter);

typedef struct {
    int32_t *tokens; // the sequence's, and then the draft
    int start;       // of the draft
    int count, most;
} Draft;

// Keeps as much of a draft as the grammar allows, and goes on with forced tokens. `leader` has
// taken the sequence's tokens, and `allowed` is its mask. No mask is begun after `end_seconds`.
// Returns the draft's new length.
int grammar_drafter_draft(GrammarDrafter *drafter, const Matcher *leader, const uint32_t *allowed,
                          Draft draft, double end_seconds);

// For the token after token `index` of that draft.
static inline const uint32_t *grammar_drafter_mask(const GrammarDrafter *drafter, int index) {
    return BUFFER_ITEMS(&drafter->masks, uint32_t) + index * drafter->word_count;
}
