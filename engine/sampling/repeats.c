#include "engine/sampling/repeats.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/sampling/endings.h"

_Static_assert((int)DRY_MAX_BREAKER_BYTES <= (int)ENDING_MAX_BYTES, "a breaker could be missed");

// Far from a float's limit, so that a penalized token can still be drawn if no other can.
#define MOST_PENALTY 1e30

enum { KIND_UNKNOWN, KIND_PLAIN, KIND_BREAKER };

bool repeat_scratch_create(RepeatScratch *scratch, int32_t vocabulary_size, int context_size) {
    *scratch = (RepeatScratch){calloc((size_t)vocabulary_size, sizeof(int32_t)),
                               calloc((size_t)context_size, sizeof(int)),
                               calloc((size_t)vocabulary_size, sizeof(Repeat))};
    return scratch->places && scratch->lengths && scratch->repeats;
}

void repeat_scratch_free(RepeatScratch *scratch) {
    free(scratch->places);
    free(scratch->lengths);
    free(scratch->repeats);
}

bool repeats_create(RepeatFinder *finder, const Dry *dry, const Tokenizer *tokenizer,
                    int32_t vocabulary_size, Arena *arena) {
    static const Text USUAL_BREAKERS[] = {{"\n", 1}, {":", 1}, {"\"", 1}, {"*", 1}};
    *finder = (RepeatFinder){*dry, tokenizer};
    if (!dry_is_on(dry)) return true;
    if (dry->base < 1) finder->dry.base = DRY_DEFAULT_BASE;
    if (!dry->has_breakers) {
        finder->dry.breakers = USUAL_BREAKERS;
        finder->dry.breaker_count = COUNT_OF(USUAL_BREAKERS);
    }
    if (!tokenizer) finder->dry.breaker_count = 0;
    finder->token_kinds = ARENA_NEW(arena, uint8_t, (size_t)vocabulary_size);
    return finder->token_kinds != NULL;
}

// ---- Breakers ----

static bool ends_in_breaker(const RepeatFinder *finder, const int32_t *tokens, int count) {
    return ending_is_in_last_token(finder->tokenizer, (TokenList){tokens, (size_t)count},
                                   finder->dry.breakers, finder->dry.breaker_count);
}

static bool holds_breaker(const RepeatFinder *finder, int32_t token) {
    uint8_t *kind = &finder->token_kinds[token];
    if (*kind == KIND_UNKNOWN)
        *kind = ends_in_breaker(finder, &token, 1) ? KIND_BREAKER : KIND_PLAIN;
    return *kind == KIND_BREAKER;
}

// How many tokens come after the last breaker, up to REPEAT_MAX_TOKENS.
static int count_unbroken(const RepeatFinder *finder, const int32_t *tokens, int count) {
    int unbroken = 0;
    for (; unbroken < MIN(count - finder->settled_count, REPEAT_MAX_TOKENS); unbroken++) {
        if (ends_in_breaker(finder, tokens, count - unbroken)) return unbroken;
    }
    return MIN(unbroken + finder->unbroken_count, REPEAT_MAX_TOKENS);
}

void repeats_settle(RepeatFinder *finder, const int32_t *tokens, int count) {
    if (!dry_is_on(&finder->dry)) return;
    finder->unbroken_count = count_unbroken(finder, tokens, count);
    finder->settled_count = count;
}

// ---- Repeats ----

// The Z algorithm, backwards from `last`: lengths[back] becomes the number of tokens, up to
// last[-back], that equal those up to last[0]. With "a b c a b", lengths[3] is 2.
static void measure_matches(const int32_t *last, int window, int *lengths) {
    // Of the matches so far, the one that reaches furthest back covers [start, end). What lies in
    // it is a copy of what is known already, so no token is compared twice with success.
    int start = 0, end = 0;
    for (int back = 1; back < window; back++) {
        int length = back < end ? MIN(lengths[back - start], end - back) : 0;
        while (back + length < window && last[-length] == last[-back - length]) length++;
        lengths[back] = length;
        if (back + length > end) start = back, end = back + length;
    }
}

int repeats_find(const RepeatFinder *finder, const int32_t *tokens, int count,
                 const RepeatScratch *scratch) {
    const Dry *dry = &finder->dry;
    int window = dry->window < 0 ? count : MIN(dry->window, count);
    int most = count_unbroken(finder, tokens, count), found = 0;
    if (most < dry->allowed_length) return 0;
    measure_matches(tokens + count - 1, window, scratch->lengths);
    for (int back = 1; back < window; back++) {
        int length = MIN(scratch->lengths[back], most);
        int32_t next = tokens[count - back];
        if (length < dry->allowed_length || holds_breaker(finder, next)) continue;
        if (!scratch->places[next]) {
            scratch->repeats[found] = (Repeat){next};
            scratch->places[next] = ++found;
        }
        Repeat *repeat = &scratch->repeats[scratch->places[next] - 1];
        repeat->length = MAX(repeat->length, length);
    }
    for (int i = 0; i < found; i++) scratch->places[scratch->repeats[i].token] = 0;
    return found;
}

float repeats_penalty(const RepeatFinder *finder, int length) {
    const Dry *dry = &finder->dry;
    return (float)fmin(dry->multiplier * pow(dry->base, length - dry->allowed_length),
                       MOST_PENALTY);
}
