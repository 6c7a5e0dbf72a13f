// A state machine over the text that has come but is not yet read. Each step either moves on, or
// waits because that text could still become a marker, so little is ever looked at twice.
#include <stdlib.h>

#include "base/common.h"
#include "engine/text/turn/delimited.h"
#include "engine/text/turn/formats.h"
#include "engine/text/turn/harmony.h"
#include "engine/text/turn/loose.h"
#include "engine/text/turn/parameters.h"

// Gives false to wait for more text.
typedef bool Step(TurnParser *parser);

struct TurnParser {
    const TurnPlan *plan;
    Step *step;
    Buffer held;                // what earlier feeds left unread
    Buffer blanks;              // that were read, and are dropped if a marker comes next
    Buffer content_end;         // that may be the marker that closes the content
    bool trims_start;           // blanks that come next are dropped
    TurnPieceKind message_kind; // of the last Harmony message
    bool has_content;
    bool is_cut; // see turn_parser_mark_cut

    LooseSearch loose;
    LoosePlace loose_place;
    size_t fed_size, plain_end; // no loose call starts before the second, as counted by the first

    const char *opener, *before_name; // of the call that may be starting
    size_t depth;                     // of JSON arguments
    bool in_string, in_escape;
    ParameterReader parameters;
    DelimitedReader delimited;
    Buffer arguments; // converted, and about to be sent

    // During a feed.
    Text rest;
    bool is_last;
    TurnSink *sink;
    void *context;
};

static Step read_content_start, read_content, read_call_head, read_call_end, read_header,
    read_loose_calls;

static bool go_to(TurnParser *parser, Step *step) {
    parser->step = step;
    return true;
}

// ---- Taking text ----

static Text take(Text *text, size_t size) {
    Text taken = text_slice(*text, 0, size);
    *text = text_slice(*text, size, text->size);
    return taken;
}

static Match take_marker(const TurnParser *parser, Text *text, Text marker) {
    return turn_take_marker(text, marker, parser->is_last);
}

static bool take_until(TurnParser *parser, Text marker, bool is_last, Text *before) {
    return turn_take_until(&parser->rest, marker, is_last, before);
}

// ---- Giving pieces ----

static void give_now(const TurnParser *parser, TurnPieceKind kind, Text text) {
    if (text.size) parser->sink(parser->context, &(TurnPiece){kind, text, TEXT("")});
}

// Holds back the end of the content while that may be its closing marker, with blanks around it.
static void give_wrapped_content(TurnParser *parser, Text text) {
    Buffer *held = &parser->content_end;
    Text close = parser->plan->format.content_close;
    buffer_append_text(held, text);
    if (!turn_trim_end(text).size) return;
    Text rest = buffer_text(held), solid = turn_trim_end(rest);
    size_t size = solid.size - MIN(solid.size, close.size);
    while (!text_ends_with(solid, close) && size < solid.size &&
           !text_starts_with(close, text_slice(rest, size, rest.size)))
        size++;
    solid = turn_trim_end(text_slice(rest, 0, size));
    give_now(parser, TURN_CONTENT, solid);
    buffer_drop_front(held, solid.size);
}

static void end_content(TurnParser *parser) {
    Text held = buffer_text(&parser->content_end), close = parser->plan->format.content_close;
    if (!text_equal(turn_trim_start(turn_trim_end(held)), close))
        give_now(parser, TURN_CONTENT, held);
    buffer_truncate(&parser->content_end, 0);
}

static void give(TurnParser *parser, TurnPieceKind kind, Text text) {
    if (kind == TURN_CONTENT && parser->plan->format.content_close.size) {
        give_wrapped_content(parser, text);
    } else {
        give_now(parser, kind, text);
    }
}

static void give_buffer(TurnParser *parser, TurnPieceKind kind, Buffer *buffer) {
    give(parser, kind, buffer_text(buffer));
    buffer_truncate(buffer, 0);
}

