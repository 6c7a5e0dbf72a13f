// What a stream gets before the answer ends. The rest of the turn's tests are in tests/oracle.
#include "tests/support/testing.h"
#include "tests/support/turn_rig.h"

#define OWN_TEMPLATE(name) "tests/support/chat_templates/" name ".jinja"

static void append_piece(void *context, const TurnPiece *piece) {
    buffer_append_text(context, piece->text);
}

// `steps` are pairs of a feed and all that it must release, and then NULL.
static void check_stream(const char *template_path, const char *const *steps) {
    static const char body[] =
        "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}], \"tools\": [{\"type\": "
        "\"function\", \"function\": {\"name\": \"write\", \"parameters\": {\"properties\": "
        "{\"text\": {\"type\": \"string\"}}}}}]}";
    Error error;
    TurnRig rig = {0};
    ChatTemplate *chat = turn_rig_load_template(template_path, &error);
    assert_non_null(chat);
    assert_true(turn_rig_open(&rig, chat, json_parse(&rig.arena, text_of(body), &error)));
    TurnParser *parser = turn_parser_create(&rig.query.plan);
    for (; *steps; steps += 2) {
        Buffer released = {0};
        assert_true(turn_parser_feed(parser, text_of(steps[0]), false, append_piece, &released));
        assert_string_equal(buffer_text(&released).data, steps[1]);
        buffer_free(&released);
    }
    turn_parser_free(parser);
    turn_rig_free(&rig);
    chat_template_free(chat);
}

static void text_is_held_back_only_while_it_could_be_a_marker(void **state) {
    (void)state;
    const char *steps[] = {"<thi",   "",   "nk>A </",  "A", "b></think>B <tool",
                           " </b>B", "s>", " <tools>", NULL};
    check_stream(OWN_TEMPLATE("hermes"), steps);
}

static void json_arguments_stream_as_they_come(void **state) {
    (void)state;
    const char *steps[] = {"<tool_call>\n{\"name\": \"wri",
                           "",
                           "te\", \"arguments\": {\"text\": \"a",
                           "write{\"text\": \"a",
                           "b\"}}\n</tool_call>",
                           "b\"}",
                           NULL};
    check_stream(OWN_TEMPLATE("hermes"), steps);
}

static void text_parameter_streams_as_a_json_string(void **state) {
    (void)state;
    const char *steps[] = {"</think><tool_call>\n<function=write>\n",
                           "write{",
                           "<parameter=text>\na\"\n",
                           "\"text\": \"a\\\"",
                           "b\n</parameter>\n</function>",
                           "\\nb\"}",
                           NULL};
    check_stream(OWN_TEMPLATE("parameters"), steps);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_held_back_only_while_it_could_be_a_marker),
        cmocka_unit_test(json_arguments_stream_as_they_come),
        cmocka_unit_test(text_parameter_streams_as_a_json_string),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
