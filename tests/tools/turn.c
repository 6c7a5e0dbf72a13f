// Plans turns and reads answers for the Python tests: `turn TEMPLATE [MARKER...]`. The markers are
// further control tokens, of which the first two end an answer.
//
// Reads a JSON array of chat requests from standard input, each of which may also have "answers",
// and "every_cut" to try more ways to stream them. Writes one line of JSON for each: "prompt", the
// processor's "seconds" that rendering it took, its "control_count" of <c> tokens, the "format" as
// in /props, and "answers" with "allowed", "allowed_as_tokens", "stable" and "runs" for each; or
// else "error" and "param".
#include <stdio.h>
#include <time.h>

#include "engine/text/chat_format.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/turn_rig.h"

static cJSON *try_answer(const TurnRig *rig, Text answer, bool every_cut) {
    cJSON *result = cJSON_CreateObject();
    Error error = {0};
    Buffer runs = {0};
    turn_rig_read(rig, answer, 0, 0, &runs);
    cJSON_AddRawToObject(result, "runs", buffer_text(&runs).data);
    cJSON_AddBoolToObject(result, "allowed", turn_rig_allows(rig, answer, &error));
    cJSON_AddBoolToObject(result, "allowed_as_tokens", turn_rig_allows_tokens(rig, answer, &error));
    cJSON_AddBoolToObject(result, "stable",
                          turn_rig_reads_alike(rig, answer) &&
                              (!every_cut || turn_rig_reads_halves_alike(rig, answer)));
    if (error.kind) json_add_text(result, "error", text_of(error.message));
    buffer_free(&runs);
    return result;
}

static cJSON *run(const ChatTemplate *chat, const Json *body) {
    cJSON *result = cJSON_CreateObject();
    TurnRig rig = {0};
    Text prompt;
    bool ok = turn_rig_open(&rig, chat, body);
    clock_t start = clock();
    if (ok && prompt_render(&rig.prompter, &rig.query, &rig.arena, &prompt, &rig.error)) {
        cJSON_AddNumberToObject(result, "seconds", (double)(clock() - start) / CLOCKS_PER_SEC);
        json_add_text(result, "prompt", prompt);
        json_add(result, TEXT("format"), chat_format_describe(chat));
        int control_count = 0;
        for (size_t i = 0; i < BUFFER_COUNT(&rig.tokens, int32_t); i++)
            control_count += BUFFER_ITEMS(&rig.tokens, int32_t)[i] == SMALL_CONTROL;
        cJSON_AddNumberToObject(result, "control_count", control_count);
        const Json *answers = json_get(body, "answers");
        cJSON *tried = cJSON_AddArrayToObject(result, "answers");
        for (size_t i = 0; answers && i < answers->count; i++)
            api_append(tried, try_answer(&rig, json_text(&answers->items[i]),
                                         json_true(json_get(body, "every_cut"))));
    } else {
        json_add_text(result, "error", text_of(rig.error.cause.message));
        json_add_text(result, "param", text_of(rig.error.param));
    }
    turn_rig_free(&rig);
    return result;
}

int main(int count, char **arguments) {
    Arena arena = {0};
    Error error = {.message = "usage: turn TEMPLATE [MARKER...]"};
    if (count > 2) turn_rig_add_markers(arguments + 2, count - 2);
    ChatTemplate *chat = count >= 2 ? turn_rig_load_template(arguments[1], &error) : NULL;
    const Json *bodies = chat ? json_parse_file(&arena, "/dev/stdin", &error) : NULL;
    if (!bodies) fprintf(stderr, "%s\n", error.message);
    for (size_t i = 0; bodies && i < bodies->count; i++) {
        Buffer line = {0};
        json_print(run(chat, &bodies->items[i]), &line);
        puts(buffer_text(&line).data);
        buffer_free(&line);
    }
    chat_template_free(chat);
    arena_free(&arena);
    return !bodies;
}