// Keeps the blanks at the end back.
static void give_trimmed(TurnParser *parser, TurnPieceKind kind, Text text) {
    if (parser->trims_start) text = turn_trim_start(text);
    Text solid = take(&text, turn_trim_end(text).size);
    if (solid.size) {
        give_buffer(parser, kind, &parser->blanks);
        give(parser, kind, solid);
        parser->trims_start = false;
        parser->has_content |= kind == TURN_CONTENT;
    }
    buffer_append_text(&parser->blanks, text);
}

// In one piece with the blanks around it, so that a token such as ".\n" makes one event.
static void give_all_content(TurnParser *parser) {
    Text text = take(&parser->rest, parser->rest.size);
    if (parser->trims_start) text = turn_trim_start(text);
    if (turn_trim_end(text).size) {
        parser->trims_start = false;
        parser->has_content = true;
    }
    buffer_append_text(&parser->blanks, text);
    give_buffer(parser, TURN_CONTENT, &parser->blanks);
}

static void take_blanks(TurnParser *parser) {
    size_t size = parser->rest.size - turn_trim_start(parser->rest).size;
    give_trimmed(parser, TURN_CONTENT, take(&parser->rest, size));
}

static bool pass_marker(TurnParser *parser, Step *next) {
    buffer_truncate(&parser->blanks, 0);
    parser->trims_start = true;
    return go_to(parser, next);
}

// ---- Thinking and content ----

typedef enum { UNTIL_WAITING, UNTIL_MARKER, UNTIL_LOOSE_CALL } Until;

// Gives thinking or content up to `marker`, which it takes too, or up to what may be a loose call.
static Until give_until(TurnParser *parser, TurnPieceKind kind, Text marker) {
    bool in_thought = kind == TURN_REASONING;
    size_t read_size = parser->fed_size - parser->rest.size, size = parser->rest.size;
    Match loose = MATCH_NO;
    if (parser->plan->format.calls) {
        size_t plain_size = MIN(MAX(parser->plain_end, read_size) - read_size, size);
        loose = loose_find(parser->plan, text_slice(parser->rest, plain_size, size), in_thought,
                           parser->is_last, &size);
        size += plain_size;
    }
    Text searched = text_slice(parser->rest, 0, size), text;
    bool is_found =
        turn_take_until(&searched, marker, parser->is_last || loose == MATCH_YES, &text);
    take(&parser->rest, size - searched.size);
    give_trimmed(parser, kind, text);
    if (is_found) return UNTIL_MARKER;
    parser->loose_place = in_thought            ? LOOSE_IN_THOUGHT
                          : parser->has_content ? LOOSE_AFTER_CONTENT
                                                : LOOSE_AS_CONTENT;
    if (loose == MATCH_YES) return UNTIL_LOOSE_CALL;
    if (parser->is_last) give_buffer(parser, kind, &parser->blanks);
    return UNTIL_WAITING;
}

static bool read_thinking(TurnParser *parser) {
    Until until = give_until(parser, TURN_REASONING, parser->plan->format.thinking.close);
    if (until == UNTIL_MARKER) return pass_marker(parser, read_content_start);
    return until == UNTIL_LOOSE_CALL && go_to(parser, read_loose_calls);
}

// A model that skips its thought may write only the closing marker.
static bool read_thinking_start(TurnParser *parser) {
    const ThinkingMarkers *markers = &parser->plan->format.thinking;
    take_blanks(parser);
    Match match = take_marker(parser, &parser->rest, markers->open);
    if (match != MATCH_NO) return match == MATCH_YES && pass_marker(parser, read_thinking);
    match = take_marker(parser, &parser->rest, markers->close);
    if (match != MATCH_NO) return match == MATCH_YES && pass_marker(parser, read_content_start);
    return go_to(parser, read_content_start);
}

static bool start_call(TurnParser *parser, const char *opener, const char *before_name) {
    parser->opener = opener;
    parser->before_name = before_name;
    return go_to(parser, read_call_head);
}

