// What may follow `|`.
#include <math.h>
#include <stdlib.h>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/strings.h"

enum { SELECT_REJECTS = 1, SELECT_BY_ATTRIBUTE = 2 };
enum { DEFAULT_INDENT_WIDTH = 4 };

static Value subject_string(Jinja *jinja, const Call *call) {
    return jinja_to_string(jinja, call->subject);
}

static Value filter_string(Jinja *jinja, const Call *call) {
    Value string = subject_string(jinja, call);
    string.is_markup |= call->variant;
    return string;
}

static Value filter_escape(Jinja *jinja, const Call *call) {
    return jinja_escape_html(jinja, subject_string(jinja, call));
}

static Value filter_case(Jinja *jinja, const Call *call) {
    return jinja_change_case(jinja, subject_string(jinja, call), (LetterCase)call->variant);
}

static Value filter_trim(Jinja *jinja, const Call *call) {
    return jinja_strip(jinja, subject_string(jinja, call), call->arguments[0], SIDE_BOTH);
}

static Value filter_replace(Jinja *jinja, const Call *call) {
    Value old = jinja_to_string(jinja, call->arguments[0]);
    Value new = jinja_to_string(jinja, call->arguments[1]);
    size_t limit = jinja_limit_argument(jinja, call->arguments[2]);
    return jinja_replace(jinja, subject_string(jinja, call), old, new, limit);
}

static Value filter_format(Jinja *jinja, const Call *call) {
    Value values = jinja_positional_arguments(jinja, call);
    return jinja_format_percent(jinja, subject_string(jinja, call), values);
}

// An indent is given as a string or as a number of spaces.
static Value indentation(Jinja *jinja, Value width) {
    if (width.kind == VALUE_STRING) return width;
    return jinja_operate(jinja, OPERATOR_MULTIPLY, jinja_string(TEXT(" "), width.from_user), width);
}

static Value filter_indent(Jinja *jinja, const Call *call) {
    Value width = call->given[0] ? call->arguments[0] : jinja_integer(DEFAULT_INDENT_WIDTH, false);
    Value indent = indentation(jinja, width), result = JINJA_LITERAL("");
    bool indent_first = jinja_truth(call->arguments[1]);
    bool indent_blank = jinja_truth(call->arguments[2]);
    Value string = jinja_expect(jinja, call->subject, VALUE_STRING);
    jinja_append(jinja, &string, JINJA_LITERAL("\n"));
    Value lines = jinja_split_lines(jinja, string, false);
    for (size_t i = 0; i < lines.count; i++) {
        Value line = lines.items[i];
        if (i ? indent_blank || line.text.size : indent_first) jinja_append(jinja, &result, indent);
        jinja_append(jinja, &result, line);
        size_t break_offset = (size_t)(line.text.data - string.text.data) + line.text.size;
        if (i + 1 < lines.count)
            jinja_append_text(jinja, &result, TEXT("\n"),
                              jinja_byte_from_user(string, break_offset));
    }
    return result;
}

static Value filter_to_json(Jinja *jinja, const Call *call) {
    Value indent = call->arguments[1], separators = call->arguments[2];
    bool one_line = indent.kind == VALUE_NONE;
    JsonStyle style = {
        .ascii_only = jinja_truth(call->arguments[0]),
        .sort_keys = jinja_truth(call->arguments[3]),
        .indent = one_line ? indent : indentation(jinja, indent),
        .item_separator = one_line ? JINJA_LITERAL(", ") : JINJA_LITERAL(","),
        .key_separator = JINJA_LITERAL(": "),
    };
    if (separators.kind != VALUE_NONE) {
        if (!jinja_is_list(separators) || separators.count != 2)
            jinja_mismatch(jinja, "two separators", separators);
        style.item_separator = jinja_expect(jinja, separators.items[0], VALUE_STRING);
        style.key_separator = jinja_expect(jinja, separators.items[1], VALUE_STRING);
    }
    return jinja_to_json(jinja, call->subject, &style);
}

static Value filter_default(Jinja *jinja, const Call *call) {
    (void)jinja;
    bool is_missing = jinja_truth(call->arguments[1]) ? !jinja_truth(call->subject)
                                                      : call->subject.kind == VALUE_UNDEFINED;
    return !is_missing ? call->subject : call->given[0] ? call->arguments[0] : JINJA_LITERAL("");
}

