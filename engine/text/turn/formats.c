#include "engine/text/turn/formats.h"

#include "base/common.h"
#include "engine/text/turn/harmony.h"

static const CallFormat generic_calls = {.openers = {"<tool_call>"},
                                         .before_name = "\n{\"name\": \"",
                                         .before_arguments = "\", \"arguments\": ",
                                         .after_arguments = "}\n</tool_call>",
                                         .untagged_end = "}",
                                         .between = "\n<tool_call>\n{\"name\": \"",
                                         .end = ""};

TurnStart turn_start(const ThinkingMarkers *markers, Text prompt) {
    prompt = turn_trim_end(prompt);
    if (!markers->open.size) return (TurnStart){THINKING_NEVER, false};
    if (text_ends_with(prompt, markers->open)) return (TurnStart){THINKING_IS_OPEN, true};
    if (turn_has_headers(markers) && text_ends_with(prompt, markers->content_opening))
        return (TurnStart){THINKING_NEVER, false};
    bool is_over = !turn_has_headers(markers) && text_ends_with(prompt, markers->close);
    if (is_over && markers->close_ends_prompts) {
        prompt.size -= markers->close.size;
        is_over = text_ends_with(turn_trim_end(prompt), markers->open);
    }
    return (TurnStart){is_over ? THINKING_NEVER : THINKING_MAY_OPEN, is_over};
}

const CallFormat *turn_generic_calls(void) {
    return &generic_calls;
}

void turn_append_generic_call(Buffer *out, Text name, const Json *arguments) {
    const CallFormat *format = turn_generic_calls();
    buffer_printf(out, "%s%s", format->openers[0], format->before_name);
    turn_append_escaped(out, name);
    buffer_append_text(out, text_of(format->before_arguments));
    turn_append_json(out, arguments);
    buffer_append_text(out, text_of(format->after_arguments));
}

static void append_example_markup(Buffer *out, const char *markup) {
    for (; markup && *markup; markup++) {
        if (*markup == *HOLE_ID) {
            buffer_append_text(out, TEXT("a1b2c3d4e"));
        } else {
            buffer_append(out, *markup == *HOLE_INDEX ? "0" : markup, 1);
        }
    }
}

static void append_example_arguments(Buffer *out, const CallFormat *format) {
    const ParameterFormat *list = &format->parameters;
    if (format->syntax == ARGUMENTS_JSON) {
        buffer_append_text(out, TEXT("{\"PARAMETER\": \"VALUE\"}"));
    } else if (format->syntax == ARGUMENTS_DELIMITED) {
        buffer_printf(out, "{PARAMETER:%sVALUE%s}", format->delimiter, format->delimiter);
    } else {
        const ValueStyle *style = list->text.before ? &list->text : &list->literal;
        buffer_printf(out, "%sPARAMETER%s%s%s", list->before_name, style->before,
                      list->text.before ? "VALUE" : "\"VALUE\"", style->after);
    }
}

void turn_append_example_call(Buffer *out, const CallFormat *format) {
    const char *head[] = {format->openers[0], format->before_name, "TOOL", format->id_marker,
                          format->before_arguments};
    const char *tail[] = {format->id_member, format->after_arguments, format->end};
    if (format->is_message) {
        head[0] = HARMONY_CHANNEL "commentary " HARMONY_TO_FUNCTION;
        head[COUNT_OF(head) - 1] = HARMONY_MESSAGE;
    }
    for (size_t i = 0; i < COUNT_OF(head); i++) append_example_markup(out, head[i]);
    append_example_arguments(out, format);
    for (size_t i = 0; i < COUNT_OF(tail); i++) append_example_markup(out, tail[i]);
}

const char *turn_syntax_name(const CallFormat *format) {
    static const char *const names[] = {[ARGUMENTS_JSON] = "json",
                                        [ARGUMENTS_PARAMETERS] = "tagged",
                                        [ARGUMENTS_DELIMITED] = "delimited"};
    return names[format->syntax];
}

char turn_byte_after_arguments(const CallFormat *format) {
    char byte = *turn_trim_start(text_of(format->after_arguments)).data;
    return byte ? byte : *turn_trim_start(text_of(format->end)).data;
}

const char *turn_untagged_start(const CallFormat *format) {
    return format->only_at_start ? format->openers[0]
                                 : turn_trim_start(text_of(format->before_name)).data;
}

const char *turn_untagged_between(const CallFormat *format) {
    return format->untagged_end ? turn_untagged_start(format) : NULL;
}

Text turn_markup_word(Text *markup, bool *has_gap) {
    size_t size = 0;
    for (; size < markup->size; size++) {
        char byte = markup->data[size];
        if (turn_is_blank(byte) || (size && markup->data[size - 1] == '{')) break;
    }
    Text word = text_slice(*markup, 0, size);
    *has_gap = size < markup->size;
    *markup = turn_trim_start(text_slice(*markup, size, markup->size));
    return word;
}

Text turn_trim_start(Text text) {
    while (text.size && turn_is_blank(text.data[0])) text = text_slice(text, 1, text.size);
    return text;
}

Text turn_trim_end(Text text) {
    while (text.size && turn_is_blank(text.data[text.size - 1])) text.size--;
    return text;
}

