// Writes the one grammar of a turn:
//
//   root   ::= [thinking] answer | thinking that ends in calls
//   answer ::= calls | content [calls]      as far as the rules and the format allow each
//   calls  ::= opener call (between call)*  where each tool has a `call` of its own
//
// That of the Harmony format is in harmony_root.c, and that of loose calls in loose.c.
#include <ctype.h>
#include <stdio.h>

#include "base/common.h"
#include "engine/text/grammar/characters.h"
#include "engine/text/turn/loose.h"

enum { MAX_TOOLS = 1024, MAX_PREFILL_BYTES = 1 << 18 };

// ---- Calls ----

// Defines `rule` as `markup`, after `optional` if that is not NULL.
static void put_after_optional(Writer *writer, const char *rule, const char *optional,
                               const char *markup) {
    buffer_printf(&writer->gbnf, "%s ::=", rule);
    if (optional) {
        put(writer, " (");
        put_markup(writer, optional);
        put(writer, ")?");
    }
    put_markup(writer, markup);
    put(writer, "\n");
}

static void put_calls(Writer *writer) {
    const CallFormat *format = writer->plan->format.calls;
    bool repeats = may_call_again(writer->plan);
    buffer_printf(&writer->gbnf, "calls ::= calls-start call%s calls-end\ncalls-start ::= (",
                  repeats ? " (next-call call)*" : "");
    for (size_t i = 0; i < TURN_MAX_OPENERS && format->openers[i]; i++) {
        if (i) put(writer, " |");
        put_markup(writer, format->openers[i]);
    }
    put(writer, ")");
    put_markup(writer, format->before_name);
    if (repeats) {
        put(writer, "\nnext-call ::=");
        put_markup(writer, format->between);
        if (turn_untagged_between(format)) put(writer, " | blank (calls-start | untagged-start)");
    }
    put(writer, "\ncalls-end ::= (");
    put_markup(writer, format->end);
    // Without the blank, a model that ends its line would be forced into another call.
    put(writer, format->may_omit_end ? ")? blank\n" : ") blank\n");
    buffer_printf(&writer->gbnf,
                  format->has_short_ids ? "id ::= [0-9A-Za-z]{%d}\n"
                                        : "id ::= [0-9A-Za-z_\\x2d]{1,%d}\n",
                  format->has_short_ids ? TURN_SHORT_ID_BYTES : TURN_MAX_ID_BYTES);
    buffer_printf(&writer->gbnf, "index ::= [0-9]{1,%d}\n", TURN_MAX_INDEX_BYTES);
    put_after_optional(writer, "before-arguments", format->id_marker, format->before_arguments);
    put_after_optional(writer, "after-arguments", format->id_member, format->after_arguments);
    loose_put_rules(writer);
}

// ---- Content ----

// Defines `rule` as any text that does not start, blanks aside, with one of the markers: it
// follows a marker for a while, and then ends or goes where none of them goes.
static void put_text_not_starting(Writer *writer, const char *rule, const Text *markers,
                                  size_t count) {
    buffer_printf(&writer->gbnf, "%s ::= [ \\t\\r\\n]* (\"\"", rule);
    for (size_t i = 0; i < count; i++) {
        for (size_t size = 0; size < markers[i].size; size++) {
            if (byte_continues_character(markers[i].data[size])) continue;
            Text start = text_slice(markers[i], 0, size);
            put(writer, " |");
            put_literal(writer, start);
            put(writer, size ? " ([^" : " ([^ \\t\\r\\n");
            for (size_t other = 0; other < count; other++) {
                if (!text_starts_with(markers[other], start)) continue;
                Text rest = text_slice(markers[other], size, markers[other].size);
                uint32_t character;
                if (scan_character(&rest, &character))
                    buffer_printf(&writer->gbnf, "\\U%08x", character);
            }
            put(writer, "] .*)?");
        }
    }
    put(writer, ")\n");
}

// Copies a request's own grammar, with a prefix on each rule's name so that it fits in this one.
// The elements that start with '%' are for schemas and tools alone: the checker trusts their
// places.
static bool put_renamed_grammar(Writer *writer, Text gbnf) {
    static const char opening[] = "\"[<{#", closing[] = "\"]>}\n";
    char end = 0; // of the terminal, count or comment that is being copied
    bool in_name = false;
    for (size_t at = 0; at < gbnf.size; at++) {
        char byte = gbnf.data[at];
        if (!end && byte == '%')
            return error_set(writer->error, ERROR_INVALID,
                             "the grammar has a stray '%%' at byte %zu", at);
        bool was_in_name = in_name;
        in_name = !end && (isalnum((uint8_t)byte) || byte == '-' || byte == '_');
        if (in_name && !was_in_name) put(writer, "grammar-");
        size_t escaped = byte == '\\' && (end == '"' || end == ']') && at + 1 < gbnf.size;
        buffer_append(&writer->gbnf, gbnf.data + at, 1 + escaped);
        at += escaped;
        const char *found = memchr(opening, byte, sizeof opening - 1);
        if (!end && found) {
            end = closing[found - opening];
        } else if (byte == end) {
            end = 0;
        }
    }
    put(writer, "\nresponse ::= grammar-root\n");
    return true;
}

