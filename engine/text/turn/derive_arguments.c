// Finds how a template spells the arguments of a call, in each of the three syntaxes.
#include <stdio.h>

#include "base/common.h"
#include "engine/text/turn/deriver.h"

// A sample with one argument, cut at its name, key and value.
typedef struct {
    Text to_key, to_value, rest;
} Cuts;

static Cuts cut_sample(const Deriver *deriver, const char *arguments, const char *key,
                       const char *value) {
    Text call = cut_after(render_calls(deriver, 1, arguments), MARK_TOOL "a");
    return (Cuts){cut_before(call, key), cut_between(call, key, value),
                  cut_after(cut_after(call, key), value)};
}

// `quote` follows the value, and then the object's brace.
static bool find_object_edges(Cuts cuts, Text quote, ArgumentEdges *edges) {
    edges->after_name = without_end(turn_trim_end(cuts.to_key), TEXT("{"));
    Text tail = without_start(turn_trim_start(without_start(cuts.rest, quote)), TEXT("}"));
    edges->after_value = without_end(cuts.rest, tail);
    return edges->after_name.data && edges->after_value.data;
}

static bool derive_json(Cuts cuts, ArgumentEdges *edges) {
    cuts.to_key = without_end(cuts.to_key, TEXT("\""));
    return find_object_edges(cuts, TEXT("\""), edges);
}

// The delimiter must be one that schema.h takes.
static bool derive_delimited(Deriver *deriver, Cuts cuts, CallFormat *format,
                             ArgumentEdges *edges) {
    Text quote = turn_trim_start(without_start(cuts.to_value, TEXT(":")));
    if (!quote.size || quote.size > MAX_MARKER_BYTES ||
        memchr(quote.data + 1, quote.data[0], quote.size - 1))
        return false;
    for (size_t i = 0; i < quote.size; i++)
        if (!isgraph((uint8_t)quote.data[i])) return false;
    format->delimiter = keep_markup(deriver, quote);
    return find_object_edges(cuts, quote, edges);
}

// ---- A list of parameters ----

// `tail` is what follows the list.
static bool set_style(Deriver *deriver, ValueStyle *style, Cuts cuts, Text tail) {
    Text after = without_end(cuts.rest, tail);
    *style = (ValueStyle){keep_markup(deriver, cuts.to_value), keep_markup(deriver, after)};
    return cuts.to_value.size && after.data &&
           MAX(cuts.to_value.size, after.size) <= MAX_MARKER_BYTES;
}

// Text in mere quotes may hold them too, as in 'it's', unless the next markup follows.
static bool set_raw_style(Deriver *deriver, ValueStyle *style, Cuts cuts, Text tail,
                          const ParameterFormat *list) {
    if (!set_style(deriver, style, cuts, tail)) return false;
    Text close = turn_trim_end(text_of(style->after));
    style->ends[0] = keep_markup(deriver, close);
    if (strlen(style->after) != 1) return close.size;
    const Text nexts[] = {text_of(*list->separator ? list->separator : list->before_name), tail};
    for (size_t i = 0; i < COUNT_OF(nexts); i++) {
        if (!nexts[i].size || !isascii(nexts[i].data[0])) return false;
        style->ends[i] = keep_markup(deriver, (Text){(char[]){*style->after, *nexts[i].data}, 2});
    }
    return close.size;
}

// Returns the markup after a string, or MISSING.
static Text derive_strings(Deriver *deriver, ParameterFormat *list, Cuts plain, Text tail) {
    Cuts odd = cut_sample(deriver, ODD_ARGUMENT, MARK_TEXT_KEY, MARK_TEXT);
    bool is_raw = text_equal(cut_before(odd.rest, MARK_TEXT_END), TEXT(ODD_TEXT));
    odd.rest = cut_after(odd.rest, MARK_TEXT_END);
    list->is_python |= text_ends_with(plain.to_value, TEXT("'"));
    if (is_raw && !set_raw_style(deriver, &list->text, plain, tail, list)) return MISSING;
    if (is_raw && !text_equal(odd.to_value, plain.to_value) &&
        !(text_starts_with(odd.to_value, plain.to_value) &&
          set_raw_style(deriver, &list->quoted, odd, tail, list)))
        return MISSING;
    return without_end(plain.rest, tail);
}

static bool derive_parameters(Deriver *deriver, Cuts plain, ParameterFormat *list,
                              ArgumentEdges *edges) {
    Text empty = cut_after(render_calls(deriver, 1, NO_ARGUMENTS), MARK_TOOL "a");
    edges->after_name = shared_start(deriver, plain.to_key, empty);
    Text tail = without_start(empty, edges->after_name);
    Text before_name = without_start(plain.to_key, edges->after_name);
    Cuts number = cut_sample(deriver, NUMBER_ARGUMENT, MARK_NUMBER_KEY, MARK_NUMBER);
    if (!set_style(deriver, &list->literal, number, tail)) return false;

    Text gap = cut_between(render_calls(deriver, 1, TWO_ARGUMENTS), MARK_NUMBER, MARK_TEXT_KEY);
    Text separator = without_end(without_start(gap, text_of(list->literal.after)), before_name);
    if (!separator.data || gap.size > MAX_MARKUP_BYTES) return false;
    list->before_name = keep_markup(deriver, before_name);
    list->separator = keep_markup(deriver, separator);
    Text items = cut_after(render_calls(deriver, 1, LIST_ARGUMENT), MARK_LIST_KEY);
    list->is_python = cut_before(items, "None").data;

    edges->after_value = derive_strings(deriver, list, plain, tail);
    Text name_end = number.to_value;
    while (name_end.size && (!text_starts_with(plain.to_value, name_end) ||
                             byte_continues_character(name_end.data[name_end.size])))
        name_end.size--;
    list->name_end = keep_markup(deriver, name_end);
    return edges->after_value.data && name_end.size;
}

bool derive_arguments(Deriver *deriver, ArgumentSyntax syntax, CallFormat *format,
                      ArgumentEdges *edges) {
    Cuts cuts = cut_sample(deriver, TEXT_ARGUMENT, MARK_TEXT_KEY, MARK_TEXT);
    format->syntax = syntax;
    if (!cuts.rest.data) return false;
    if (syntax == ARGUMENTS_JSON) return derive_json(cuts, edges);
    if (syntax == ARGUMENTS_DELIMITED) return derive_delimited(deriver, cuts, format, edges);
    return derive_parameters(deriver, cuts, &format->parameters, edges);
}
