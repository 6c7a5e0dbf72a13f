#include "engine/text/turn/loose.h"

#include "base/common.h"
#include "engine/text/turn/formats.h"

// ---- The grammar ----

void loose_put_rules(Writer *writer) {
    const TurnPlan *plan = writer->plan;
    const CallFormat *format = plan->format.calls;
    put_markup_rule(writer, "untagged-start", turn_untagged_start(format) ?: format->openers[0]);
    put_markup_rule(writer, "untagged-end", format->untagged_end ?: format->after_arguments);
    put(writer, "loose-call ::= open-call (after-arguments | untagged-end)\n");
    buffer_printf(&writer->gbnf, "loose-rest ::= loose-call%s calls-end\n",
                  may_call_again(plan) ? " (next-call loose-call)*" : "");
    put(writer, "loose-calls ::= untagged-start loose-rest\n");
    if (plan->thinking != THINKING_NEVER)
        put(writer, "thought-calls ::= (calls-start | untagged-start) loose-rest "
                    "(thought-close blank)?\n");
}

// ---- Reading ----

// Whether `text` starts with the two markers and a tool's name.
static Match match_start(const TurnPlan *plan, Text text, const char *first, const char *second,
                         bool is_last) {
    Match match = turn_take_marker(&text, text_of(first), is_last);
    if (match == MATCH_YES) match = turn_take_marker(&text, text_of(second), is_last);
    Text name;
    if (match == MATCH_YES) match = turn_take_name(plan->format.calls, &text, is_last, &name);
    return match == MATCH_YES && !turn_find_function(plan->rules.tools, name) ? MATCH_NO : match;
}

Match loose_find(const TurnPlan *plan, Text text, bool in_thought, bool is_last, size_t *start) {
    const CallFormat *format = plan->format.calls;
    const char *untagged = turn_untagged_start(format);
    for (*start = 0; *start < text.size; ++*start) {
        Text rest = text_slice(text, *start, text.size);
        Match match = untagged ? match_start(plan, rest, untagged, "", is_last) : MATCH_NO;
        if (match == MATCH_NO && in_thought)
            match = match_start(plan, rest, format->openers[0], format->before_name, is_last);
        if (match != MATCH_NO) return match;
    }
    return MATCH_NO;
}

// JSON without any tag is a call if it is the whole content. After prose it is rather an example.
static bool is_example(const CallFormat *format, LoosePlace place, Text text) {
    return place == LOOSE_AFTER_CONTENT && format->syntax == ARGUMENTS_JSON &&
           !text_ends_with(turn_trim_end(text), text_of(format->after_arguments));
}

Match loose_judge(LooseSearch *search, const TurnPlan *plan, LoosePlace place, Text text,
                  bool is_last, size_t *plain_size) {
    Error error = {0};
    bool in_thought = place == LOOSE_IN_THOUGHT;
    Matcher **matcher = &search->matchers[in_thought];
    if (!*matcher)
        *matcher = matcher_create_alone(plan->tokenizer, plan->grammar,
                                        in_thought ? "thought-calls" : "loose-calls", &error);
    if (*matcher)
        search->size +=
            matcher_accept_text(*matcher, text_slice(text, search->size, text.size), &error);
    search->failed |= error.kind == ERROR_MEMORY;
    if (search->size == text.size && !is_last) return MATCH_MAYBE;
    if (search->size == text.size && matcher_is_complete(*matcher) &&
        !is_example(plan->format.calls, place, text))
        return MATCH_YES;
    *plain_size = MAX(search->size, 1);
    search->size = 0;
    if (*matcher) matcher_restart(*matcher);
    return MATCH_NO;
}

void loose_free(LooseSearch *search) {
    for (size_t i = 0; i < COUNT_OF(search->matchers); i++) matcher_free(search->matchers[i]);
}
