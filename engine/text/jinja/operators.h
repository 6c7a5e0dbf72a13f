// Arithmetic, comparisons, attributes, subscripts and slices, by Python's rules.
#pragma once

#include "engine/text/jinja/value.h"

typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_CONCATENATE,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_OR_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_OR_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
} Operator;

Value jinja_operate(Jinja *jinja, Operator operation, Value left, Value right);
Value jinja_negate(Jinja *jinja, Value number);
// subject.name tries a method, then a key; subject[key] tries them the other way round.
Value jinja_attribute(Jinja *jinja, Value subject, Text name);
Value jinja_subscript(Jinja *jinja, Value subject, Value key);
// Each bound is an integer or none.
Value jinja_slice(Jinja *jinja, Value subject, Value start, Value stop, Value step);
