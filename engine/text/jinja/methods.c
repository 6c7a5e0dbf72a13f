// The methods of strings, lists, dicts and loops.
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/render.h"
#include "engine/text/jinja/strings.h"

static Value string_argument(Jinja *jinja, const Call *call, size_t index) {
    return jinja_expect(jinja, call->arguments[index], VALUE_STRING);
}

static Value string_case(Jinja *jinja, const Call *call) {
    return jinja_change_case(jinja, call->subject, (LetterCase)call->variant);
}

static Value string_strip(Jinja *jinja, const Call *call) {
    return jinja_strip(jinja, call->subject, call->arguments[0], (Side)call->variant);
}

static Value string_split(Jinja *jinja, const Call *call) {
    size_t limit = jinja_limit_argument(jinja, call->arguments[1]);
    return jinja_split(jinja, call->subject, call->arguments[0], limit, (Side)call->variant);
}

static Value string_split_lines(Jinja *jinja, const Call *call) {
    return jinja_split_lines(jinja, call->subject, jinja_truth(call->arguments[0]));
}

static Value string_replace(Jinja *jinja, const Call *call) {
    return jinja_replace(jinja, call->subject, string_argument(jinja, call, 0),
                         string_argument(jinja, call, 1),
                         jinja_limit_argument(jinja, call->arguments[2]));
}

static bool has_affix(Jinja *jinja, const Call *call, Value affix) {
    Text text = call->subject.text, part = jinja_expect(jinja, affix, VALUE_STRING).text;
    jinja_spend_bytes(jinja, part.size);
    return call->variant == SIDE_LEFT ? text_starts_with(text, part) : text_ends_with(text, part);
}

static Value string_has_affix(Jinja *jinja, const Call *call) {
    Value affixes = call->arguments[0];
    if (affixes.kind != VALUE_TUPLE) return jinja_boolean(has_affix(jinja, call, affixes));
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(jinja, call, affixes.items[i])) return jinja_boolean(true);
    return jinja_boolean(false);
}

static Value string_remove_affix(Jinja *jinja, const Call *call) {
    if (!has_affix(jinja, call, call->arguments[0])) return call->subject;
    size_t size = call->arguments[0].text.size, start = call->variant == SIDE_LEFT ? size : 0;
    return jinja_substring(call->subject, start, start + call->subject.text.size - size);
}

static Value string_find(Jinja *jinja, const Call *call) {
    Value within =
        jinja_slice(jinja, call->subject, call->arguments[1], call->arguments[2], JINJA_NONE);
    size_t at =
        jinja_find(jinja, within.text, string_argument(jinja, call, 0).text, (Side)call->variant);
    if (at == JINJA_NOT_FOUND) return jinja_integer(-1, false);
    Text before = {call->subject.text.data,
                   (size_t)(within.text.data - call->subject.text.data) + at};
    return jinja_integer((int64_t)jinja_count_characters(jinja, before), false);
}

static Value string_index(Jinja *jinja, const Call *call) {
    Value index = string_find(jinja, call);
    if (index.integer < 0) jinja_fail(jinja, "the substring was not found");
    return index;
}

static Value string_count(Jinja *jinja, const Call *call) {
    Value part = string_argument(jinja, call, 0);
    size_t count = part.text.size
                       ? jinja_split(jinja, call->subject, part, SIZE_MAX, SIDE_LEFT).count - 1
                       : jinja_length(jinja, call->subject) + 1;
    return jinja_integer((int64_t)count, false);
}

static Value string_join(Jinja *jinja, const Call *call) {
    Value items = jinja_iterate(jinja, call->arguments[0]), result = JINJA_LITERAL("");
    for (size_t i = 0, count = jinja_length(jinja, items); i < count; i++) {
        jinja_spend(jinja, 1);
        if (i) jinja_append(jinja, &result, call->subject);
        jinja_append(jinja, &result, jinja_expect(jinja, jinja_item(items, i), VALUE_STRING));
    }
    return result;
}

static Value string_format(Jinja *jinja, const Call *call) {
    return jinja_format_braces(jinja, call->subject, jinja_positional_arguments(jinja, call),
                               jinja_keyword_arguments(jinja, call).dict);
}

static Value list_count(Jinja *jinja, const Call *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->subject.count; i++)
        count += jinja_equal(jinja, call->subject.items[i], call->arguments[0]);
    return jinja_integer(count, false);
}

