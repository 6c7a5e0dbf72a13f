// What may follow `is`.
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/strings.h"

#define KIND(name) (1 << VALUE_##name)

enum {
    NUMBER_KINDS = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT),
    // Jinja asks only for a length and subscripts, which an undefined value has as well.
    SEQUENCE_KINDS =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
};

static Value test_kind(Jinja *jinja, const Call *call) {
    (void)jinja;
    Value value = call->subject;
    ValueKind kind = value.kind == VALUE_FLOAT && value.digits.size ? VALUE_INTEGER : value.kind;
    return jinja_boolean(call->variant & (1 << kind));
}

static Value test_boolean(Jinja *jinja, const Call *call) {
    (void)jinja;
    Value value = call->subject;
    return jinja_boolean(value.kind == VALUE_BOOLEAN && value.integer == call->variant);
}

static Value test_operator(Jinja *jinja, const Call *call) {
    return jinja_operate(jinja, (Operator)call->variant, call->subject, call->arguments[0]);
}

static Value test_remainder(Jinja *jinja, const Call *call) {
    Value divisor = call->given[0] ? call->arguments[0] : jinja_integer(2, false);
    Value remainder = jinja_operate(jinja, OPERATOR_MODULO, call->subject, divisor);
    return jinja_boolean(jinja_equal(jinja, remainder, jinja_integer(call->variant, false)));
}

static Value test_same(Jinja *jinja, const Call *call) {
    Value a = call->subject, b = call->arguments[0];
    if (a.kind != b.kind) return jinja_boolean(false);
    if (a.kind == VALUE_DICT) return jinja_boolean(a.dict == b.dict);
    if (jinja_is_list(a)) return jinja_boolean(a.items == b.items && a.count == b.count);
    return jinja_boolean(jinja_equal(jinja, a, b));
}

static Value test_case(Jinja *jinja, const Call *call) {
    Value string = jinja_to_string(jinja, call->subject);
    Value same = jinja_change_case(jinja, string, (LetterCase)call->variant);
    Value other =
        jinja_change_case(jinja, string, call->variant == CASE_LOWER ? CASE_UPPER : CASE_LOWER);
    return jinja_boolean(jinja_equal(jinja, string, same) && !jinja_equal(jinja, string, other));
}

static const Builtin tests[] = {
    {"boolean", test_kind, KIND(BOOLEAN), 0, {0}},
    {"callable", test_kind, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN), 0, {0}},
    {"defined", test_kind, ~KIND(UNDEFINED), 0, {0}},
    {"float", test_kind, KIND(FLOAT), 0, {0}},
    {"integer", test_kind, KIND(INTEGER), 0, {0}},
    {"iterable", test_kind, SEQUENCE_KINDS | KIND(GENERATOR) | KIND(LOOP), 0, {0}},
    {"mapping", test_kind, KIND(DICT), 0, {0}},
    {"none", test_kind, KIND(NONE), 0, {0}},
    {"number", test_kind, NUMBER_KINDS, 0, {0}},
    {"sequence", test_kind, SEQUENCE_KINDS, 0, {0}},
    {"string", test_kind, KIND(STRING), 0, {0}},
    {"undefined", test_kind, KIND(UNDEFINED), 0, {0}},
    {"false", test_boolean, false, 0, {0}},
    {"true", test_boolean, true, 0, {0}},
    {"lower", test_case, CASE_LOWER, 0, {0}},
    {"upper", test_case, CASE_UPPER, 0, {0}},
    {"divisibleby", test_remainder, 0, 1, {"num"}},
    {"even", test_remainder, 0, 0, {0}},
    {"odd", test_remainder, 1, 0, {0}},
    {"sameas", test_same, 0, 1, {"other"}},
    {"in", test_operator, OPERATOR_IN, 1, {"seq"}},
    {"==", test_operator, OPERATOR_EQUAL, 1, {"other"}},
    {"eq", test_operator, OPERATOR_EQUAL, 1, {"other"}},
    {"equalto", test_operator, OPERATOR_EQUAL, 1, {"other"}},
    {"!=", test_operator, OPERATOR_NOT_EQUAL, 1, {"other"}},
    {"ne", test_operator, OPERATOR_NOT_EQUAL, 1, {"other"}},
    {"<", test_operator, OPERATOR_LESS, 1, {"other"}},
    {"lt", test_operator, OPERATOR_LESS, 1, {"other"}},
    {"lessthan", test_operator, OPERATOR_LESS, 1, {"other"}},
    {"<=", test_operator, OPERATOR_LESS_OR_EQUAL, 1, {"other"}},
    {"le", test_operator, OPERATOR_LESS_OR_EQUAL, 1, {"other"}},
    {">", test_operator, OPERATOR_GREATER, 1, {"other"}},
    {"gt", test_operator, OPERATOR_GREATER, 1, {"other"}},
    {"greaterthan", test_operator, OPERATOR_GREATER, 1, {"other"}},
    {">=", test_operator, OPERATOR_GREATER_OR_EQUAL, 1, {"other"}},
    {"ge", test_operator, OPERATOR_GREATER_OR_EQUAL, 1, {"other"}},
};

const Builtin *jinja_find_test(Text name) {
    return jinja_find_builtin(tests, COUNT_OF(tests), name);
}
