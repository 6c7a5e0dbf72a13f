// Compiles any JSON as a schema. What comes out must be GBNF, and a walk through it must be JSON.
#include <stdlib.h>

#include "engine/text/grammar/schema.h"
#include "tests/support/grammar_walk.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Arena arena = {0};
    Buffer gbnf = {0}, text = {0};
    Error error = {0};
    const Json *schema = json_parse(&arena, (Text){(const char *)data, size}, &error);
    if (schema &&
        schema_append_part(&(long){0}, &gbnf, "root", schema, NULL, size % (SCHEMA_FORGIVING + 1),
                           &error) &&
        grammar_walk(buffer_text(&gbnf), &text, &error)) {
        // The parser reads no number longer than 63 bytes, and a listed one may be.
        if (text.size < 64 && !json_parse(&arena, buffer_text(&text), &error)) abort();
    }
    // The parser may refuse the compiler's GBNF only for its size.
    if (text_starts_with(text_of(error.message), TEXT("the schema is too large to turn into")) &&
        !strstr(error.message, "elements"))
        abort();
    buffer_free(&gbnf);
    buffer_free(&text);
    arena_free(&arena);
    return 0;
}
