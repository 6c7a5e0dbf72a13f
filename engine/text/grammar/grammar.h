// Constrained decoding: which tokens may come next, so that an answer follows a GBNF grammar.
//
// A grammar is matched against UTF-8 bytes, so the text is always valid and a token may hold part
// of a character. Control tokens match only token terminals (`<[id]>`, `<token>`, `!<token>`),
// never text; other tokens match both.
//
// Any thread may create and free a matcher. All other calls for one
// cache come from one thread, because matchers of the same grammar share what they work out.
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

enum { GRAMMAR_MAX_BYTES = 4 << 20 };

typedef struct GrammarCache GrammarCache;
typedef struct Matcher Matcher;

// One for each model. Costs nothing until its first matcher. `vocabulary_size` is the number of
// logits, which may exceed the tokenizer's size. The tokenizer must outlive the cache.
GrammarCache *grammar_cache_create(const Tokenizer *tokenizer, int32_t vocabulary_size,
                                   Error *error);
// After the last of its matchers.
void grammar_cache_free(GrammarCache *cache);

// Starts at the rule `root`. Copies what it needs of `gbnf`.
Matcher *matcher_create(GrammarCache *cache, Text gbnf, Error *error);
// One that starts at the rule `root` and shares nothing, so it may be used beside the engine. It
// reads only text, and gives no masks.
Matcher *matcher_create_alone(const Tokenizer *tokenizer, Text gbnf, const char *root,
                              Error *error);
void matcher_free(Matcher *matcher);
// Its memory, and its part of what the matchers of its grammar share. Both are 0 for NULL, and any
// thread may ask for the second.
size_t matcher_own_bytes(const Matcher *matcher);
size_t matcher_shared_bytes(const Matcher *matcher);

// Bit `token % 32` of word `token / 32` is set if the token may come next; end tokens may exactly
// when the text is complete. Valid until this matcher's next call. Never empty: a dead end, or a
// grammar that needs too much work, gives NULL.
const uint32_t *matcher_mask(Matcher *matcher, Error *error);
// Moves past a token. One that the mask would not have allowed is an error.
bool matcher_accept(Matcher *matcher, int32_t token, Error *error);
// Moves past as much of `text` as the grammar allows, and returns its size. `error` is set only if
// the reason to stop was a lack of work or memory.
size_t matcher_accept_text(Matcher *matcher, Text text, Error *error);
// Goes back to the start.
void matcher_restart(Matcher *matcher);
// Goes to where another matcher of the same grammar is.
void matcher_join(Matcher *matcher, const Matcher *other);
// Whether the text so far is a whole match. False also if the next mask is going to fail.
bool matcher_is_complete(Matcher *matcher);

// For writing GBNF. Rule names are letters, digits, '-' and '_'. A helper that defines `rule` may
// also define rules named `rule--...`, and the caller checks `gbnf->failed` at its end.

// Appends a quoted terminal that matches exactly `text`, and nothing before or after it.
void grammar_append_literal(Buffer *gbnf, Text text);
// Appends whole lines that define `rule` as any text, empty too, in which none of the markers
// occurs. So `rule "</think>"` matches up to the first "</think>". Markers are short, not empty,
// and do not end with their own start.
void grammar_append_text_without(Buffer *gbnf, const char *rule, const Text *markers, size_t count);
