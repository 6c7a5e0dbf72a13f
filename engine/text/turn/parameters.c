#include "engine/text/turn/parameters.h"

#include "base/common.h"

typedef bool Step(ParameterReader *reader);

static Step read_start;

static bool go_to(ParameterReader *reader, Step *step) {
    reader->step = step;
    return step != NULL;
}

static void skip(ParameterReader *reader, size_t size) {
    reader->rest = text_slice(reader->rest, size, reader->rest.size);
}

static Text trimmed(const char *markup) {
    return turn_trim_start(turn_trim_end(text_of(markup)));
}

// Whether raw text ends in `text`. Either way `*size` is how much is certain to be inside it.
static bool find_end(const ValueStyle *style, Text text, bool is_last, size_t *size) {
    bool is_found = false;
    *size = text.size;
    for (size_t i = 0; i < COUNT_OF(style->ends) && style->ends[i]; i++) {
        Text rest = text, inside;
        bool is_this = turn_take_until(&rest, text_of(style->ends[i]), is_last, &inside);
        if (inside.size < *size) is_found = is_this;
        *size = MIN(*size, inside.size);
    }
    return is_found;
}

static bool read_value_end(ParameterReader *reader) {
    Text close = trimmed(reader->style->after), dropped;
    return (!close.size || turn_take_until(&reader->rest, close, false, &dropped)) &&
           go_to(reader, read_start);
}

static bool read_literal(ParameterReader *reader) {
    return literal_read(&reader->literal, &reader->rest, reader->json) &&
           go_to(reader, read_value_end);
}

static bool read_text(ParameterReader *reader) {
    size_t size;
    bool is_whole = find_end(reader->style, reader->rest, reader->is_last, &size);
    turn_append_escaped(reader->json, text_slice(reader->rest, 0, size));
    skip(reader, size);
    if (is_whole) buffer_append_text(reader->json, TEXT("\""));
    return is_whole && go_to(reader, read_value_end);
}

static bool start_text(ParameterReader *reader) {
    buffer_append_text(reader->json, TEXT("\""));
    return go_to(reader, read_text);
}

// Takes nothing until it is clear whether the value is a string.
static bool read_bare_value(ParameterReader *reader) {
    // The start of the end marker could be part of a string, but not of JSON.
    bool keeps_end = reader->is_last && !reader->shape.is_json;
    size_t size;
    Text unseen = text_slice(reader->rest, reader->seen_size, reader->rest.size);
    bool is_whole = find_end(reader->style, unseen, keeps_end, &size);
    reader->seen_size += size;
    Text value = text_slice(reader->rest, 0, reader->seen_size);
    Spelling spelling = value.size ? value_spelling(&reader->shape, value) : SPELLING_UNKNOWN;
    if (spelling == SPELLING_JSON) return go_to(reader, read_literal);
    if (spelling == SPELLING_TEXT || (value.size && !is_whole && reader->is_last))
        return start_text(reader);
    if (!is_whole) return false;
    value_append_json(reader->json, &reader->shape, value, reader->format->parameters.is_python);
    skip(reader, value.size);
    return go_to(reader, read_value_end);
}

// The style with the longest markup that fits is the value's.
static bool read_value_start(ParameterReader *reader) {
    const ParameterFormat *list = &reader->format->parameters;
    const ValueStyle *styles[] = {&list->quoted, &list->text, &list->literal};
    Text value = reader->rest;
    reader->style = &list->literal;
    for (size_t i = COUNT_OF(styles); i--;) {
        if (!styles[i]->before) continue;
        Text rest = reader->rest, before = text_of(styles[i]->before + strlen(list->name_end));
        Match match = turn_take_marker(&rest, before, reader->is_last);
        if (match == MATCH_MAYBE) return false;
        if (match == MATCH_NO || rest.size > value.size) continue;
        reader->style = styles[i];
        value = rest;
    }
    reader->rest = value;
    if (reader->style == &list->literal) return go_to(reader, read_literal);
    if (reader->style == &list->quoted || !turn_has_bare_values(list)) return start_text(reader);
    const Json *properties = json_get(value_parameters(reader->function), "properties");
    value_shape(&reader->shape, reader->function,
                json_get(properties, buffer_text(&reader->name).data));
    reader->seen_size = 0;
    return go_to(reader, read_bare_value);
}

static bool read_name(ParameterReader *reader) {
    Text name, end = text_of(reader->format->parameters.name_end);
    bool is_whole = turn_take_until(&reader->rest, end, false, &name);
    buffer_append_text(&reader->name, name);
    turn_append_escaped(reader->json, name);
    if (is_whole) buffer_append_text(reader->json, TEXT("\": "));
    return is_whole && go_to(reader, read_value_start);
}

// This waits at the very end too, where a closing brace would say that nothing is missing.
static bool read_start(ParameterReader *reader) {
    const ParameterFormat *list = &reader->format->parameters;
    Text rest = reader->rest = turn_trim_start(reader->rest);
    Text opening = turn_trim_start(text_of(list->before_name));
    Match match =
        reader->count ? turn_take_marker(&rest, trimmed(list->separator), false) : MATCH_YES;
    rest = turn_trim_start(rest);
    if (match == MATCH_YES)
        match = rest.size ? turn_take_marker(&rest, opening, false) : MATCH_MAYBE;
    if (match == MATCH_MAYBE) return false;
    if (match == MATCH_NO ||
        (!opening.size && rest.data[0] == turn_byte_after_arguments(reader->format))) {
        buffer_append_text(reader->json, TEXT("}"));
        return go_to(reader, NULL);
    }
    reader->rest = rest;
    buffer_append_text(reader->json, reader->count++ ? TEXT(", \"") : TEXT("\""));
    buffer_truncate(&reader->name, 0);
    return go_to(reader, read_name);
}

void parameters_start(ParameterReader *reader, const CallFormat *format, const Json *function,
                      Buffer *json) {
    reader->format = format;
    reader->function = function;
    reader->step = read_start;
    reader->count = 0;
    buffer_append_text(json, TEXT("{"));
}

bool parameters_read(ParameterReader *reader, Text *text, bool is_last, Buffer *json) {
    reader->rest = *text;
    reader->is_last = is_last;
    reader->json = json;
    while (reader->step(reader)) continue;
    *text = reader->rest;
    return !reader->step;
}