static bool put_response(Writer *writer) {
    const TurnRules *rules = &writer->plan->rules;
    if (rules->response == RESPONSE_GBNF) return put_renamed_grammar(writer, rules->gbnf);
    if (rules->response == RESPONSE_TEXT) return true;
    const Json *schema = rules->response == RESPONSE_JSON_SCHEMA ? rules->schema : NULL;
    return schema_append_part(&writer->work, &writer->gbnf, "response", schema, NULL,
                              SCHEMA_RESPONSE, writer->error);
}

// Defines `rule` as what follows the thinking. If there was none, free text in it does not start
// with a thought's marker.
static void put_answer(Writer *writer, const char *rule, bool is_unthought) {
    const CallFormat *format = writer->plan->format.calls;
    const TurnRules *rules = &writer->plan->rules;
    buffer_printf(&writer->gbnf, "%s ::= ", rule);
    if (!format) {
        put(writer, "content-open response content-close\n");
    } else if (rules->tool_choice != TOOL_CHOICE_AUTO) {
        put(writer, "blank calls\n");
    } else if (rules->response != RESPONSE_TEXT) {
        put(writer, "blank calls | content-open response content-close\n");
    } else {
        const ThinkingMarkers *thinking = &writer->plan->format.thinking;
        Text markers[TURN_MAX_OPENERS + 2] = {thinking->open, thinking->close};
        size_t count = !is_unthought ? 0 : format->only_at_start ? 2 : 1;
        for (size_t i = 0; i < TURN_MAX_OPENERS && format->openers[i]; i++)
            markers[count++] = text_of(format->openers[i]);
        char text[RULE_NAME_BYTES];
        snprintf(text, sizeof text, "%s-text", rule);
        // Loose calls are text as well, but only as calls may they hold control tokens.
        buffer_printf(&writer->gbnf, "content-open %s content-close %s\n", text,
                      format->only_at_start ? "| blank calls"
                                            : "(calls | late-calls)? | gap loose-calls");
        if (format->only_at_start) {
            put_text_not_starting(writer, text, markers, count);
        } else {
            grammar_append_text_without(&writer->gbnf, text, markers, count);
        }
    }
}

// Defines `rule` as a marker that the template puts at one side of content, or nothing.
static void put_wrapper(Writer *writer, const char *rule, Text marker) {
    buffer_printf(&writer->gbnf, "%s ::= \"\"", rule);
    if (marker.size) {
        put(writer, " | blank");
        put_markup(writer, marker.data);
        put(writer, " blank");
    }
    put(writer, "\n");
}

static void put_root(Writer *writer) {
    const TurnPlan *plan = writer->plan;
    const ThinkingMarkers *markers = &plan->format.thinking;
    put(writer, "root ::=");
    if (plan->thinking == THINKING_MAY_OPEN) {
        put(writer, " unthought | blank thought-close blank answer | blank");
        put_markup(writer, markers->open.data);
    }
    if (plan->thinking == THINKING_NEVER) {
        put(writer, plan->after_marker ? " blank answer\n" : " answer\n");
    } else {
        buffer_printf(&writer->gbnf, " thought (thought-close blank answer%s)\n",
                      plan->format.calls ? " | thought-calls" : "");
        put_markup_rule(writer, "thought-close", markers->close.data);
    }
    put_wrapper(writer, "content-open", plan->format.content_open);
    put_wrapper(writer, "content-close", plan->format.content_close);
    put_answer(writer, "answer", false);
    if (plan->thinking == THINKING_MAY_OPEN) put_answer(writer, "unthought", true);
    if (plan->format.calls) put_calls(writer);
}

// A thought is free text, which may also hold the control tokens of calls. So this comes last, when
// those are all known.
static void put_thought(Writer *writer) {
    Text close = writer->plan->format.thinking.close;
    put(writer, "thought ::= thought-text");
    size_t count = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&writer->spelled, int32_t); i++) {
        int32_t token = BUFFER_ITEMS(&writer->spelled, int32_t)[i];
        Text piece = tokenizer_piece(writer->tokenizer, token);
        if (writer->plan->format.calls && !memmem(close.data, close.size, piece.data, piece.size))
            buffer_printf(&writer->gbnf, "%s<[%d]>", count++ ? " | " : " ((", token);
    }
    put(writer, count ? ") thought-text)*\n" : "\n");
    grammar_append_text_without(&writer->gbnf, "thought-text", &close, 1);
}

