#include "tests/support/grammar_walk.h"

#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/masks.h"
#include "kernels/ops/sampling.h"
#include "tests/support/small_tokenizer.h"

enum { MAX_STEPS = 48 };

// The first allowed token from a random one on. Those before it must be refused.
static int32_t choose(Matcher *matcher, uint32_t size, uint64_t *random, Error *error) {
    const uint32_t *mask = matcher_mask(matcher, error);
    if (!mask) return -1;
    uint32_t first = (uint32_t)(random_next(random) % size), token = first;
    if (first % 4 == 0) first = token = first % 8 ? '"' : SMALL_END;
    while (!mask_allows(mask, (int32_t)token)) token = (token + 1) % size;
    for (; first != token; first = (first + 1) % size)
        if (matcher_accept(matcher, (int32_t)first, error)) abort();
    if (matcher_accept(matcher, (int32_t)token, error)) return (int32_t)token;
    if (strstr(error->message, "does not allow")) abort();
    return -1;
}

bool grammar_walk(Text gbnf, Buffer *text, Error *error) {
    static Tokenizer *tokenizer;
    static GrammarCache *cache;
    if (!tokenizer) tokenizer = small_tokenizer_create();
    if (!cache) cache = grammar_cache_create(tokenizer, tokenizer_size(tokenizer), error);
    Matcher *matcher = cache ? matcher_create(cache, gbnf, error) : NULL;
    uint64_t random = gbnf.size;
    int32_t token = matcher ? 0 : -1;
    for (int step = 0; step < MAX_STEPS && token >= 0 && token != SMALL_END; step++) {
        token = choose(matcher, (uint32_t)tokenizer_size(tokenizer), &random, error);
        if (token != SMALL_END) buffer_append_text(text, tokenizer_piece(tokenizer, token));
    }
    matcher_free(matcher);
    return token == SMALL_END;
}
