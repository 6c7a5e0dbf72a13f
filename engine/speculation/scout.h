// Goes ahead of a generation's grammar. It finds the masks for the rows of a draft, and drafts the
// tokens that the grammar forces. It is created on any thread, and used on the engine's alone.
#pragma once

#include "engine/text/grammar.h"

typedef struct {
    const Tokenizer *tokenizer;
    Matcher *matcher;  // NULL without a grammar
    size_t word_count; // of a mask
    Buffer masks;      // for the token after each of the last draft's
    // The last forced token that it has guessed, drafted or not, if that is yet to be judged.
    int guess_position;
    int32_t guess;
    int doubt; // grows when such guesses miss, and keeps them from being drafted
} Scout;

// Free the scout even if this fails.
bool scout_create(Scout *scout, const Tokenizer *tokenizer, GrammarCache *grammars,
                  int32_t vocabulary_size, Text grammar, Error *error);
void scout_free(Scout *scout);

typedef struct {
    int32_t *tokens; // the sequence's, and then the draft
    int start;       // of the draft
    int count, most;
} Draft;

// Keeps as much of a draft as the grammar allows, and goes on with forced tokens. `leader` has
// taken the sequence's tokens, and `allowed` is its mask. No mask is begun after `end_seconds`.
// Returns the draft's new length.
int scout_draft(Scout *scout, const Matcher *leader, const uint32_t *allowed, Draft draft,
                double end_seconds);

// For the token after token `index` of that draft.
static inline const uint32_t *scout_mask(const Scout *scout, int index) {
    return BUFFER_ITEMS(&scout->masks, uint32_t) + index * scout->word_count;
}
