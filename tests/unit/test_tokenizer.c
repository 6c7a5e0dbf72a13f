// What JSON cannot carry to the tokenizer, and so the Python tests cannot try.

#include "base/common.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "tests/support/testing.h"

enum { UNKNOWN, BOS, EOS, LETTER, FIRST_BYTE };

// SentencePiece with one letter, so that nearly everything falls back to bytes.
static int load(void **state) {
    Buffer source = {0};
    buffer_printf(&source, "{\"tokenizer.ggml.model\": \"llama\","
                           "\"tokenizer.ggml.add_space_prefix\": false,"
                           "\"tokenizer.ggml.tokens\": [\"<unk>\", \"<s>\", \"</s>\", \"a\"");
    for (int byte = 0; byte <= UINT8_MAX; byte++) buffer_printf(&source, ",\"<0x%02X>\"", byte);
    buffer_printf(&source, "], \"tokenizer.ggml.scores\": [0, 0, 0, 0");
    for (int byte = 0; byte <= UINT8_MAX; byte++) buffer_printf(&source, ",0");
    buffer_printf(&source, "]}");
    Arena arena = {0};
    Error error;
    Checkpoint checkpoint = {.kind = CHECKPOINT_GGUF, .path = "test"};
    checkpoint.metadata = json_parse(&arena, buffer_text(&source), &error);
    *state = tokenizer_load(&checkpoint, &error);
    arena_free(&arena);
    buffer_free(&source);
    return !*state;
}

static int unload(void **state) {
    tokenizer_free(*state);
    return 0;
}

static void any_bytes_come_back_as_mended_utf8(void **state) {
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        static const char BYTES[] = "a\0\x80\xa9\xbf\xc0\xc3\xe2\xed\xf0\xf4\xff";
        char bytes[12];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = BYTES[random_next(&seed) % sizeof BYTES];
        TokenizerInput input = {.text = {bytes, sizeof bytes}};
        Buffer tokens = {0}, decoded = {0}, mended = {0};
        assert_true(tokenizer_encode(*state, &input, &tokens, &(Error){0}));
        for (size_t i = 0; i < BUFFER_COUNT(&tokens, int32_t); i++)
            buffer_append_text(&decoded,
                               tokenizer_piece(*state, BUFFER_ITEMS(&tokens, int32_t)[i]));
        buffer_append_utf8(&mended, input.text);
        assert_true(text_equal(buffer_text(&decoded), buffer_text(&mended)));
        buffer_free(&tokens);
        buffer_free(&decoded);
        buffer_free(&mended);
    }
}

static void each_text_is_appended_with_its_own_bos(void **state) {
    const Text texts[] = {TEXT("a"), {0}, TEXT("\0")};
    Buffer tokens = {0};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        TokenizerInput input = {.text = texts[i], .add_special = true};
        assert_true(tokenizer_encode(*state, &input, &tokens, &(Error){0}));
    }
    const int32_t expected[] = {BOS, LETTER, BOS, BOS, FIRST_BYTE};
    assert_int_equal(tokens.size, sizeof expected);
    assert_memory_equal(tokens.data, expected, sizeof expected);
    buffer_free(&tokens);
}

static void encoding_stops_soon_after_its_token_limit(void **state) {
    static char word[1 << 20];
    memset(word, 'a', sizeof word);
    TokenizerInput input = {.text = {word, 10000}, .add_special = true, .token_limit = 10001};
    Buffer tokens = {0};
    Error error;
    assert_true(tokenizer_encode(*state, &input, &tokens, &error));
    input.token_limit--;
    assert_false(tokenizer_encode(*state, &input, &tokens, &error));
    assert_string_equal(error.message, "the text has more tokens than the limit of 10000");
    buffer_truncate(&tokens, 0);
    input.text.size = sizeof word;
    assert_false(tokenizer_encode(*state, &input, &tokens, &error));
    assert_int_equal(tokens.size, 0);
    input.text.size = 40000;
    assert_false(tokenizer_encode(*state, &input, &tokens, &error));
    assert_in_range(BUFFER_COUNT(&tokens, int32_t), 10001, 15000);
    buffer_free(&tokens);
}

static void ids_outside_the_vocabulary_are_nothing(void **state) {
    const int32_t ids[] = {-1, INT32_MIN, tokenizer_size(*state), INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        assert_int_equal(tokenizer_piece(*state, ids[i]).size, 0);
        assert_false(tokenizer_is_control(*state, ids[i]) || tokenizer_is_end(*state, ids[i]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bytes_come_back_as_mended_utf8),
        cmocka_unit_test(each_text_is_appended_with_its_own_bos),
        cmocka_unit_test(encoding_stops_soon_after_its_token_limit),
        cmocka_unit_test(ids_outside_the_vocabulary_are_nothing),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