// The number that `value` is or spells in decimal, or else none.
static Value to_number(Jinja *jinja, Value value) {
    if (value.kind == VALUE_UNDEFINED) jinja_mismatch(jinja, "a number", value);
    if (value.kind != VALUE_STRING) return jinja_is_number(value) ? value : JINJA_NONE;
    Text text = jinja_strip(jinja, value, JINJA_NONE, SIDE_BOTH).text;
    char *digits = JINJA_NEW(jinja, char, text.size + 1), *end;
    memcpy(digits, text.data, text.size);
    if (!text.size || strspn(digits, "+-.0123456789eE") != text.size) return JINJA_NONE;
    bool from_user = jinja_from_user(jinja, value);
    int64_t integer = strtoll(digits, &end, 10);
    if (!*end && integer != INT64_MIN && integer != INT64_MAX)
        return jinja_integer(integer, from_user);
    double real = strtod(digits, &end);
    return *end ? JINJA_NONE : jinja_float(real, from_user);
}

static Value filter_float(Jinja *jinja, const Call *call) {
    Value number = to_number(jinja, call->subject);
    if (number.kind != VALUE_NONE) return jinja_float(jinja_real(number), number.from_user);
    return call->given[0] ? call->arguments[0] : jinja_float(0, false);
}

static Value filter_int(Jinja *jinja, const Call *call) {
    Value number = to_number(jinja, call->subject);
    if (number.kind == VALUE_NONE)
        return call->given[0] ? call->arguments[0] : jinja_integer(0, false);
    if (jinja_is_whole(number)) return jinja_integer(number.integer, number.from_user);
    if (!(fabs(number.real) < 0x1p63)) jinja_fail(jinja, "an integer exceeds 64 bits");
    return jinja_integer((int64_t)number.real, number.from_user);
}

static Value filter_abs(Jinja *jinja, const Call *call) {
    bool is_negative = jinja_compare(jinja, call->subject, jinja_integer(0, false)) < 0;
    return is_negative ? jinja_negate(jinja, call->subject) : call->subject;
}

static Value filter_length(Jinja *jinja, const Call *call) {
    return jinja_integer((int64_t)jinja_length(jinja, call->subject), false);
}

// The subject's items as a list, with the visit to each paid for.
static Value filter_list(Jinja *jinja, const Call *call) {
    Value items = jinja_iterate(jinja, call->subject), list = JINJA_EMPTY_LIST;
    size_t count = jinja_length(jinja, items);
    jinja_spend(jinja, count);
    if (items.kind == VALUE_LIST) return items;
    for (size_t i = 0; i < count; i++) jinja_push(jinja, &list, jinja_item(items, i));
    return list;
}

static Value filter_end(Jinja *jinja, const Call *call) {
    bool is_string = call->subject.kind == VALUE_STRING;
    Value items = is_string ? call->subject : jinja_iterate(jinja, call->subject);
    return jinja_subscript(jinja, items, jinja_integer(call->variant, false));
}

static Value as_generator(Value list) {
    list.kind = VALUE_GENERATOR;
    return list;
}

static Value filter_reverse(Jinja *jinja, const Call *call) {
    bool is_string = call->subject.kind == VALUE_STRING;
    Value reversed = jinja_slice(jinja, is_string ? call->subject : filter_list(jinja, call),
                                 JINJA_NONE, JINJA_NONE, jinja_integer(-1, false));
    return is_string || call->subject.kind == VALUE_GENERATOR ? reversed : as_generator(reversed);
}

static Value filter_items(Jinja *jinja, const Call *call) {
    bool is_undefined = call->subject.kind == VALUE_UNDEFINED;
    return as_generator(is_undefined ? JINJA_EMPTY_LIST : jinja_dict_items(jinja, call->subject));
}

// An `attribute` argument as a list of keys: 'calls.0.name' has three, and none has none.
static Value attribute_path(Jinja *jinja, Value attribute) {
    Value path = JINJA_EMPTY_LIST;
    if (attribute.kind != VALUE_STRING) {
        if (attribute.kind != VALUE_NONE) jinja_push(jinja, &path, attribute);
        return path;
    }
    Value names = jinja_split(jinja, attribute, JINJA_LITERAL("."), SIZE_MAX, SIDE_LEFT);
    for (size_t i = 0; i < names.count; i++) {
        Value index = to_number(jinja, names.items[i]);
        jinja_push(jinja, &path, index.kind == VALUE_INTEGER ? index : names.items[i]);
    }
    return path;
}

static Value follow(Jinja *jinja, Value item, Value path) {
    jinja_spend(jinja, path.count);
    for (size_t i = 0; i < path.count; i++) item = jinja_subscript(jinja, item, path.items[i]);
    return item;
}

