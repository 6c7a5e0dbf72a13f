// Finds the tokens that DRY penalizes, in time linear in its window. A finder is created on any
// thread, and used on the engine's alone. It borrows the breakers, and lives in an arena.
#pragma once

#include "engine/requests/request.h"
#include "engine/text/tokenizer/tokenizer.h"

// A longer repeat counts as this long, which bounds the search for a breaker.
enum { REPEAT_MAX_TOKENS = 1024 };

typedef struct {
    Dry dry;
    const Tokenizer *tokenizer;
    // These only save work.
    uint8_t *token_kinds; // whether each token holds a breaker, once that has been asked
    int settled_count;    // as of repeats_settle
    int unbroken_count;   // of those tokens, how many come after the last breaker
} RepeatFinder;

// A token that would go on with a repeat of `length` tokens.
typedef struct {
    int32_t token;
    int length;
} Repeat;

// Room to work in, for all of an engine's finders.
typedef struct {
    int32_t *places; // a zero for each token of the vocabulary, which every user leaves that way
    int *lengths;    // one for each position of the context
    Repeat *repeats; // one for each token of the vocabulary
} RepeatScratch;

// False if memory runs out. Free it even then.
bool repeat_scratch_create(RepeatScratch *scratch, int32_t vocabulary_size, int context_size);
void repeat_scratch_free(RepeatScratch *scratch);

static inline bool dry_is_on(const Dry *dry) {
    return dry->multiplier != 0 && dry->window != 0;
}

// Without a tokenizer nothing breaks a repeat. False if memory runs out.
bool repeats_create(RepeatFinder *finder, const Dry *dry, const Tokenizer *tokenizer,
                    int32_t vocabulary_size, Arena *arena);
// Notes that the first `count` tokens will not change, so that they are searched for breakers once.
void repeats_settle(RepeatFinder *finder, const int32_t *tokens, int count);
// Lists each token that is penalized after the first `count`, which include the settled ones, in
// the scratch's `repeats`. Returns how many there are.
int repeats_find(const RepeatFinder *finder, const int32_t *tokens, int count,
                 const RepeatScratch *scratch);
float repeats_penalty(const RepeatFinder *finder, int length);
