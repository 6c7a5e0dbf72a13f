// Text work stops when its thread's flag is raised, and leaves nothing behind that a later try
// sees.
#include <stdlib.h>

#include "base/cancel.h"
#include "engine/text/chat.h"
#include "engine/text/grammar/schema.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/testing.h"

static const atomic_bool RAISED = true, LOWERED = false;

// `work` returns how many bytes it has made, of which a cancelled one may have a hundredth.
static void check_stops(size_t (*work)(Error *error)) {
    Error error = {0};
    cancel_watch(&RAISED);
    size_t cancelled_bytes = work(&error);
    assert_int_equal(error.kind, ERROR_UNAVAILABLE);
    error = (Error){0};
    cancel_watch(&LOWERED);
    assert_true(work(&error) > 100 * cancelled_bytes);
    assert_int_equal(error.kind, ERROR_NONE);
    cancel_watch(NULL);
}

static size_t tokenize_one_long_word(Error *error) {
    enum { SIZE = 1 << 20 };
    Tokenizer *tokenizer = small_tokenizer_create();
    char *text = malloc(SIZE);
    assert_non_null(text);
    memset(text, 'a', SIZE);
    Buffer tokens = {0};
    tokenizer_encode(tokenizer, &(TokenizerInput){{text, SIZE}}, &tokens, error);
    size_t size = tokens.size;
    buffer_free(&tokens);
    free(text);
    tokenizer_free(tokenizer);
    return size;
}

static ChatTemplate *chat;

static size_t render_a_template(Error *error) {
    ChatPrompt prompt = {0};
    chat_template_render(chat, &(ChatInput){&(Json){JSON_ARRAY}}, &prompt, error);
    size_t size = prompt.text.size;
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    return size;
}

// One that is forgiven must not pass for done either.
static size_t compile_a_schema(Error *error) {
    Arena arena = {0};
    const Json *schema =
        json_parse(&arena, TEXT("{\"type\": \"integer\", \"multipleOf\": 97}"), error);
    Buffer gbnf = {0};
    schema_append_part(&(long){0}, &gbnf, "root", schema, NULL, SCHEMA_FORGIVING, error);
    size_t size = gbnf.size;
    buffer_free(&gbnf);
    arena_free(&arena);
    return size;
}

static void tokenizing_stops(void **state) {
    (void)state;
    check_stops(tokenize_one_long_word);
}

static void rendering_stops(void **state) {
    (void)state;
    Json source = {JSON_STRING, .key = TEXT("tokenizer.chat_template"),
                   .text = TEXT("{% for i in range(99) %}{{ i }}{% endfor %}")};
    Checkpoint checkpoint = {.metadata = &(Json){JSON_OBJECT, .count = 1, .items = &source}};
    Tokenizer *small = small_tokenizer_create();
    chat = chat_template_load(&checkpoint, (ChatChoice){0}, TEXT(""), TEXT(""), small, &(Error){0});
    tokenizer_free(small);
    check_stops(render_a_template);
    chat_template_free(chat);
}

static void compiling_a_schema_stops(void **state) {
    (void)state;
    check_stops(compile_a_schema);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokenizing_stops),
        cmocka_unit_test(rendering_stops),
        cmocka_unit_test(compiling_a_schema_stops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