// ---- The plan ----

static bool check_tools(const TurnRules *rules, const char **field, Error *error) {
    *field = "tool_choice";
    if (rules->tool_choice == TOOL_CHOICE_REQUIRED && !rules->tools)
        return error_set(error, ERROR_INVALID, "a tool call is required, but there are no tools");
    if (rules->tool_choice == TOOL_CHOICE_NAMED &&
        !turn_find_function(rules->tools, rules->tool_name))
        return error_set(error, ERROR_INVALID, "there is no tool named '%.*s'",
                         TEXT_ARGS(rules->tool_name));
    *field = "tools";
    return !rules->tools || rules->tools->count <= MAX_TOOLS ||
           error_set(error, ERROR_INVALID, "there are more than %d tools", MAX_TOOLS);
}

static bool keep_results(TurnPlan *plan, const Writer *writer) {
    if (writer->gbnf.failed || writer->spelled.failed) return error_memory(writer->error);
    plan->grammar =
        (Text){arena_copy(writer->arena, buffer_text(&writer->gbnf)), writer->gbnf.size};
    plan->spelled_tokens = (void *)arena_copy(writer->arena, buffer_text(&writer->spelled));
    plan->spelled_token_count = BUFFER_COUNT(&writer->spelled, int32_t);
    return (plan->grammar.data && plan->spelled_tokens) || error_memory(writer->error);
}

// A format holds for the prefill and the answer together, so the grammar starts after the prefill.
// One of the request's own that cannot start with the prefill is meant for the answer alone.
static bool join_prefill(TurnPlan *plan, Text prefill, Error *error) {
    bool is_json = plan->rules.response != RESPONSE_GBNF;
    if (is_json) prefill = turn_trim_start(prefill);
    if (prefill.size > MAX_PREFILL_BYTES)
        return error_set(error, ERROR_INVALID, "beside a format, a prefill may have %d bytes",
                         MAX_PREFILL_BYTES);
    Error cause = {0};
    Matcher *matcher = matcher_create_alone(plan->tokenizer, plan->grammar, "root", &cause);
    size_t size = matcher ? matcher_accept_text(matcher, prefill, &cause) : 0;
    matcher_free(matcher);
    if (cause.kind) return error_set(error, cause.kind, "%s", cause.message);
    if (size == prefill.size) plan->grammar_prefix = prefill;
    return size == prefill.size || !is_json ||
           error_set(error, ERROR_INVALID,
                     "the assistant's last message is continued, so it must start the JSON of the "
                     "response format, but it leaves that after %zu bytes",
                     size);
}

bool turn_plan(TurnPlan *plan, TurnFormat format, const TurnRules *rules, TurnStart start,
               const Tokenizer *tokenizer, Arena *arena, const char **field, Error *error) {
    if (!check_tools(rules, field, error)) return false;
    bool must_call = turn_may_call(rules) && rules->tool_choice != TOOL_CHOICE_AUTO;
    bool has_prefill = start.prefill.size && rules->response != RESPONSE_TEXT && !must_call;
    if (!turn_may_call(rules) || has_prefill) format.calls = NULL;
    bool has_headers = turn_has_headers(&format.thinking);
    if (format.calls && format.calls->is_message != has_headers)
        return error_set(error, ERROR_UNSUPPORTED,
                         "the chat template writes only one of messages and tool calls in the "
                         "Harmony format");
    *plan = (TurnPlan){.tokenizer = tokenizer,
                       .format = format,
                       .thinking = start.thinking,
                       .after_marker = start.after_marker,
                       .rules = *rules};
    Writer writer = {plan, tokenizer, arena, .error = error};
    // A request's own grammar comes first, so that its lines keep their numbers in messages.
    bool ok = put_response(&writer);
    if (!ok) *field = "response_format";
    put(&writer, "blank ::= [ \\n]{0,4}\n");
    if (has_headers) {
        put_harmony_root(&writer, start.has_budget);
    } else {
        put_root(&writer);
    }
    ok = ok && (!format.calls || put_tools(&writer));
    if (!has_headers && start.thinking != THINKING_NEVER) put_thought(&writer);
    ok = ok && keep_results(plan, &writer);
    buffer_free(&writer.gbnf);
    buffer_free(&writer.spelled);

    // Free text needs only the spelled tokens, and a grammar that stands alone needs no new names.
    if (!format.calls && rules->response == RESPONSE_TEXT) plan->grammar = TEXT("");
    if (!format.calls && rules->response == RESPONSE_GBNF && start.thinking == THINKING_NEVER &&
        !(has_headers && start.after_marker))
        plan->grammar = rules->gbnf;
    if (!ok || !has_prefill) return ok;
    *field = "response_format";
    return join_prefill(plan, start.prefill, error);
}
