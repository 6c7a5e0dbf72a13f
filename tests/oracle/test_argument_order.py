"""A call's arguments come in any order, each once, in every format."""

import itertools
import json
import random

import pytest
from support.turns import Model, calls_of, own_template, tool

pytestmark = pytest.mark.tier("check")

INTEGER = {"type": "integer"}
Q = '<|"|>'


class Pairs(list):
    """An object's members, among which a key may come twice."""


def as_json(value):
    if isinstance(value, Pairs):
        return "{" + ", ".join(f'"{key}": {as_json(item)}' for key, item in value) + "}"
    return f"[{', '.join(map(as_json, value))}]" if isinstance(value, list) else json.dumps(value)


def as_delimited(value):
    if isinstance(value, Pairs):
        return "{" + ",".join(f"{key}:{as_delimited(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_delimited, value))}]"
    return Q + value + Q if isinstance(value, str) else json.dumps(value)


def as_parameters(pairs):
    return "".join(f"<parameter={key}>\n{as_json(item)}\n</parameter>\n" for key, item in pairs)


CALLS = {
    "hermes": lambda a: f'<tool_call>\n{{"name": "f", "arguments": {as_json(a)}}}\n</tool_call>',
    "delimited": lambda a: f"<|tool_call>call:f{as_delimited(a)}<tool_call|>",
    "parameters": lambda a: (
        f"Hm.\n</think>\n\n<tool_call>\n<function=f>\n{as_parameters(a)}</function>\n</tool_call>"
    ),
}


@pytest.fixture(params=itertools.product(CALLS, [False, True]), ids=str)
def check(request, build):
    """Checks that the good calls are allowed and read back, and the bad ones not allowed."""
    name, strict = request.param

    def run(parameters, good, bad):
        calls = [Pairs(pairs) for pairs in [*good, *bad]]
        tools = [tool("f", parameters={"type": "object"} | parameters, strict=strict)]
        model = Model(build, own_template(name))
        answers = model.read(*map(CALLS[name], calls), tools=tools, tool_choice="required")
        assert [one["allowed"] for one in answers] == [True] * len(good) + [False] * len(bad)
        for pairs, answer in zip(calls[: len(good)], answers, strict=False):
            assert calls_of(answer) == [("f", json.loads(as_json(pairs)))]

    return run


def numbered(keys):
    return Pairs((key, number) for number, key in enumerate(keys))


ABC = {"properties": dict.fromkeys(["a", "ab", "c"], INTEGER), "required": ["ab"]}
ORDERS = [keys for size in range(5) for keys in itertools.product(ABC["properties"], repeat=size)]
GOOD = [numbered(keys) for keys in ORDERS if "ab" in keys and len(set(keys)) == len(keys)]
BAD = [numbered(keys) for keys in ORDERS if numbered(keys) not in GOOD]


def test_every_order_is_allowed_with_the_required_key_and_no_key_twice(check):
    check(ABC, GOOD, BAD)


def test_the_same_holds_inside_an_argument(check):
    schema = {"properties": {"x": {"type": "array", "items": ABC | {"type": "object"}}}}
    check(schema, [[("x", GOOD)]], [[("x", [GOOD[0], pairs])] for pairs in BAD[:40]])


def test_additional_keys_come_anywhere_and_once(check):
    good = [numbered(["z", "ab", "y", "a"]), numbered(["abc", "zz", "z", "ab"])]
    bad = [numbered(["z", "ab", "z"]), numbered(["ab", "z", "ab"]), numbered(["z"])]
    check(ABC | {"additionalProperties": INTEGER}, good, [*bad, [("ab", 1), ("z", True)]])


def test_free_object_has_no_key_twice(check):
    free = {"properties": {"x": {"type": "object"}}}
    inner = Pairs([("k", numbered("kl")), ("l", numbered("lk"))])
    check(
        free, [[("x", inner)]], [[("x", numbered("klk"))], [("x", Pairs([("k", numbered("ll"))]))]]
    )


def test_set_has_no_item_twice_whatever_the_order_of_its_keys(check):
    schema = {"properties": {"x": {"type": "array", "uniqueItems": True}}}
    one, same = Pairs([("a", "<|"), ("b", None)]), Pairs([("b", None), ("a", "<|")])
    check(schema, [[("x", [one, "a", "a<", "<|", 1])]], [[("x", [one, same])], [("x", ["a", "a"])]])


def test_many_parameters_need_no_rule_for_each_order(check):
    keys = [f"key{n}" for n in range(300)]
    schema = {"properties": dict.fromkeys(keys, INTEGER), "required": keys[::2]}
    random.Random(1).shuffle(keys)
    check(schema, [numbered(keys)], [numbered([*keys, keys[0]]), numbered(keys[:150])])


@pytest.mark.parametrize("name", CALLS)
def test_each_call_of_an_answer_has_its_own_keys(build, name):
    call = CALLS[name](numbered("ab"))
    both = call + ("" if name == "delimited" else "\n") + call.removeprefix("Hm.\n</think>\n\n")
    tools = [tool("f", parameters={"type": "object"})]
    model = Model(build, own_template(name))
    assert model.allows(both, CALLS[name](numbered("aa")), tools=tools) == [True, False]
