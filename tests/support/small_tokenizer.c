#include "tests/support/small_tokenizer.h"

#include <stdio.h>
#include <stdlib.h>

Tokenizer *small_tokenizer_create(void) {
    return small_tokenizer_create_with(NULL, 0);
}

Tokenizer *small_tokenizer_create_with(char *const *markers, int count) {
    enum { NORMAL = 1, CONTROL = 3, BYTE = 6 }; // GGUF's token types
    enum { WORD_COUNT = 6 };
    Buffer json = {0};
    buffer_printf(&json, "{\"tokenizer.ggml.model\": \"llama\", \"tokenizer.ggml.tokens\": [");
    for (int byte = 0; byte < SMALL_CONTROL; byte++) buffer_printf(&json, "\"<0x%02X>\",", byte);
    buffer_printf(&json, "\"<c>\", \"</s>\", \"a\", \"ab\", \"aaaaaa\", \"éé\", \"\\\":\", \"1]\"");
    for (int i = 0; i < count; i++) {
        buffer_printf(&json, ",");
        json_print(json_create_text(text_of(markers[i])), &json);
    }
    buffer_printf(&json, "], \"tokenizer.ggml.token_type\": [");
    for (int byte = 0; byte < SMALL_CONTROL; byte++) buffer_printf(&json, "%d,", BYTE);
    buffer_printf(&json, "%d, %d", CONTROL, CONTROL);
    for (int word = 0; word < WORD_COUNT; word++) buffer_printf(&json, ",%d", NORMAL);
    for (int i = 0; i < count; i++) buffer_printf(&json, ",%d", CONTROL);
    buffer_printf(&json, "], \"tokenizer.ggml.scores\": [0");
    for (int token = 1; token <= SMALL_END + WORD_COUNT + count; token++)
        buffer_printf(&json, ",0");
    buffer_printf(&json, "], ");
    for (int i = 0; i < count && i < 2; i++)
        buffer_printf(&json, "\"tokenizer.ggml.%s_token_id\": %d, ", i ? "eom" : "eot",
                      SMALL_END + WORD_COUNT + 1 + i);
    buffer_printf(&json, "\"tokenizer.ggml.eos_token_id\": %d}", SMALL_END);

    Arena arena = {0};
    Error error;
    Checkpoint checkpoint = {.kind = CHECKPOINT_GGUF,
                             .path = "small",
                             .metadata = json_parse(&arena, buffer_text(&json), &error)};
    Tokenizer *tokenizer = tokenizer_load(&checkpoint, &error);
    arena_free(&arena);
    buffer_free(&json);
    if (tokenizer) return tokenizer;
    fprintf(stderr, "%s\n", error.message);
    abort();
}
