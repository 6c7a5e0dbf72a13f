// Drafts under a grammar.
#include "engine/drafts/grammar_drafter.h"

#include <math.h>

#include "base/common.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/testing.h"

enum { MOST = 8 };

typedef struct {
    Tokenizer *tokenizer;
    GrammarCache *cache;
    Matcher *leader;
    GrammarDrafter drafter;
    int32_t tokens[64];
    int count;
} Walk;

static Walk walk_start(const char *grammar) {
    Error error;
    Walk walk = {small_tokenizer_create(), .count = 1};
    int32_t size = tokenizer_size(walk.tokenizer);
    walk.cache = grammar_cache_create(walk.tokenizer, size, &error);
    walk.leader = matcher_create(walk.cache, text_of(grammar), &error);
    assert_true(grammar_drafter_create(&walk.drafter, walk.tokenizer, walk.cache, size,
                                       text_of(grammar), &error));
    return walk;
}

static void walk_end(Walk *walk) {
    grammar_drafter_free(&walk->drafter);
    matcher_free(walk->leader);
    grammar_cache_free(walk->cache);
    tokenizer_free(walk->tokenizer);
}

// From a guess with a token for each byte.
static int walk_draft(Walk *walk, const char *guess, double end_seconds) {
    Draft draft = {walk->tokens, walk->count, (int)strlen(guess), MOST};
    for (int i = 0; i < draft.count; i++) walk->tokens[walk->count + i] = (uint8_t)guess[i];
    return grammar_drafter_draft(&walk->drafter, walk->leader,
                                 matcher_mask(walk->leader, &(Error){0}), draft, end_seconds);
}

static void walk_take(Walk *walk, int32_t token) {
    assert_true(matcher_accept(walk->leader, token, &(Error){0}));
    walk->tokens[walk->count++] = token;
}

static void check_draft(const char *grammar, const char *guess, const char *expected) {
    Walk walk = walk_start(grammar);
    Buffer text = {0};
    for (int i = 0, count = walk_draft(&walk, guess, INFINITY); i < count; i++) {
        buffer_append_text(&text, tokenizer_piece(walk.tokenizer, walk.tokens[walk.count]));
        walk_take(&walk, walk.tokens[walk.count]);
        assert_memory_equal(grammar_drafter_mask(&walk.drafter, i),
                            matcher_mask(walk.leader, &(Error){0}),
                            walk.drafter.word_count * sizeof(uint32_t));
    }
    assert_string_equal(buffer_text(&text).data, expected);
    buffer_free(&text);
    walk_end(&walk);
}

static void draft_is_what_the_grammar_allows_and_then_what_it_forces(void **state) {
    (void)state;
    check_draft("root ::= \"xyz\" [0-9]", "", "xyz");
    check_draft("root ::= [0-9] \"xyz\"", "", "");
    check_draft("root ::= [0-9] \"xyz\" [0-9]*", "1xQz2", "1xyz");
    check_draft("root ::= [0-9]*", "12x4", "12");
    check_draft("root ::= \"x\"{20}", "", "xxxxxxxx");
    check_draft("root ::= \"x\" <c> \"y\"?", "", "x<c>");
}

static void no_mask_is_begun_when_the_time_is_up(void **state) {
    (void)state;
    Walk walk = walk_start("root ::= \"xyz\"");
    assert_int_equal(walk_draft(&walk, "xy", 0), 0);
    walk_end(&walk);
}

static void forced_tokens_are_not_drafted_while_they_miss(void **state) {
    (void)state;
    Walk walk = walk_start("root ::= \"ab\"{30}");
    for (int i = 0; i < 6; i++) {
        assert_int_equal(walk_draft(&walk, "", INFINITY) > 0, i < 3);
        for (const char *byte = "ab"; *byte; byte++) walk_take(&walk, *byte);
    }
    for (int i = 0; i < 6; i++) {
        assert_int_equal(walk_draft(&walk, "", INFINITY) > 0, i >= 3);
        assert_true(walk.drafter.guess > SMALL_END);
        walk_take(&walk, walk.drafter.guess);
    }
    walk_end(&walk);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draft_is_what_the_grammar_allows_and_then_what_it_forces),
        cmocka_unit_test(no_mask_is_begun_when_the_time_is_up),
        cmocka_unit_test(forced_tokens_are_not_drafted_while_they_miss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