static Value filter_join(Jinja *jinja, const Call *call) {
    Value items = filter_list(jinja, call), path = attribute_path(jinja, call->arguments[1]);
    Value result = JINJA_LITERAL("");
    Value separator = call->given[0] ? jinja_to_string(jinja, call->arguments[0]) : result;
    for (size_t i = 0; i < items.count; i++) {
        if (i) jinja_append(jinja, &result, separator);
        jinja_append(jinja, &result, jinja_to_string(jinja, follow(jinja, items.items[i], path)));
    }
    return result;
}

static Value filter_sum(Jinja *jinja, const Call *call) {
    Value items = filter_list(jinja, call), path = attribute_path(jinja, call->arguments[0]);
    Value sum = call->given[1] ? call->arguments[1] : jinja_integer(0, false);
    for (size_t i = 0; i < items.count; i++)
        sum = jinja_operate(jinja, OPERATOR_ADD, sum, follow(jinja, items.items[i], path));
    return sum;
}

// A list of (key, item) pairs, for the filters that order items or tell them apart.
static Value with_keys(Jinja *jinja, Value items, Value case_sensitive, Value attribute) {
    Value pairs = JINJA_EMPTY_LIST, path = attribute_path(jinja, attribute);
    for (size_t i = 0; i < items.count; i++) {
        Value key = follow(jinja, items.items[i], path);
        if (key.kind == VALUE_STRING && !jinja_truth(case_sensitive))
            key = jinja_change_case(jinja, key, CASE_LOWER);
        jinja_push(jinja, &pairs, jinja_pair(jinja, key, items.items[i]));
    }
    return pairs;
}

static Value filter_sort(Jinja *jinja, const Call *call) {
    Value pairs =
        with_keys(jinja, filter_list(jinja, call), call->arguments[1], call->arguments[2]);
    return jinja_sort(jinja, pairs, jinja_truth(call->arguments[0]));
}

static Value filter_dict_sort(Jinja *jinja, const Call *call) {
    bool by_value = jinja_equal(jinja, call->arguments[1], JINJA_LITERAL("value"));
    Value pairs = with_keys(jinja, jinja_dict_items(jinja, call->subject), call->arguments[0],
                            jinja_integer(by_value, false));
    return jinja_sort(jinja, pairs, jinja_truth(call->arguments[2]));
}

static Value filter_extreme(Jinja *jinja, const Call *call) {
    Value pairs =
        with_keys(jinja, filter_list(jinja, call), call->arguments[0], call->arguments[1]);
    return jinja_subscript(jinja, jinja_sort(jinja, pairs, call->variant), jinja_integer(0, false));
}

static Value filter_unique(Jinja *jinja, const Call *call) {
    Value pairs =
        with_keys(jinja, filter_list(jinja, call), call->arguments[0], call->arguments[1]);
    Value result = JINJA_EMPTY_LIST;
    Dict seen = {0};
    for (size_t i = 0; i < pairs.count; i++) {
        jinja_dict_put(jinja, &seen, pairs.items[i].items[0], JINJA_NONE);
        if (seen.count > result.count) jinja_push(jinja, &result, pairs.items[i].items[1]);
    }
    return as_generator(result);
}

// For map and select: looks up the filter or test that the argument at `index` names, and puts the
// arguments after it in `rest`.
static const Builtin *named_builtin(Jinja *jinja, const Arguments *written, size_t index,
                                    bool is_test, Arguments *rest) {
    Text name = jinja_expect(jinja, written->values[index], VALUE_STRING).text;
    const Builtin *builtin = is_test ? jinja_find_test(name) : jinja_find_filter(name);
    if (!builtin) jinja_unsupported(jinja, is_test ? "test" : "filter", name);
    rest->count = written->count - index - 1;
    rest->positional_count = written->positional_count - index - 1;
    memcpy(rest->values, written->values + index + 1, rest->count * sizeof(Value));
    memcpy(rest->keywords, written->keywords + index + 1, rest->count * sizeof(Text));
    return builtin;
}

static Value map_attribute(Jinja *jinja, const Call *call) {
    Value items = filter_list(jinja, call), path = attribute_path(jinja, call->arguments[0]);
    Value result = JINJA_EMPTY_LIST, fallback = call->arguments[1];
    for (size_t i = 0; i < items.count; i++) {
        Value item = follow(jinja, items.items[i], path);
        bool falls_back = item.kind == VALUE_UNDEFINED && fallback.kind != VALUE_NONE;
        jinja_push(jinja, &result, falls_back ? fallback : item);
    }
    return as_generator(result);
}

