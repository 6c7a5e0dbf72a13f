// Compiles any bytes as a custom tool's grammar and walks its masks. The first byte picks the
// syntax and the spelling. A walk must be a JSON string, or hold its terminator only at its end.
#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/custom.h"
#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/schema.h"
#include "tests/support/grammar_walk.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool is_well_spelled(Text text, Text terminator) {
    if (terminator.size)
        return memmem(text.data, text.size, terminator.data, terminator.size) ==
               text.data + text.size - terminator.size;
    Arena arena = {0};
    bool is_string = json_is(json_parse(&arena, text, &(Error){0}), JSON_STRING);
    arena_free(&arena);
    return is_string;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const terminators[] = {"", "\n</p>", "ab", "aba"};
    if (!size) return 0;
    CustomGrammar grammar = {data[0] % 2, {(const char *)data + 1, size - 1}};
    Text terminator = text_of(terminators[data[0] / 2 % COUNT_OF(terminators)]);
    Buffer gbnf = {0}, text = {0};
    buffer_printf(&gbnf, "root ::= %s input ", terminator.size ? "" : "[\"]");
    grammar_append_literal(&gbnf, terminator.size ? terminator : TEXT("\""));
    buffer_append_text(&gbnf, TEXT("\n"));
    // Near the limit of work, so that a costly grammar is refused soon.
    long work = SCHEMA_MAX_WORK - (1 << 19);
    Error error = {0};
    if (custom_grammar_append(&work, &gbnf, "input", grammar, &terminator, terminator.size > 0,
                              &error)) {
        if (grammar_walk(buffer_text(&gbnf), &text, &error) &&
            !is_well_spelled(buffer_text(&text), terminator))
            abort();
    } else if (!error.kind || strstr(error.message, "too large")) {
        abort(); // that says that the GBNF did not parse
    }
    buffer_free(&gbnf);
    buffer_free(&text);
    return 0;
}