Match turn_take_marker(Text *text, Text marker, bool is_last) {
    if (!text_starts_with(*text, marker))
        return !is_last && text_starts_with(marker, *text) ? MATCH_MAYBE : MATCH_NO;
    *text = text_slice(*text, marker.size, text->size);
    return MATCH_YES;
}

static Match take_hole(Text *text, char hole, bool is_last, Text *id) {
    bool is_id = hole == *HOLE_ID;
    size_t size = 0, most = is_id ? TURN_MAX_ID_BYTES : TURN_MAX_INDEX_BYTES;
    for (; size < MIN(text->size, most); size++) {
        char byte = text->data[size];
        if (is_id ? !isalnum((uint8_t)byte) && byte != '_' && byte != '-' : !isdigit((uint8_t)byte))
            break;
    }
    if (size == text->size && !is_last) return MATCH_MAYBE;
    if (is_id && id) *id = text_slice(*text, 0, size);
    *text = text_slice(*text, size, text->size);
    return size ? MATCH_YES : MATCH_NO;
}

// Takes `markup` with exactly its blanks. Unless it matches, `*text` is left anywhere.
static Match take_exactly(Text *text, Text markup, bool is_last, Text *id) {
    Match match = MATCH_YES;
    for (size_t at = 0; at < markup.size && match == MATCH_YES; at++) {
        match = strchr(HOLES, markup.data[at])
                    ? take_hole(text, markup.data[at], is_last, id)
                    : turn_take_marker(text, text_slice(markup, at, at + 1), is_last);
    }
    return match;
}

Match turn_take_markup(Text *text, const char *markup, bool is_last, Text *id) {
    Text rest = *text;
    // The usual spelling need not wait to see whether more blanks follow it.
    bool is_usual = take_exactly(&rest, text_of(markup), is_last, id) == MATCH_YES;
    if (!is_usual) rest = *text;
    for (Text words = text_of(markup); !is_usual && words.size;) {
        bool has_gap;
        Match match = take_exactly(&rest, turn_markup_word(&words, &has_gap), is_last, id);
        if (match != MATCH_YES) return match;
        for (int i = 0; has_gap && i < TURN_MAX_GAP_BYTES; i++) {
            if (!rest.size && !is_last) return MATCH_MAYBE;
            if (!rest.size || !turn_is_blank(rest.data[0])) break;
            rest = text_slice(rest, 1, rest.size);
        }
    }
    *text = rest;
    return MATCH_YES;
}

Match turn_take_name(const CallFormat *format, Text *text, bool is_last, Text *name) {
    size_t size =
        turn_name_size(format, text_slice(*text, 0, MIN(text->size, TURN_MAX_NAME_BYTES + 1)));
    *name = text_slice(*text, 0, size);
    *text = text_slice(*text, size, text->size);
    if (size > TURN_MAX_NAME_BYTES) return MATCH_NO;
    return !text->size && !is_last ? MATCH_MAYBE : size ? MATCH_YES : MATCH_NO;
}

bool turn_take_until(Text *text, Text marker, bool is_last, Text *before) {
    const char *found = memmem(text->data, text->size, marker.data, marker.size);
    size_t size = found ? (size_t)(found - text->data) : text->size;
    if (!found && !is_last) {
        size -= MIN(size, marker.size - 1);
        while (!text_starts_with(marker, text_slice(*text, size, text->size))) size++;
    }
    *before = text_slice(*text, 0, size);
    *text = text_slice(*text, found ? size + marker.size : size, text->size);
    return found != NULL;
}

size_t turn_name_size(const CallFormat *format, Text text) {
    size_t size = 0;
    for (; size < text.size; size++) {
        char byte = text.data[size];
        if ((uint8_t)byte <= ' ' || strchr(TURN_NAME_ENDERS, byte) ||
            (format && strchr(format->name_enders, byte)))
            break;
    }
    return size;
}

const Json *turn_find_function(const Json *tools, Text name) {
    for (size_t i = 0; tools && i < tools->count; i++) {
        const Json *function = json_get(&tools->items[i], "function");
        if (text_equal(json_text(json_get(function, "name")), name)) return function;
    }
    return NULL;
}

void turn_append_escaped(Buffer *out, Text text) {
    Buffer quoted = {0};
    json_print(json_create_text(text), &quoted);
    out->failed |= quoted.failed;
    if (!quoted.failed) buffer_append(out, quoted.data + 1, quoted.size - 2);
    buffer_free(&quoted);
}

void turn_append_json(Buffer *out, const Json *json) {
    bool is_object = json->kind == JSON_OBJECT;
    switch (json->kind) {
    case JSON_NULL: buffer_append_text(out, TEXT("null")); return;
    case JSON_BOOL: buffer_append_text(out, json->boolean ? TEXT("true") : TEXT("false")); return;
    case JSON_NUMBER: buffer_append_text(out, json->text); return;
    case JSON_STRING: json_print(json_create_text(json->text), out); return;
    case JSON_ARRAY:
    case JSON_OBJECT: break;
    }
    buffer_append_text(out, is_object ? TEXT("{") : TEXT("["));
    for (size_t i = 0; i < json->count; i++) {
        if (i) buffer_append_text(out, TEXT(", "));
        if (is_object) {
            json_print(json_create_text(json->items[i].key), out);
            buffer_append_text(out, TEXT(": "));
        }
        turn_append_json(out, &json->items[i]);
    }
    buffer_append_text(out, is_object ? TEXT("}") : TEXT("]"));
}
