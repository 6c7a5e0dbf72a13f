// How builtins get their arguments, and the global functions.
#include "engine/text/jinja/builtins.h"

#include "engine/text/jinja/print.h"
#include "engine/text/jinja/strings.h"

enum { LONGEST_DATE_BYTES = 1024, STEPS_PER_DATE = 200 };

const Builtin *jinja_find_builtin(const Builtin *table, size_t count, Text name) {
    for (size_t i = 0; i < count && name.size; i++)
        if (table[i].name[0] == name.data[0] && text_is(name, table[i].name)) return &table[i];
    return NULL;
}

static size_t parameter_index(Jinja *jinja, const Builtin *builtin, Text keyword) {
    for (size_t i = 0; i < BUILTIN_MAX_PARAMETERS && builtin->parameters[i]; i++)
        if (text_is(keyword, builtin->parameters[i])) return i;
    jinja_fail(jinja, "'%s' takes no argument '%.*s'", builtin->name, TEXT_ARGS(keyword));
}

Value jinja_call_builtin(Jinja *jinja, const Builtin *builtin, Value subject,
                         const Arguments *arguments) {
    Call call = {.subject = subject, .written = arguments, .variant = builtin->variant};
    for (size_t i = 0; i < arguments->count && builtin->required_count != BUILTIN_VARIADIC; i++) {
        size_t index = i < arguments->positional_count
                           ? i
                           : parameter_index(jinja, builtin, arguments->keywords[i]);
        if (index >= BUILTIN_MAX_PARAMETERS || !builtin->parameters[index] || call.given[index])
            jinja_fail(jinja, "'%s' got too many arguments", builtin->name);
        call.arguments[index] = arguments->values[i];
        call.given[index] = true;
    }
    for (int i = 0; i < builtin->required_count; i++)
        if (!call.given[i])
            jinja_fail(jinja, "'%s' needs the argument '%s'", builtin->name,
                       builtin->parameters[i]);
    jinja_enter(jinja);
    Value result = builtin->function(jinja, &call);
    jinja_leave(jinja);
    return result;
}

Value jinja_positional_arguments(Jinja *jinja, const Call *call) {
    Value tuple = {.kind = VALUE_TUPLE};
    for (size_t i = 0; i < call->written->positional_count; i++)
        jinja_push(jinja, &tuple, call->written->values[i]);
    return tuple;
}

static void put_keywords(Jinja *jinja, Dict *dict, const Arguments *arguments) {
    for (size_t i = arguments->positional_count; i < arguments->count; i++)
        jinja_dict_put(jinja, dict, jinja_string(arguments->keywords[i], false),
                       arguments->values[i]);
}

Value jinja_keyword_arguments(Jinja *jinja, const Call *call) {
    Value dict = jinja_dict(jinja);
    put_keywords(jinja, dict.dict, call->written);
    return dict;
}

size_t jinja_limit_argument(Jinja *jinja, Value argument) {
    if (argument.kind == VALUE_NONE || jinja_expect_integer(jinja, argument) < 0) return SIZE_MAX;
    return (size_t)argument.integer;
}

static void put_pairs(Jinja *jinja, Dict *dict, Value source) {
    Value pairs =
        source.kind == VALUE_DICT ? jinja_dict_items(jinja, source) : jinja_iterate(jinja, source);
    for (size_t i = 0, count = jinja_length(jinja, pairs); i < count; i++) {
        Value pair = jinja_item(pairs, i);
        if (!jinja_is_list(pair) || pair.count != 2) jinja_mismatch(jinja, "a pair", pair);
        jinja_dict_put(jinja, dict, pair.items[0], pair.items[1]);
    }
}

static Value global_dict(Jinja *jinja, const Call *call) {
    Value dict = jinja_dict(jinja);
    if (call->written->positional_count > 1) jinja_fail(jinja, "a dict takes only one source");
    if (call->written->positional_count) put_pairs(jinja, dict.dict, call->written->values[0]);
    put_keywords(jinja, dict.dict, call->written);
    dict.kind = (ValueKind)call->variant;
    return dict;
}

static Value global_range(Jinja *jinja, const Call *call) {
    Value range = {.kind = VALUE_RANGE, .range.step = 1};
    int64_t *bounds[] = {call->given[1] ? &range.range.start : &range.range.stop, &range.range.stop,
                         &range.range.step};
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        if (call->given[i]) *bounds[i] = jinja_expect_integer(jinja, call->arguments[i]);
        range.from_user |= call->arguments[i].from_user;
    }
    if (!range.range.step) jinja_fail(jinja, "the step of a range is zero");
    if (jinja_length(jinja, range) > JINJA_MAX_RANGE)
        jinja_fail(jinja, "a range exceeds the limit of %d items", JINJA_MAX_RANGE);
    return range;
}

static Value global_raise_exception(Jinja *jinja, const Call *call) {
    jinja_raise(jinja, jinja_to_string(jinja, call->arguments[0]).text);
}

static Value global_strftime_now(Jinja *jinja, const Call *call) {
    Value format = jinja_expect(jinja, call->arguments[0], VALUE_STRING);
    char *terminated = JINJA_NEW(jinja, char, format.text.size + 1);
    memcpy(terminated, format.text.data, format.text.size);
    jinja_spend(jinja, STEPS_PER_DATE);
    time_t now = time(NULL);
    struct tm local;
    char date[LONGEST_DATE_BYTES];
    size_t size = strftime(date, sizeof date, terminated, localtime_r(&now, &local));
    if (!size && *terminated) jinja_fail(jinja, "a date exceeds %d bytes", LONGEST_DATE_BYTES);
    Value result = JINJA_LITERAL("");
    jinja_append_text(jinja, &result, (Text){date, size}, jinja_from_user(jinja, format));
    return result;
}

static const Builtin globals[] = {
    {"dict", global_dict, VALUE_DICT, BUILTIN_VARIADIC, {0}},
    {"namespace", global_dict, VALUE_NAMESPACE, BUILTIN_VARIADIC, {0}},
    {"raise_exception", global_raise_exception, 0, 1, {"message"}},
    {"range", global_range, 0, 1, {"start", "stop", "step"}},
    {"strftime_now", global_strftime_now, 0, 1, {"format"}},
};

const Builtin *jinja_find_global(Text name) {
    return jinja_find_builtin(globals, COUNT_OF(globals), name);
}
