#include "engine/text/jinja/operators.h"

#include <math.h>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/render.h"
#include "engine/text/jinja/strings.h"

// 128 bits hold any sum or product of two operands, so one check at the end finds an overflow.
static int64_t narrow(Jinja *jinja, __int128 wide) {
    if (wide < INT64_MIN || wide > INT64_MAX) jinja_fail(jinja, "an integer exceeds 64 bits");
    return (int64_t)wide;
}

static __int128 compute_integer(Jinja *jinja, Operator operation, __int128 a, __int128 b) {
    switch (operation) {
    case OPERATOR_ADD: return a + b;
    case OPERATOR_SUBTRACT: return a - b;
    case OPERATOR_MULTIPLY: return a * b;
    case OPERATOR_POWER: {
        __int128 power = 1;
        for (; b > 0; b--) {
            jinja_spend(jinja, 1);
            power = narrow(jinja, power * a);
        }
        return power;
    }
    default: {
        if (!b) jinja_fail(jinja, "division by zero");
        __int128 quotient = a / b - (a % b && (a < 0) != (b < 0));
        return operation == OPERATOR_MODULO ? a - quotient * b : quotient;
    }
    }
}

static double compute_float(Jinja *jinja, Operator operation, double a, double b) {
    switch (operation) {
    case OPERATOR_ADD: return a + b;
    case OPERATOR_SUBTRACT: return a - b;
    case OPERATOR_MULTIPLY: return a * b;
    case OPERATOR_POWER: return pow(a, b);
    default: {
        if (b == 0) jinja_fail(jinja, "division by zero");
        if (operation == OPERATOR_DIVIDE) return a / b;
        double remainder = fmod(a, b);
        if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
        return operation == OPERATOR_MODULO ? copysign(remainder, b) : round((a - remainder) / b);
    }
    }
}

static Value compute(Jinja *jinja, Operator operation, Value a, Value b) {
    if (!jinja_is_number(a)) jinja_mismatch(jinja, "a number", a);
    if (!jinja_is_number(b)) jinja_mismatch(jinja, "a number", b);
    bool from_user = a.from_user || b.from_user;
    if (!jinja_is_whole(a) || !jinja_is_whole(b) || operation == OPERATOR_DIVIDE ||
        (operation == OPERATOR_POWER && b.integer < 0))
        return jinja_float(compute_float(jinja, operation, jinja_real(a), jinja_real(b)),
                           from_user);
    return jinja_integer(narrow(jinja, compute_integer(jinja, operation, a.integer, b.integer)),
                         from_user);
}

Value jinja_negate(Jinja *jinja, Value number) {
    return compute(jinja, OPERATOR_MULTIPLY, number, jinja_integer(-1, false));
}

static bool is_joinable(Value value) {
    return value.kind == VALUE_STRING || jinja_is_list(value);
}

static Value join(Jinja *jinja, Value left, Value right) {
    jinja_expect(jinja, right, left.kind);
    if (left.kind != VALUE_STRING) {
        jinja_spend(jinja, right.count);
        for (size_t i = 0; i < right.count; i++) jinja_push(jinja, &left, right.items[i]);
        return left;
    }
    if (left.is_markup || right.is_markup) {
        left = jinja_escape_html(jinja, left);
        right = jinja_escape_html(jinja, right);
    }
    jinja_append(jinja, &left, right);
    return left;
}

static Value repeat(Jinja *jinja, Value sequence, Value times) {
    int64_t count = jinja_expect_integer(jinja, times);
    Value result = jinja_slice(jinja, sequence, JINJA_NONE, jinja_integer(0, false), JINJA_NONE);
    for (; count > 0 && jinja_truth(sequence); count--) result = join(jinja, result, sequence);
    return result;
}

static Value concatenate(Jinja *jinja, Value left, Value right) {
    Value result = jinja_to_string(jinja, left);
    result.is_markup = false;
    jinja_append(jinja, &result, jinja_to_string(jinja, right));
    return result;
}

static bool contains(Jinja *jinja, Value container, Value item) {
    if (container.kind == VALUE_DICT) return jinja_dict_find(jinja, container.dict, item);
    if (container.kind == VALUE_STRING) {
        Text part = jinja_expect(jinja, item, VALUE_STRING).text;
        return jinja_find(jinja, container.text, part, SIDE_LEFT) != JINJA_NOT_FOUND;
    }
    Value items = jinja_iterate(jinja, container);
    for (size_t i = 0, count = jinja_length(jinja, items); i < count; i++)
        if (jinja_equal(jinja, jinja_item(items, i), item)) return true;
    return false;
}