static bool read_content_start(TurnParser *parser) {
    const CallFormat *format = parser->plan->format.calls;
    Text open = parser->plan->format.content_open;
    if (format || open.size) take_blanks(parser);
    Match wrapped = open.size ? take_marker(parser, &parser->rest, open) : MATCH_NO;
    if (wrapped != MATCH_NO) return wrapped == MATCH_YES && pass_marker(parser, read_content);
    if (!format) return go_to(parser, read_content);
    for (size_t i = 0; i < TURN_MAX_OPENERS && format->openers[i]; i++) {
        Match match = take_marker(parser, &parser->rest, text_of(format->openers[i]));
        if (match == MATCH_MAYBE) return false;
        if (match == MATCH_YES) return start_call(parser, format->openers[i], format->before_name);
    }
    if (!format->only_at_start || parser->plan->rules.response != RESPONSE_TEXT)
        return go_to(parser, read_content);
    Match loose = loose_starts(parser->plan, parser->rest, parser->is_last);
    parser->loose_place = LOOSE_AS_CONTENT;
    return loose != MATCH_MAYBE &&
           go_to(parser, loose == MATCH_YES ? read_loose_calls : read_content);
}

static bool read_content(TurnParser *parser) {
    const CallFormat *format = parser->plan->format.calls;
    // Formatted content may hold a marker in one of its strings.
    if (!format || format->only_at_start || parser->plan->rules.response != RESPONSE_TEXT) {
        give_all_content(parser);
        return false;
    }
    Until until = give_until(parser, TURN_CONTENT, text_of(format->openers[0]));
    if (until == UNTIL_MARKER) return start_call(parser, format->openers[0], format->before_name);
    return until == UNTIL_LOOSE_CALL && go_to(parser, read_loose_calls);
}

static bool read_loose_calls(TurnParser *parser) {
    const CallFormat *format = parser->plan->format.calls;
    size_t plain_size = 0;
    Match match = loose_judge(&parser->loose, parser->plan, parser->loose_place, parser->rest,
                              parser->is_last, &plain_size);
    if (match == MATCH_MAYBE) return false;
    if (match == MATCH_YES && parser->is_cut && parser->loose_place == LOOSE_IN_THOUGHT) {
        match = MATCH_NO;
        plain_size = parser->rest.size;
    }
    if (match == MATCH_NO) {
        parser->plain_end = parser->fed_size - parser->rest.size + plain_size;
        return go_to(parser,
                     parser->loose_place == LOOSE_IN_THOUGHT ? read_thinking : read_content);
    }
    if (take_marker(parser, &parser->rest, text_of(format->openers[0])) == MATCH_YES)
        return start_call(parser, format->openers[0], format->before_name);
    return start_call(parser, "", turn_untagged_start(format));
}

// ---- Arguments ----

static bool read_json_arguments(TurnParser *parser) {
    size_t size = 0;
    bool is_whole = false;
    while (size < parser->rest.size && !is_whole) {
        char byte = parser->rest.data[size++];
        if (parser->in_string) {
            parser->in_string = parser->in_escape || byte != '"';
            parser->in_escape = !parser->in_escape && byte == '\\';
        } else {
            parser->in_string = byte == '"';
            parser->depth += byte == '{';
            is_whole = byte == '}' && parser->depth && !--parser->depth;
        }
    }
    give(parser, TURN_ARGUMENTS, take(&parser->rest, size));
    return is_whole && go_to(parser, read_call_end);
}

static bool read_delimited_arguments(TurnParser *parser) {
    bool is_whole = delimited_read(&parser->delimited, &parser->rest, &parser->arguments);
    give_buffer(parser, TURN_ARGUMENTS, &parser->arguments);
    return is_whole && go_to(parser, read_call_end);
}

static bool read_parameters(TurnParser *parser) {
    bool is_whole =
        parameters_read(&parser->parameters, &parser->rest, parser->is_last, &parser->arguments);
    give_buffer(parser, TURN_ARGUMENTS, &parser->arguments);
    return is_whole && go_to(parser, read_call_end);
}

