// Drives a tokenizer for the Python tests: tokenize MODEL [REQUESTS.json]
//
// A request is {"parts": [...], "parse_control": ..., "add_special": ...}. Its text is its parts
// joined, and every second part is a user's. Each prints one line with a list of ids. Without
// requests, prints one object that describes the vocabulary.
#include <stdio.h>

#include "engine/text/tokenizer/tokenizer.h"

static void print_chosen(const Tokenizer *tokenizer, const char *key,
                         bool (*is_chosen)(const Tokenizer *, int32_t)) {
    printf("\"%s\": [", key);
    for (int32_t id = 0, count = 0; id < tokenizer_size(tokenizer); id++)
        if (is_chosen(tokenizer, id)) printf("%s%d", count++ ? "," : "", id);
    printf("], ");
}

static void describe(const Tokenizer *tokenizer) {
    printf("{\"bos\": %d, \"eos\": %d, \"adds_space\": %d, ", tokenizer_bos(tokenizer),
           tokenizer_eos(tokenizer), tokenizer_adds_space(tokenizer));
    print_chosen(tokenizer, "control", tokenizer_is_control);
    print_chosen(tokenizer, "end", tokenizer_is_end);
    printf("\"pieces\": [");
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        Text piece = tokenizer_piece(tokenizer, id);
        printf("%s\"", id ? "," : "");
        for (size_t i = 0; i < piece.size; i++) printf("%02x", (uint8_t)piece.data[i]);
        printf("\"");
    }
    printf("]}\n");
}

static bool answer(const Tokenizer *tokenizer, const Json *request, Error *error) {
    Buffer text = {0}, origins = {0}, tokens = {0};
    const Json *parts = json_get(request, "parts");
    for (size_t i = 0; i < parts->count; i++) {
        Text part = parts->items[i].text;
        buffer_append_text(&text, part);
        void *origin = buffer_extend(&origins, part.size);
        if (origin) memset(origin, (int)(i % 2), part.size);
    }
    TokenizerInput input = {.text = buffer_text(&text),
                            .from_user = BUFFER_ITEMS(&origins, uint8_t),
                            .parse_control = json_true(json_get(request, "parse_control")),
                            .add_special = json_true(json_get(request, "add_special"))};
    bool ok = text.failed || origins.failed ? error_memory(error)
                                            : tokenizer_encode(tokenizer, &input, &tokens, error);
    printf("[");
    for (size_t i = 0; i < BUFFER_COUNT(&tokens, int32_t); i++)
        printf("%s%d", i ? "," : "", BUFFER_ITEMS(&tokens, int32_t)[i]);
    printf("]\n");
    buffer_free(&text);
    buffer_free(&origins);
    buffer_free(&tokens);
    return ok;
}

static bool answer_all(const Tokenizer *tokenizer, const char *path, Error *error) {
    Arena arena = {0};
    const Json *requests = json_parse_file(&arena, path, error);
    bool ok = requests;
    for (size_t i = 0; ok && i < requests->count; i++)
        ok = answer(tokenizer, &requests->items[i], error);
    arena_free(&arena);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    Error error = {0};
    Checkpoint *checkpoint = checkpoint_open(argv[1], &error);
    Tokenizer *tokenizer = checkpoint ? tokenizer_load(checkpoint, &error) : NULL;
    checkpoint_close(checkpoint);
    bool ok = tokenizer && (argc == 2 || answer_all(tokenizer, argv[2], &error));
    if (ok && argc == 2) describe(tokenizer);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    tokenizer_free(tokenizer);
    return ok ? 0 : 3;
}
