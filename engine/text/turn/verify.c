// Puts a derived format to the test: the template's own samples go through the grammar and the
// parser, as a model's answers would.
#include "base/common.h"
#include "engine/text/grammar/grammar.h"
#include "engine/text/turn/deriver.h"

#define TOOL(letter)                                                                               \
    "{\"function\": {\"name\": \"" MARK_TOOL letter "\", \"parameters\": {\"properties\": {"       \
    "\"" MARK_NUMBER_KEY "\": {\"type\": \"integer\"}, \"" MARK_TEXT_KEY "\": {\"type\": "         \
    "\"string\"}, \"" MARK_LIST_KEY "\": {\"type\": \"array\"}}}}}"

// Writes `, ["NAME", ARGUMENTS` for each call, after a bracket that closes the one before it.
// Anything but a call makes that no JSON.
static void add_piece(void *context, const TurnPiece *piece) {
    if (piece->kind == TURN_CALL) {
        buffer_printf(context, "], [\"%.*s\", ", TEXT_ARGS(piece->text));
    } else {
        buffer_append_text(context, piece->kind == TURN_ARGUMENTS ? piece->text : TEXT("?"));
    }
}

static bool reads_back(Deriver *deriver, const TurnPlan *plan, Text answer, TurnSample sample) {
    Buffer read = {0};
    buffer_append_text(&read, TEXT("[["));
    TurnParser *parser = turn_parser_create(plan);
    deriver->failed |= !parser || !turn_parser_feed(parser, answer, true, add_piece, &read);
    turn_parser_free(parser);
    buffer_append_text(&read, TEXT("]]"));
    Arena arena = {0};
    Error error = {0};
    const Json *calls = json_parse(&arena, buffer_text(&read), &error);
    deriver->failed |= read.failed || error.kind == ERROR_MEMORY;
    bool ok = calls && calls->count == 1 + (size_t)sample.call_count;
    for (size_t i = 1; ok && i < calls->count; i++) {
        const Json *call = &calls->items[i];
        buffer_truncate(&read, 0);
        if (call->count == 2) turn_append_json(&read, &call->items[1]);
        ok = text_is(buffer_text(&read), sample.arguments);
    }
    deriver->failed |= read.failed;
    arena_free(&arena);
    buffer_free(&read);
    return ok;
}

static bool verify_sample(Deriver *deriver, const TurnPlan *plan, Matcher *matcher,
                          TurnSample sample, Error *error) {
    Text text = render_sample(deriver, sample), lead = cut_before(text, MARK_TOOL);
    if (!lead.data) return false;
    Text answer =
        skip_empty_thought(deriver, text_slice(text, header_size(deriver, lead), text.size));
    answer = before_turn_end(deriver, answer, NULL);
    matcher_restart(matcher);
    return matcher_accept_text(matcher, answer, error) == answer.size &&
           matcher_is_complete(matcher) && reads_back(deriver, plan, answer, sample);
}

bool verify_calls(Deriver *deriver, const CallFormat *format) {
    static const char *const arguments[] = {NO_ARGUMENTS, TWO_ARGUMENTS, ODD_ARGUMENT,
                                            LIST_ARGUMENT};
    Arena arena = {0};
    Error error = {0};
    TurnRules rules = {json_parse(&arena, TEXT("[" TOOL("a") ", " TOOL("b") "]"), &error),
                       TOOL_CHOICE_REQUIRED, .parallel = true};
    TurnPlan plan;
    const char *field;
    Matcher *matcher = NULL;
    if (rules.tools && turn_plan(&plan, (TurnFormat){format}, &rules, (TurnStart){THINKING_NEVER},
                                 deriver->tokenizer, &arena, &field, &error))
        matcher = matcher_create_alone(deriver->tokenizer, plan.grammar, "root", &error);
    bool ok = matcher != NULL;
    for (size_t i = 0; ok && i < COUNT_OF(arguments); i++) {
        for (int count = 1; ok && count <= (format->between ? 2 : 1); count++)
            ok =
                verify_sample(deriver, &plan, matcher,
                              (TurnSample){.call_count = count, .arguments = arguments[i]}, &error);
    }
    deriver->failed |= error.kind == ERROR_MEMORY;
    matcher_free(matcher);
    arena_free(&arena);
    return ok;
}