Value jinja_operate(Jinja *jinja, Operator operation, Value left, Value right) {
    switch (operation) {
    case OPERATOR_CONCATENATE: return concatenate(jinja, left, right);
    case OPERATOR_EQUAL: return jinja_boolean(jinja_equal(jinja, left, right));
    case OPERATOR_NOT_EQUAL: return jinja_boolean(!jinja_equal(jinja, left, right));
    case OPERATOR_LESS: return jinja_boolean(jinja_compare(jinja, left, right) < 0);
    case OPERATOR_LESS_OR_EQUAL: return jinja_boolean(jinja_compare(jinja, left, right) <= 0);
    case OPERATOR_GREATER: return jinja_boolean(jinja_compare(jinja, left, right) > 0);
    case OPERATOR_GREATER_OR_EQUAL: return jinja_boolean(jinja_compare(jinja, left, right) >= 0);
    case OPERATOR_IN: return jinja_boolean(contains(jinja, right, left));
    case OPERATOR_NOT_IN: return jinja_boolean(!contains(jinja, right, left));
    case OPERATOR_ADD:
        if (is_joinable(left)) return join(jinja, left, right);
        break;
    case OPERATOR_MULTIPLY:
        if (is_joinable(left)) return repeat(jinja, left, right);
        if (is_joinable(right)) return repeat(jinja, right, left);
        break;
    case OPERATOR_MODULO:
        if (left.kind == VALUE_STRING) return jinja_format_percent(jinja, left, right);
        break;
    default: break;
    }
    return compute(jinja, operation, left, right);
}

Value jinja_attribute(Jinja *jinja, Value subject, Text name) {
    if (subject.kind == VALUE_UNDEFINED) jinja_mismatch(jinja, "an object", subject);
    const Builtin *method = jinja_find_method(subject.kind, name);
    if (method) {
        Value *bound = JINJA_NEW(jinja, Value, 1);
        *bound = subject;
        return (Value){.kind = VALUE_BUILTIN, .builtin = method, .subject = bound};
    }
    if (subject.kind == VALUE_LOOP) return jinja_loop_attribute(jinja, subject.loop, name);
    const Value *value = subject.kind == VALUE_DICT || subject.kind == VALUE_NAMESPACE
                             ? jinja_dict_find(jinja, subject.dict, jinja_string(name, false))
                             : NULL;
    return value ? *value : jinja_undefined(name);
}

static bool is_indexable(Value value) {
    return is_joinable(value) || value.kind == VALUE_RANGE;
}

// The items of a string or list from `start` up to `stop`, sharing its memory.
static Value view(Jinja *jinja, Value subject, size_t start, size_t stop) {
    if (subject.kind == VALUE_STRING) {
        size_t offset = jinja_character_offset(jinja, subject.text, start);
        subject = jinja_substring(subject, offset, subject.text.size);
        return jinja_substring(subject, 0,
                               jinja_character_offset(jinja, subject.text, stop - start));
    }
    if (start) subject.items += start;
    subject.count = stop - start;
    return subject;
}

static Value item_at(Jinja *jinja, Value subject, int64_t index) {
    if (index < 0) index += (int64_t)jinja_length(jinja, subject);
    if (index >= 0 && subject.kind == VALUE_STRING) {
        Value character = view(jinja, subject, (size_t)index, (size_t)index + 1);
        if (character.text.size) return character;
    } else if (index >= 0 && (size_t)index < jinja_length(jinja, subject)) {
        return jinja_item(subject, (size_t)index);
    }
    return jinja_undefined(TEXT(""));
}

Value jinja_subscript(Jinja *jinja, Value subject, Value key) {
    if (subject.kind == VALUE_UNDEFINED) jinja_mismatch(jinja, "an object", subject);
    if (subject.kind == VALUE_DICT && key.kind != VALUE_LIST && key.kind != VALUE_DICT) {
        const Value *value = jinja_dict_find(jinja, subject.dict, key);
        if (value) return *value;
    }
    if (is_indexable(subject) && jinja_is_whole(key)) return item_at(jinja, subject, key.integer);
    if (key.kind == VALUE_STRING) return jinja_attribute(jinja, subject, key.text);
    return jinja_undefined(TEXT(""));
}

static int64_t slice_bound(Jinja *jinja, Value bound, int64_t omitted, int64_t count,
                           int64_t step) {
    if (bound.kind == VALUE_NONE) return omitted;
    int64_t index = jinja_expect_integer(jinja, bound), least = step < 0 ? -1 : 0;
    return index < 0 ? MAX(index + count, least) : MIN(index, count + least);
}

Value jinja_slice(Jinja *jinja, Value subject, Value start, Value stop, Value step) {
    if (!is_indexable(subject)) jinja_mismatch(jinja, "a string or a list", subject);
    int64_t count = (int64_t)jinja_length(jinja, subject);
    int64_t stride = step.kind == VALUE_NONE ? 1 : jinja_expect_integer(jinja, step);
    if (!stride) jinja_fail(jinja, "the step of a slice is zero");
    int64_t first = slice_bound(jinja, start, stride > 0 ? 0 : count - 1, count, stride);
    int64_t end = slice_bound(jinja, stop, stride > 0 ? count : -1, count, stride);
    if (stride == 1 && subject.kind != VALUE_RANGE)
        return view(jinja, subject, (size_t)first, (size_t)MAX(first, end));

    Value items = jinja_iterate(jinja, subject);
    Value indices = {.kind = VALUE_RANGE, .range = {first, end, stride}};
    Value result = subject.kind == VALUE_RANGE ? JINJA_EMPTY_LIST : view(jinja, subject, 0, 0);
    for (size_t i = 0, length = jinja_length(jinja, indices); i < length; i++) {
        Value item = jinja_item(items, (size_t)jinja_item(indices, i).integer);
        (result.kind == VALUE_STRING ? jinja_append : jinja_push)(jinja, &result, item);
    }
    return result;
}
