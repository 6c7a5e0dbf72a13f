#include "engine/text/turn/formats.h"

#include "base/common.h"
#include "engine/text/turn/delimited.h"
#include "engine/text/turn/harmony.h"

#define NAME_MEMBER "\"name\": \""
#define ARGUMENTS_MEMBER "\", \"arguments\": "
#define MISTRAL_LIST                                                                               \
    .openers = {"[TOOL_CALLS]"}, .before_arguments = ARGUMENTS_MEMBER,                             \
    .id_member = ", \"id\": ", .after_arguments = "}", .between = ", {" NAME_MEMBER, .end = "]"

enum {
    HARMONY,
    GEMMA_4,
    QWEN_CODER,
    HERMES,
    LLAMA_3,
    MISTRAL_NAMED,
    MISTRAL_SPACED_LIST,
    MISTRAL_TIGHT_LIST
};

// The first row that fits is taken.
static const CallFormat call_formats[] = {
    [HARMONY] = {.signs = {HARMONY_CHANNEL, HARMONY_MESSAGE, "<|call|>"}, .is_message = true},
    [GEMMA_4] = {.signs = {"<|tool_call>call:", DELIMITER},
                 .openers = {"<|tool_call>"},
                 .before_name = "call:",
                 .before_arguments = "",
                 .after_arguments = "<tool_call|>",
                 .untagged_end = "",
                 .between = "<|tool_call>call:",
                 .end = "",
                 .syntax = ARGUMENTS_DELIMITED},
    [QWEN_CODER] = {.signs = {"<tool_call>", "<function=", "<parameter="},
                    .openers = {"<tool_call>"},
                    .before_name = "\n<function=",
                    .before_arguments = ">\n",
                    .after_arguments = "</function>\n</tool_call>",
                    .untagged_end = "</function>",
                    .between = "\n<tool_call>\n<function=",
                    .end = "",
                    .syntax = ARGUMENTS_PARAMETERS},
    [HERMES] = {.signs = {"<tool_call>", "\"arguments\": "},
                .openers = {"<tool_call>"},
                .before_name = "\n{" NAME_MEMBER,
                .before_arguments = ARGUMENTS_MEMBER,
                .after_arguments = "}\n</tool_call>",
                .untagged_end = "}",
                .between = "\n<tool_call>\n{" NAME_MEMBER,
                .end = ""},
    [LLAMA_3] = {.signs = {"ipython", "{\"name\": ", "\"parameters\": "},
                 .openers = {"{" NAME_MEMBER, "<|python_tag|>{" NAME_MEMBER,
                             "{\"type\": \"function\", " NAME_MEMBER,
                             "<|python_tag|>{\"type\": \"function\", " NAME_MEMBER},
                 .only_at_start = true,
                 .before_name = "",
                 .before_arguments = "\", \"parameters\": ",
                 .after_arguments = "}",
                 .end = ""},
    [MISTRAL_NAMED] = {.signs = {"[TOOL_CALLS]", "[ARGS]"},
                       .openers = {"[TOOL_CALLS]"},
                       .before_name = "",
                       .id_marker = "[CALL_ID]",
                       .before_arguments = "[ARGS]",
                       .after_arguments = "",
                       .between = "[TOOL_CALLS]",
                       .end = ""},
    [MISTRAL_SPACED_LIST] = {{"[TOOL_CALLS] ["}, .before_name = " [{" NAME_MEMBER, MISTRAL_LIST},
    [MISTRAL_TIGHT_LIST] = {{"[TOOL_CALLS]"}, .before_name = "[{" NAME_MEMBER, MISTRAL_LIST},
};

static const struct {
    const char *open, *close, *opening, *closing;
} thinking_formats[] = {
    {"<think>", "</think>", "<think>\n", "\n</think>\n\n"},
    {"[THINK]", "[/THINK]", "[THINK]", "[/THINK]"},
    {"<|channel>thought", "<channel|>", "<|channel>thought\n", "\n<channel|>"},
};