// ---- Calls ----

// All from the opener to the arguments.
static Match take_call_head(const TurnParser *parser, Text *text, TurnPiece *call) {
    const CallFormat *format = parser->plan->format.calls;
    bool is_last = parser->is_last;
    Match match = turn_take_markup(text, parser->before_name, is_last, &call->id);
    if (match == MATCH_YES) match = turn_take_name(format, text, is_last, &call->text);
    if (match != MATCH_YES) return match;
    if (!text->size) return MATCH_NO; // the name may have been cut short
    if (format->id_marker) {
        Text id = call->id;
        match = turn_take_markup(text, format->id_marker, is_last, &id);
        if (match == MATCH_MAYBE) return match;
        if (match == MATCH_YES) call->id = id;
    }
    match = turn_take_markup(text, format->before_arguments, is_last, &call->id);
    // Where no markup follows the name, only the brace shows that this is a call.
    if (match != MATCH_YES || *format->before_arguments || format->syntax == ARGUMENTS_PARAMETERS)
        return match;
    return take_marker(parser, &(Text){text->data, text->size}, TEXT("{"));
}

static bool give_call(TurnParser *parser, const TurnPiece *call, const Json *function) {
    const CallFormat *format = parser->plan->format.calls;
    buffer_truncate(&parser->blanks, 0);
    end_content(parser);
    parser->sink(parser->context, call);
    if (format->syntax == ARGUMENTS_JSON) return go_to(parser, read_json_arguments);
    if (format->syntax == ARGUMENTS_DELIMITED) {
        parser->delimited.delimiter = text_of(format->delimiter);
        return go_to(parser, read_delimited_arguments);
    }
    parameters_start(&parser->parameters, format, function, &parser->arguments);
    return go_to(parser, read_parameters);
}

static bool read_call_head(TurnParser *parser) {
    Text rest = parser->rest;
    TurnPiece call = {TURN_CALL, TEXT(""), TEXT("")};
    Match match = take_call_head(parser, &rest, &call);
    if (match == MATCH_MAYBE) return false;
    const Json *function =
        match == MATCH_YES ? turn_find_function(parser->plan->rules.tools, call.text) : NULL;
    if (!function) {
        // What was judged a loose call is not to be found again.
        if (!*parser->opener) parser->plain_end = parser->fed_size - parser->rest.size + 1;
        give_trimmed(parser, TURN_CONTENT, text_of(parser->opener));
        return go_to(parser, read_content);
    }
    parser->rest = rest;
    return give_call(parser, &call, function);
}

static bool read_nothing(TurnParser *parser) {
    take(&parser->rest, parser->rest.size);
    return false;
}

// The grammar allows nothing but markers here.
static bool read_between(TurnParser *parser) {
    const CallFormat *format = parser->plan->format.calls;
    Text between = turn_trim_start(text_of(turn_untagged_between(format) ?: format->between));
    Text end = turn_trim_start(text_of(format->end));
    bool may_be_end = end.size && text_starts_with(end, turn_trim_end(between));
    for (; (parser->rest = turn_trim_start(parser->rest)).size; take(&parser->rest, 1)) {
        Text rest = parser->rest;
        Match match =
            may_be_end ? turn_take_markup(&rest, end.data, parser->is_last, NULL) : MATCH_NO;
        if (match != MATCH_NO) return match == MATCH_YES && go_to(parser, read_nothing);
        match = turn_take_markup(&rest, between.data, parser->is_last, NULL);
        if (match != MATCH_NO) return match == MATCH_YES && start_call(parser, "", between.data);
    }
    return false;
}

static bool read_call_end(TurnParser *parser) {
    if (!may_call_again(parser->plan)) return go_to(parser, read_nothing);
    Text markup = turn_trim_start(text_of(parser->plan->format.calls->after_arguments));
    parser->rest = turn_trim_start(parser->rest);
    return take_marker(parser, &parser->rest, markup) != MATCH_MAYBE && go_to(parser, read_between);
}