static Value filter_map(Jinja *jinja, const Call *call) {
    static const Builtin by_attribute = {"map", map_attribute, 0, 1, {"attribute", "default"}};
    Value result = JINJA_EMPTY_LIST;
    if (!jinja_truth(call->subject)) return as_generator(result);
    if (!call->written->positional_count)
        return jinja_call_builtin(jinja, &by_attribute, call->subject, call->written);
    Arguments rest;
    const Builtin *filter = named_builtin(jinja, call->written, 0, false, &rest);
    Value items = filter_list(jinja, call);
    for (size_t i = 0; i < items.count; i++)
        jinja_push(jinja, &result, jinja_call_builtin(jinja, filter, items.items[i], &rest));
    return as_generator(result);
}

static Value filter_select(Jinja *jinja, const Call *call) {
    const Arguments *written = call->written;
    Value result = JINJA_EMPTY_LIST;
    if (!jinja_truth(call->subject)) return as_generator(result);
    size_t test_index = call->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    if (written->positional_count < test_index) jinja_fail(jinja, "the attribute is missing");
    Value path = attribute_path(jinja, test_index ? written->values[0] : JINJA_NONE);
    Arguments rest;
    const Builtin *test = written->positional_count > test_index
                              ? named_builtin(jinja, written, test_index, true, &rest)
                              : NULL;
    Value items = filter_list(jinja, call);
    for (size_t i = 0; i < items.count; i++) {
        Value verdict = follow(jinja, items.items[i], path);
        if (test) verdict = jinja_call_builtin(jinja, test, verdict, &rest);
        if (jinja_truth(verdict) != (call->variant & SELECT_REJECTS))
            jinja_push(jinja, &result, items.items[i]);
    }
    return as_generator(result);
}

static const Builtin filters[] = {
    {"abs", filter_abs, 0, 0, {0}},
    {"capitalize", filter_case, CASE_CAPITALIZE, 0, {0}},
    {"count", filter_length, 0, 0, {0}},
    {"d", filter_default, 0, 0, {"default_value", "boolean"}},
    {"default", filter_default, 0, 0, {"default_value", "boolean"}},
    {"dictsort", filter_dict_sort, 0, 0, {"case_sensitive", "by", "reverse"}},
    {"e", filter_escape, 0, 0, {0}},
    {"escape", filter_escape, 0, 0, {0}},
    {"first", filter_end, 0, 0, {0}},
    {"float", filter_float, 0, 0, {"default"}},
    {"format", filter_format, 0, BUILTIN_VARIADIC, {0}},
    {"indent", filter_indent, 0, 0, {"width", "first", "blank"}},
    {"int", filter_int, 0, 0, {"default"}},
    {"items", filter_items, 0, 0, {0}},
    {"join", filter_join, 0, 0, {"d", "attribute"}},
    {"last", filter_end, -1, 0, {0}},
    {"length", filter_length, 0, 0, {0}},
    {"list", filter_list, 0, 0, {0}},
    {"lower", filter_case, CASE_LOWER, 0, {0}},
    {"map", filter_map, 0, BUILTIN_VARIADIC, {0}},
    {"max", filter_extreme, true, 0, {"case_sensitive", "attribute"}},
    {"min", filter_extreme, false, 0, {"case_sensitive", "attribute"}},
    {"reject", filter_select, SELECT_REJECTS, BUILTIN_VARIADIC, {0}},
    {"rejectattr", filter_select, SELECT_REJECTS | SELECT_BY_ATTRIBUTE, BUILTIN_VARIADIC, {0}},
    {"replace", filter_replace, 0, 2, {"old", "new", "count"}},
    {"reverse", filter_reverse, 0, 0, {0}},
    {"safe", filter_string, true, 0, {0}},
    {"select", filter_select, 0, BUILTIN_VARIADIC, {0}},
    {"selectattr", filter_select, SELECT_BY_ATTRIBUTE, BUILTIN_VARIADIC, {0}},
    {"sort", filter_sort, 0, 0, {"reverse", "case_sensitive", "attribute"}},
    {"string", filter_string, false, 0, {0}},
    {"sum", filter_sum, 0, 0, {"attribute", "start"}},
    {"title", filter_case, CASE_TITLE_WORDS, 0, {0}},
    {"tojson", filter_to_json, 0, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", filter_trim, 0, 0, {"chars"}},
    {"unique", filter_unique, 0, 0, {"case_sensitive", "attribute"}},
    {"upper", filter_case, CASE_UPPER, 0, {0}},
};

const Builtin *jinja_find_filter(Text name) {
    return jinja_find_builtin(filters, COUNT_OF(filters), name);
}
