// Renders chat templates for the Python tests.
//
// Reads a JSON array of cases from standard input. A case has "model" or "template" (paths) or
// both, and the members of a ChatInput. Writes one line of JSON for each: "text", "origins" (a 0 or
// 1 for each byte) and "knows_developer", or else "error" and "kind". A case that has "go_template"
// (a source) gets its translation as "text", and one that has "named" that template's source.
#include <stdio.h>

#include "engine/text/chat.h"
#include "engine/text/go_template.h"
#include "engine/text/named_templates.h"
#include "tests/support/small_tokenizer.h"

static const char *path_of(const Json *test, const char *key) {
    return json_get(test, key) ? json_text(json_get(test, key)).data : NULL;
}

static ChatTemplate *load(const Json *test, Error *error) {
    static Tokenizer *tokenizer;
    if (!tokenizer) tokenizer = small_tokenizer_create();
    const char *model = path_of(test, "model");
    Checkpoint none = {.path = "no model"}, *opened = model ? checkpoint_open(model, error) : NULL;
    if (model && !opened) return NULL;
    ChatTemplate *chat =
        chat_template_load(model ? opened : &none, (ChatChoice){path_of(test, "template")},
                           TEXT("<s>"), TEXT("</s>"), tokenizer, error);
    checkpoint_close(opened);
    return chat;
}

static cJSON *run(const Json *test) {
    ChatInput input = {json_get(test, "messages"), json_get(test, "tools"),
                       json_get(test, "variables"),
                       json_true(json_get(test, "add_generation_prompt"))};
    cJSON *result = cJSON_CreateObject();
    ChatPrompt prompt = {0};
    Error error;
    const Json *go_template = json_get(test, "go_template");
    const char *name = path_of(test, "named");
    ChatTemplate *chat = go_template || name ? NULL : load(test, &error);
    Text source;
    if (name && named_template_resolve(name, &source, &error)) {
        json_add_text(result, "text", source);
    } else if (go_template && go_template_to_jinja(json_text(go_template), &prompt.text, &error)) {
        json_add_text(result, "text", buffer_text(&prompt.text));
    } else if (chat && chat_template_render(chat, &input, &prompt, &error)) {
        for (size_t i = 0; i < prompt.from_user.size; i++)
            prompt.from_user.data[i] = prompt.from_user.data[i] ? '1' : '0';
        json_add_text(result, "text", buffer_text(&prompt.text));
        json_add_text(result, "origins", buffer_text(&prompt.from_user));
        cJSON_AddBoolToObject(result, "knows_developer",
                              chat_template_knows_role(chat, "developer"));
    } else {
        json_add_text(result, "error", text_of(error.message));
        cJSON_AddNumberToObject(result, "kind", error.kind);
    }
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    chat_template_free(chat);
    return result;
}

int main(void) {
    Arena arena = {0};
    Error error;
    const Json *tests = json_parse_file(&arena, "/dev/stdin", &error);
    if (!tests) fprintf(stderr, "%s\n", error.message);
    for (size_t i = 0; tests && i < tests->count; i++) {
        Buffer line = {0};
        json_print(run(&tests->items[i]), &line);
        puts(buffer_text(&line).data);
        buffer_free(&line);
    }
    arena_free(&arena);
    return !tests;
}