static Value list_index(Jinja *jinja, const Call *call) {
    for (size_t i = 0; i < call->subject.count; i++)
        if (jinja_equal(jinja, call->subject.items[i], call->arguments[0]))
            return jinja_integer((int64_t)i, false);
    jinja_fail(jinja, "the item is not in the list");
}

static Value dict_get(Jinja *jinja, const Call *call) {
    const Value *value = jinja_dict_find(jinja, call->subject.dict, call->arguments[0]);
    return value ? *value : call->arguments[1];
}

static Value dict_items(Jinja *jinja, const Call *call) {
    return jinja_dict_items(jinja, call->subject);
}

static Value dict_keys(Jinja *jinja, const Call *call) {
    return jinja_iterate(jinja, call->subject);
}

static Value dict_values(Jinja *jinja, const Call *call) {
    Value values = dict_keys(jinja, call);
    values.items = call->subject.dict->values;
    return values;
}

static Value loop_cycle(Jinja *jinja, const Call *call) {
    size_t count = call->written->positional_count;
    if (!count) jinja_fail(jinja, "'cycle' needs an argument");
    Value index = jinja_loop_attribute(jinja, call->subject.loop, TEXT("index0"));
    return call->written->values[(size_t)index.integer % count];
}

static const Builtin string_methods[] = {
    {"capitalize", string_case, CASE_CAPITALIZE, 0, {0}},
    {"count", string_count, 0, 1, {"sub"}},
    {"endswith", string_has_affix, SIDE_RIGHT, 1, {"suffix"}},
    {"find", string_find, SIDE_LEFT, 1, {"sub", "start", "end"}},
    {"format", string_format, 0, BUILTIN_VARIADIC, {0}},
    {"index", string_index, SIDE_LEFT, 1, {"sub", "start", "end"}},
    {"join", string_join, 0, 1, {"iterable"}},
    {"lower", string_case, CASE_LOWER, 0, {0}},
    {"lstrip", string_strip, SIDE_LEFT, 0, {"chars"}},
    {"removeprefix", string_remove_affix, SIDE_LEFT, 1, {"prefix"}},
    {"removesuffix", string_remove_affix, SIDE_RIGHT, 1, {"suffix"}},
    {"replace", string_replace, 0, 2, {"old", "new", "count"}},
    {"rfind", string_find, SIDE_RIGHT, 1, {"sub", "start", "end"}},
    {"rindex", string_index, SIDE_RIGHT, 1, {"sub", "start", "end"}},
    {"rsplit", string_split, SIDE_RIGHT, 0, {"sep", "maxsplit"}},
    {"rstrip", string_strip, SIDE_RIGHT, 0, {"chars"}},
    {"split", string_split, SIDE_LEFT, 0, {"sep", "maxsplit"}},
    {"splitlines", string_split_lines, 0, 0, {"keepends"}},
    {"startswith", string_has_affix, SIDE_LEFT, 1, {"prefix"}},
    {"strip", string_strip, SIDE_BOTH, 0, {"chars"}},
    {"title", string_case, CASE_TITLE, 0, {0}},
    {"upper", string_case, CASE_UPPER, 0, {0}},
};

// Jinja's sandbox forbids the methods that change a list or a dict, so they are absent here. For a
// namespace's list, see change_list in render.c.
static const Builtin list_methods[] = {
    {"count", list_count, 0, 1, {"value"}},
    {"index", list_index, 0, 1, {"value"}},
};

static const Builtin dict_methods[] = {
    {"get", dict_get, 0, 1, {"key", "default"}},
    {"items", dict_items, 0, 0, {0}},
    {"keys", dict_keys, 0, 0, {0}},
    {"values", dict_values, 0, 0, {0}},
};

static const Builtin loop_methods[] = {
    {"cycle", loop_cycle, 0, BUILTIN_VARIADIC, {0}},
};

const Builtin *jinja_find_method(ValueKind kind, Text name) {
    switch (kind) {
    case VALUE_STRING: return jinja_find_builtin(string_methods, COUNT_OF(string_methods), name);
    case VALUE_LIST:
    case VALUE_TUPLE: return jinja_find_builtin(list_methods, COUNT_OF(list_methods), name);
    case VALUE_DICT: return jinja_find_builtin(dict_methods, COUNT_OF(dict_methods), name);
    case VALUE_LOOP: return jinja_find_builtin(loop_methods, COUNT_OF(loop_methods), name);
    default: return NULL;
    }
}