// ---- Harmony's messages ----

static bool read_message(TurnParser *parser) {
    const TurnRules *rules = &parser->plan->rules;
    bool must_call = turn_may_call(rules) && rules->tool_choice != TOOL_CHOICE_AUTO;
    if (parser->message_kind == TURN_CONTENT && rules->response != RESPONSE_TEXT && !must_call)
        return go_to(parser, read_content);
    Text text;
    bool is_closed = take_until(parser, TEXT(HARMONY_END), parser->is_last, &text);
    give_trimmed(parser, parser->message_kind, text);
    if (parser->trims_start) return is_closed && go_to(parser, read_header); // it is empty so far
    if (is_closed) {
        pass_marker(parser, read_header);
        buffer_append_text(&parser->blanks, TEXT("\n\n")); // in case more of its kind follows
    } else if (parser->is_last) {
        give_buffer(parser, parser->message_kind, &parser->blanks);
    }
    return is_closed;
}

// A header that is cut short is only markup, and is dropped.
static bool read_header(TurnParser *parser) {
    const TurnPlan *plan = parser->plan;
    HarmonyHeader header;
    if (!harmony_read_header(parser->rest, &header)) return false;
    take(&parser->rest, header.size);
    const Json *function = plan->format.calls && header.function.size
                               ? turn_find_function(plan->rules.tools, header.function)
                               : NULL;
    if (function)
        return give_call(parser, &(TurnPiece){TURN_CALL, header.function, TEXT("")}, function);
    if (!header.is_analysis && parser->message_kind == TURN_REASONING) {
        parser->message_kind = TURN_CONTENT;
        buffer_truncate(&parser->blanks, 0);
    }
    parser->trims_start = true;
    return go_to(parser, read_message);
}

// ---- The parser ----

static Step *first_step(const TurnPlan *plan) {
    bool has_headers = turn_has_headers(&plan->format.thinking);
    if (plan->thinking == THINKING_IS_OPEN) return has_headers ? read_message : read_thinking;
    if (plan->thinking == THINKING_MAY_OPEN) return has_headers ? read_header : read_thinking_start;
    return !has_headers ? read_content_start : plan->after_marker ? read_header : read_message;
}

TurnParser *turn_parser_create(const TurnPlan *plan) {
    TurnParser *parser = calloc(1, sizeof *parser);
    if (!parser) return NULL;
    parser->plan = plan;
    parser->step = first_step(plan);
    parser->message_kind = plan->thinking == THINKING_NEVER ? TURN_CONTENT : TURN_REASONING;
    parser->trims_start = plan->after_marker;
    return parser;
}

void turn_parser_free(TurnParser *parser) {
    if (!parser) return;
    buffer_free(&parser->held);
    buffer_free(&parser->blanks);
    buffer_free(&parser->content_end);
    buffer_free(&parser->parameters.name);
    buffer_free(&parser->delimited.brackets);
    buffer_free(&parser->arguments);
    loose_free(&parser->loose);
    free(parser);
}

void turn_parser_mark_cut(TurnParser *parser) {
    parser->is_cut = true;
}

bool turn_parser_feed(TurnParser *parser, Text text, bool is_last, TurnSink *sink, void *context) {
    buffer_append_text(&parser->held, text);
    if (parser->held.failed) return false;
    parser->fed_size += text.size;
    parser->rest = buffer_text(&parser->held);
    parser->is_last = is_last;
    parser->sink = sink;
    parser->context = context;
    while (parser->step(parser)) continue;
    if (is_last) end_content(parser);
    buffer_drop_front(&parser->held, parser->held.size - parser->rest.size);
    return !parser->loose.failed && !parser->blanks.failed && !parser->content_end.failed &&
           !parser->parameters.name.failed && !parser->delimited.brackets.failed &&
           !parser->arguments.failed;
}
