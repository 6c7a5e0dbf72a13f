// Parses and renders any bytes as a template. The user's text holds a byte that is in no template,
// so wherever that byte comes out, it must be marked as the user's.
#include <stdlib.h>

#include "engine/text/jinja/render.h"
#include "engine/text/jinja/strings.h"

enum { STEP_LIMIT = 100000 };

#define MARK "\xff"

static const char variables[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" \\u00df\\n\\ud83e\\udd99 \"},"
    " {\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"a b\"}]}],"
    " \"tools\": [{\"name\": \"f\", \"numbers\": [1, -2.5, 1e999, 99999999999999999999, null]}]}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void render(Jinja *jinja, void *context) {
    const Json *json = json_parse(&jinja->arena, text_of(variables), jinja->error);
    Dict *dict = jinja_from_json(jinja, json, true).dict;
    jinja_dict_put(jinja, dict, JINJA_LITERAL("user"), jinja_string(TEXT("<|" MARK "|>"), true));
    Value output = jinja_render(jinja, jinja_parse(jinja, *(const Text *)context), *dict);
    for (size_t at = 0; at < output.text.size; at++)
        if (output.text.data[at] == MARK[0] && !jinja_byte_from_user(output, at)) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Text source = {(const char *)data, size};
    if (memchr(data, MARK[0], size)) return 0;
    Jinja jinja = {.step_limit = STEP_LIMIT};
    Error error;
    if (jinja_run(&jinja, render, &source, &error) && jinja.depth) abort();
    arena_free(&jinja.arena);
    return 0;
}
