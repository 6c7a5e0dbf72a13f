// The input is a chat request on one line, and then a model's answer. With each of the tests' own
// templates, the answer reads the same however it is cut, and if the grammar allows it, its calls'
// arguments are JSON objects. Run it from the repository's root.
#include <glob.h>
#include <stdlib.h>

#include "tests/support/turn_rig.h"

enum { MAX_TEMPLATES = 16 };

static ChatTemplate *templates[MAX_TEMPLATES];
static size_t template_count;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void load_templates(void) {
    glob_t found;
    if (glob("tests/support/chat_templates/*.jinja", 0, NULL, &found) ||
        found.gl_pathc > MAX_TEMPLATES)
        abort();
    for (; template_count < found.gl_pathc; template_count++) {
        Error error;
        templates[template_count] = turn_rig_load_template(found.gl_pathv[template_count], &error);
        if (!templates[template_count]) abort();
    }
    globfree(&found);
}

// Grammars allow longer numbers and deeper nesting than the JSON reader does, so only short
// arguments are checked.
static bool has_sound_arguments(TurnRig *rig, Text answer) {
    Buffer printed = {0};
    Error error;
    turn_rig_read(rig, answer, 0, 0, &printed);
    const Json *runs = json_parse(&rig->arena, buffer_text(&printed), &error);
    buffer_free(&printed);
    bool ok = runs != NULL;
    for (size_t i = 0; ok && i < runs->count; i++) {
        if (!text_is(runs->items[i].items[0].text, "call")) continue;
        Text arguments = i + 1 < runs->count ? runs->items[i + 1].items[1].text : TEXT("");
        ok = arguments.size >= 64 ||
             json_is(json_parse(&rig->arena, arguments, &error), JSON_OBJECT);
    }
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!template_count) load_templates();
    const uint8_t *line_end = memchr(data, '\n', size);
    if (!line_end) return 0;
    Text input = {(const char *)data, size};
    size_t body_size = (size_t)(line_end - data);
    Arena arena = {0};
    Buffer answer = {0};
    Error error;
    buffer_append_utf8(&answer, text_slice(input, body_size + 1, size));
    const Json *body = json_parse(&arena, text_slice(input, 0, body_size), &error);
    for (size_t i = 0; json_is(body, JSON_OBJECT) && i < template_count; i++) {
        TurnRig rig = {0};
        Text text = buffer_text(&answer);
        if (turn_rig_open(&rig, templates[i], body)) {
            if (!turn_rig_reads_alike(&rig, text)) abort();
            if (turn_rig_allows(&rig, text, &error) && !has_sound_arguments(&rig, text)) abort();
        } else if (rig.error.status != STATUS_BAD_REQUEST) {
            abort();
        }
        turn_rig_free(&rig);
    }
    buffer_free(&answer);
    arena_free(&arena);
    return 0;
}
