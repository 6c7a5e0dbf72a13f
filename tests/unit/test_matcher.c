// What the Python tests cannot reach: threads, and grammars put together from several parts.
#include <pthread.h>

#include "engine/text/grammar/masks.h"
#include "engine/text/grammar/schema.h"
#include "kernels/ops/sampling.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/testing.h"

enum { GRAMMAR_COUNT = 50 }; // more than the cache keeps

static Tokenizer *tokenizer;
static GrammarCache *cache;

static int set_up(void **state) {
    (void)state;
    tokenizer = small_tokenizer_create();
    cache = grammar_cache_create(tokenizer, tokenizer_size(tokenizer), &(Error){0});
    return !cache;
}

static int tear_down(void **state) {
    (void)state;
    grammar_cache_free(cache);
    tokenizer_free(tokenizer);
    return 0;
}

static bool matches(Text gbnf, Text text) {
    Error error;
    Matcher *matcher = matcher_create(cache, gbnf, &error);
    assert_non_null(matcher);
    bool ok = true;
    for (size_t i = 0; ok && i <= text.size; i++) {
        int32_t token = i < text.size ? (uint8_t)text.data[i] : SMALL_END;
        const uint32_t *mask = matcher_mask(matcher, &error);
        assert_non_null(mask);
        ok = mask_allows(mask, (int32_t)token);
        assert_int_equal(matcher_accept(matcher, token, &error), ok);
    }
    matcher_free(matcher);
    return ok;
}

static void schemas_and_literals_share_one_grammar(void **state) {
    (void)state;
    Arena arena = {0};
    Buffer gbnf = {0};
    Error error;
    const Json *root = json_parse(
        &arena, TEXT("{\"a\": {\"$ref\": \"#/b\"}, \"b\": {\"const\": 7}, \"c\": {\"not\": {}}}"),
        &error);
    assert_true(schema_append_part(&(long){0}, &gbnf, "first", json_get(root, "a"), root,
                                   SCHEMA_RESPONSE, &error));
    assert_true(
        schema_append_part(&(long){0}, &gbnf, "second", NULL, NULL, SCHEMA_RESPONSE, &error));
    size_t size = gbnf.size;
    assert_false(schema_append_part(&(long){0}, &gbnf, "third", json_get(root, "c"), root,
                                    SCHEMA_RESPONSE, &error));
    assert_int_equal(gbnf.size, size);
    buffer_append_text(&gbnf, TEXT("root ::= first "));
    grammar_append_literal(&gbnf, TEXT("\"\\\n\0é"));
    buffer_append_text(&gbnf, TEXT(" second"));
    assert_true(matches(buffer_text(&gbnf), TEXT("7\"\\\n\0é{\"x\": 1}")));
    assert_false(matches(buffer_text(&gbnf), TEXT("8\"\\\n\0é{}")));
    buffer_free(&gbnf);
    arena_free(&arena);
}

static void schemas_of_one_request_share_the_limit_on_work(void **state) {
    (void)state;
    Arena arena = {0};
    Buffer gbnf = {0};
    Error error;
    // Too many rules, so it costs much and writes little.
    const Json *schema = json_parse(&arena, TEXT("{\"pattern\": \"^a{99999}\"}"), &error);
    long work = 0;
    int count = 0;
    while (count < 100 &&
           schema_append_part(&work, &gbnf, "a", schema, NULL, SCHEMA_RESPONSE, &error))
        count++;
    assert_in_range(count, 1, 99);
    assert_non_null(strstr(error.message, "steps"));
    buffer_free(&gbnf);
    arena_free(&arena);
}

static void tokens_with_the_same_piece_are_both_allowed(void **state) {
    (void)state;
    Error error;
    Matcher *matcher = matcher_create(cache, TEXT("root ::= \"a\""), &error);
    const uint32_t *mask = matcher_mask(matcher, &error);
    assert_non_null(mask);
    for (int32_t token = 0; token < tokenizer_size(tokenizer); token++)
        assert_int_equal(mask_allows(mask, (int32_t)token), token == 'a' || token == SMALL_END + 1);
    matcher_free(matcher);
}

static void a_token_that_the_logits_lack_is_a_dead_end(void **state) {
    (void)state;
    Error error;
    GrammarCache *few = grammar_cache_create(tokenizer, 'a', &error);
    Matcher *matcher = matcher_create(few, TEXT("root ::= \"a\" | <c>"), &error);
    assert_null(matcher_mask(matcher, &error));
    assert_non_null(strstr(error.message, "no token"));
    matcher_free(matcher);
    grammar_cache_free(few);
}

static void write_counted(Buffer *gbnf, int count) {
    buffer_truncate(gbnf, 0);
    buffer_printf(gbnf, "root ::= \"a\"{%d}", count);
}

static void *create_and_free(void *failed) {
    Buffer gbnf = {0};
    for (int i = 0; i < GRAMMAR_COUNT * 20; i++) {
        write_counted(&gbnf, i % GRAMMAR_COUNT);
        Matcher *matcher = matcher_create(cache, buffer_text(&gbnf), &(Error){0});
        *(bool *)failed |= !matcher;
        matcher_free(matcher);
    }
    buffer_free(&gbnf);
    return NULL;
}

static void other_threads_create_and_free_matchers_while_one_matches(void **state) {
    (void)state;
    pthread_t threads[2];
    bool failed[2] = {false, false};
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, create_and_free, &failed[i]), 0);
    char letters[GRAMMAR_COUNT];
    memset(letters, 'a', sizeof letters);
    Buffer gbnf = {0};
    for (int i = 0; i < GRAMMAR_COUNT * 4; i++) {
        write_counted(&gbnf, i % GRAMMAR_COUNT);
        assert_true(matches(buffer_text(&gbnf), (Text){letters, i % GRAMMAR_COUNT}));
    }
    buffer_free(&gbnf);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    assert_false(failed[0] || failed[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schemas_and_literals_share_one_grammar),
        cmocka_unit_test(schemas_of_one_request_share_the_limit_on_work),
        cmocka_unit_test(tokens_with_the_same_piece_are_both_allowed),
        cmocka_unit_test(a_token_that_the_logits_lack_is_a_dead_end),
        cmocka_unit_test(other_threads_create_and_free_matchers_while_one_matches),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
