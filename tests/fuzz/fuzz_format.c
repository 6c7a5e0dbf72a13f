// The input is a chat template, a NUL, and a model's answer. Whatever format is derived from the
// template, its grammar compiles, and both that answer and the format's own example read the same
// however they are cut.
#include <stdlib.h>

#include "tests/support/small_tokenizer.h"
#include "tests/support/turn_rig.h"

static const char body[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}], \"tools\": [{\"type\": "
    "\"function\", \"function\": {\"name\": \"TOOL\", \"parameters\": {\"type\": \"object\"}}}]}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_answer(const TurnRig *rig, Text answer) {
    Error error = {0};
    turn_rig_allows(rig, answer, &error);
    if (error.kind || !turn_rig_reads_alike(rig, answer)) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Tokenizer *tokenizer;
    if (!tokenizer) tokenizer = small_tokenizer_create();
    Buffer input = {0}, example = {0};
    buffer_append_utf8(&input, (Text){(const char *)data, size});
    Text answer = buffer_text(&input);
    Json source = {JSON_STRING, .key = TEXT("tokenizer.chat_template"),
                   .text = text_take_until(&answer, 0)};
    Checkpoint checkpoint = {.path = "no model",
                             .metadata = &(Json){JSON_OBJECT, .count = 1, .items = &source}};
    Error error;
    ChatTemplate *chat = chat_template_load(&checkpoint, (ChatChoice){0}, TEXT("<s>"), TEXT("</s>"),
                                            tokenizer, &error);
    TurnRig rig = {0};
    if (chat && turn_rig_open(&rig, chat, json_parse(&rig.arena, text_of(body), &error))) {
        turn_append_example_call(&example, chat_template_calls(chat));
        check_answer(&rig, buffer_text(&example));
        check_answer(&rig, answer);
    }
    turn_rig_free(&rig);
    chat_template_free(chat);
    buffer_free(&example);
    buffer_free(&input);
    return 0;
}
