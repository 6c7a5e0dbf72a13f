#include "engine/text/turn/loose.h"

#include "base/common.h"
#include "engine/text/turn/formats.h"

// ---- The grammar ----

// Defines `rule` as the markup, after `before`, with any blanks in its gaps.
static void put_spaced(Writer *writer, const char *rule, const char *before, const char *markup) {
    buffer_printf(&writer->gbnf, "%s ::= %s \"\"", rule, before);
    for (Text words = text_of(markup); words.size;) {
        bool has_gap;
        Text word = turn_markup_word(&words, &has_gap);
        const char *copy = arena_copy(writer->arena, word);
        writer->gbnf.failed |= !copy;
        if (copy) put_markup(writer, copy);
        if (has_gap) put(writer, " gap");
    }
    put(writer, "\n");
}

// Bare JSON is a call if it is the whole content. After prose it is rather an example.
static bool may_be_example(const CallFormat *format) {
    return format->syntax == ARGUMENTS_JSON && turn_starts_as_json(turn_untagged_start(format));
}

void loose_put_rules(Writer *writer) {
    const TurnPlan *plan = writer->plan;
    const CallFormat *format = plan->format.calls;
    buffer_printf(&writer->gbnf, "gap ::= [ \\t\\r\\n]{0,%d}\n", TURN_MAX_GAP_BYTES);
    put_markup_rule(writer, "loose-tag", format->openers[0]);
    put_spaced(writer, "tagged-start", "loose-tag", format->before_name);
    put_spaced(writer, "untagged-start", "", turn_untagged_start(format));
    put_spaced(writer, "spaced-head", "", format->before_arguments);
    // The quote that ends a raw string is known by the very next byte.
    const char *gap = format->parameters.text.ends[1] ? "" : "gap";
    put_spaced(writer, "tagged-end", gap, format->after_arguments);
    put_spaced(writer, "untagged-end", gap, format->untagged_end ?: format->after_arguments);
    put_spaced(writer, "spaced-between", "gap", format->between ?: "");
    put(writer, "loose-head ::= before-arguments | spaced-head\n"
                "loose-call ::= open-call (after-arguments | tagged-end | untagged-end)\n");
    // If only one call is allowed, the parser keeps the first.
    buffer_printf(&writer->gbnf, "loose-rest ::= %s gap calls-end gap\n",
                  !format->between ? ""
                  : turn_untagged_between(format)
                      ? "((spaced-between | gap untagged-start) loose-call)*"
                      : "(spaced-between loose-call)*");
    put(writer, "loose-calls ::= untagged-start loose-call loose-rest\n");
    buffer_printf(&writer->gbnf, "late-calls ::= %s\n",
                  !may_be_example(format) ? "loose-calls"
                  : format->untagged_end  ? "untagged-start open-call tagged-end loose-rest"
                                          : "[]");
    if (plan->thinking != THINKING_NEVER)
        put(writer, "thought-calls ::= (tagged-start loose-call loose-rest | late-calls) "
                    "(thought-close gap)?\n");
}

// ---- Reading ----

// Whether `text` starts with the markup and a tool's name.
static Match match_markup(const TurnPlan *plan, Text text, const char *markup, bool is_last) {
    Match match = turn_take_markup(&text, markup, is_last, NULL);
    Text name;
    if (match == MATCH_YES) match = turn_take_name(plan->format.calls, &text, is_last, &name);
    return match == MATCH_YES && !turn_find_function(plan->rules.tools, name) ? MATCH_NO : match;
}

// Where no markup comes before a name, the byte after it tells: `weather[ARGS]`.
static Match match_bare_name(const TurnPlan *plan, Text text, bool is_last) {
    const char *next = plan->format.calls->before_arguments;
    const Json *tools = plan->rules.tools;
    for (size_t i = 0; i < tools->count; i++) {
        Text rest = text;
        Text name = json_text(json_get(json_get(&tools->items[i], "function"), "name"));
        Match match = turn_take_marker(&rest, name, is_last);
        if (match == MATCH_YES) match = turn_take_marker(&rest, (Text){next, *next != 0}, is_last);
        if (match != MATCH_NO) return match;
    }
    return MATCH_NO;
}

Match loose_starts(const TurnPlan *plan, Text text, bool is_last) {
    const char *markup = turn_untagged_start(plan->format.calls);
    return *markup ? match_markup(plan, text, markup, is_last)
                   : match_bare_name(plan, text, is_last);
}

Match loose_find(const TurnPlan *plan, Text text, bool in_thought, bool is_last, size_t *start) {
    const CallFormat *format = plan->format.calls;
    for (*start = 0; *start < text.size; ++*start) {
        Text rest = text_slice(text, *start, text.size);
        Match match = loose_starts(plan, rest, is_last);
        if (match == MATCH_NO && in_thought) {
            match = turn_take_marker(&rest, text_of(format->openers[0]), is_last);
            if (match == MATCH_YES) match = match_markup(plan, rest, format->before_name, is_last);
        }
        if (match != MATCH_NO) return match;
    }
    return MATCH_NO;
}

Match loose_judge(LooseSearch *search, const TurnPlan *plan, LoosePlace place, Text text,
                  bool is_last, size_t *plain_size) {
    static const char *const rules[] = {[LOOSE_IN_THOUGHT] = "thought-calls",
                                        [LOOSE_AS_CONTENT] = "loose-calls",
                                        [LOOSE_AFTER_CONTENT] = "late-calls"};
    Error error = {0};
    Matcher **matcher = &search->matchers[place];
    if (!*matcher)
        *matcher = matcher_create_alone(plan->tokenizer, plan->grammar, rules[place], &error);
    if (*matcher)
        search->size +=
            matcher_accept_text(*matcher, text_slice(text, search->size, text.size), &error);
    search->failed |= error.kind == ERROR_MEMORY;
    if (search->size == text.size && !is_last) return MATCH_MAYBE;
    if (search->size == text.size && matcher_is_complete(*matcher)) return MATCH_YES;
    *plain_size = MAX(search->size, 1);
    search->size = 0;
    if (*matcher) matcher_restart(*matcher);
    return MATCH_NO;
}

void loose_free(LooseSearch *search) {
    for (size_t i = 0; i < COUNT_OF(search->matchers); i++) matcher_free(search->matchers[i]);
}