#define ANALYSIS HARMONY_CHANNEL "analysis" HARMONY_MESSAGE

static ThinkingMarkers harmony_markers(void) {
    return (ThinkingMarkers){TEXT(ANALYSIS), TEXT(HARMONY_END), TEXT(ANALYSIS), TEXT(HARMONY_NEXT),
                             TEXT(HARMONY_CHANNEL "final" HARMONY_MESSAGE)};
}

// Passes over backslashes, since a template may or may not have to escape a quote.
static bool source_holds(Text source, const char *sign) {
    for (size_t start = 0; start < source.size; start++) {
        const char *wanted = sign;
        for (size_t at = start; *wanted && at < source.size; at++, wanted++) {
            at += source.data[at] == '\\' && at + 1 < source.size;
            if (source.data[at] != *wanted) break;
        }
        if (!*wanted) return true;
    }
    return false;
}

static bool source_fits(Text source, const CallFormat *format) {
    for (size_t i = 0; i < COUNT_OF(format->signs) && format->signs[i]; i++)
        if (!source_holds(source, format->signs[i])) return false;
    return true;
}

TurnFormat turn_format_pick(Text source) {
    TurnFormat format = {0};
    for (size_t i = 0; i < COUNT_OF(call_formats) && !format.calls; i++)
        if (source_fits(source, &call_formats[i])) format.calls = &call_formats[i];
    if (source_holds(source, HARMONY_CHANNEL) && source_holds(source, HARMONY_MESSAGE))
        format.thinking = harmony_markers();
    for (size_t i = 0; i < COUNT_OF(thinking_formats) && !format.thinking.open.size; i++) {
        __auto_type row = &thinking_formats[i];
        if (!source_holds(source, row->open) && !source_holds(source, row->close)) continue;
        format.thinking = (ThinkingMarkers){text_of(row->open), text_of(row->close),
                                            text_of(row->opening), text_of(row->closing), TEXT("")};
    }
    return format;
}

TurnStart turn_start(const ThinkingMarkers *markers, Text prompt) {
    prompt = turn_trim_end(prompt);
    if (!markers->open.size) return (TurnStart){THINKING_NEVER, false};
    if (text_ends_with(prompt, markers->open)) return (TurnStart){THINKING_IS_OPEN, true};
    if (turn_has_headers(markers) && text_ends_with(prompt, markers->content_opening))
        return (TurnStart){THINKING_NEVER, false};
    if (!turn_has_headers(markers) && text_ends_with(prompt, markers->close))
        return (TurnStart){THINKING_NEVER, true};
    return (TurnStart){THINKING_MAY_OPEN, false};
}

const CallFormat *turn_generic_calls(void) {
    return &call_formats[HERMES];
}

void turn_append_generic_call(Buffer *out, Text name, const Json *arguments) {
    const CallFormat *format = turn_generic_calls();
    buffer_printf(out, "%s%s", format->openers[0], format->before_name);
    turn_append_escaped(out, name);
    buffer_append_text(out, text_of(format->before_arguments));
    turn_append_json(out, arguments);
    buffer_append_text(out, text_of(format->after_arguments));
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

Match turn_take_markup(Text *text, const char *markup, bool is_last) {
    // The usual spelling need not wait to see whether more blanks follow it.
    if (turn_take_marker(text, text_of(markup), is_last) == MATCH_YES) return MATCH_YES;
    Text rest = *text;
    for (Text words = text_of(markup); words.size;) {
        bool has_gap;
        Match match = turn_take_marker(&rest, turn_markup_word(&words, &has_gap), is_last);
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

const char *turn_name_enders(const CallFormat *format) {
    return format && format->syntax == ARGUMENTS_DELIMITED ? "\"\\<>[]{" : "\"\\<>[]";
}

size_t turn_name_size(const CallFormat *format, Text text) {
    const char *enders = turn_name_enders(format);
    size_t size = 0;
    while (size < text.size && (uint8_t)text.data[size] > ' ' && !strchr(enders, text.data[size]))
        size++;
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
