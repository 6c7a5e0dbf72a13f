"""Sets, and keys that come once: what the matcher checks beside its grammar."""

import itertools
import json

import pytest
from support.grammar_driver import END, PIECES
from support.schema_walks import assert_walks_validate, dumps

pytestmark = pytest.mark.tier("check")


def set_of(items, **members):
    return {"type": "array", "items": items, "uniqueItems": True} | members


def record(**properties):
    return {"properties": properties, "required": [*properties], "additionalProperties": False}


INTEGER, STRING, BOOLEAN = ({"type": name} for name in ["integer", "string", "boolean"])
COMPARISONS = {
    "integers": (INTEGER, ["[3, 1, 2]", "[1, 11, 111, 12]", "[11,1]"], ["[1,2,1]", "[0, -0]"]),
    "numbers": (
        {"type": "number"},
        ["[1.0, 1.5, 1.05, 10]", "[1, 1e1]"],
        ["[1, 1.0]", "[100, 1e2]", "[0.5, 0.50 ]", "[0.1, 0.10000000000000000001]"],
    ),
    "strings": (
        STRING,
        ['["ab", "a", "", "abc", "a,b", "a\\"", "\\\\"]'],
        ['["", ""]', '["a", "\\u0061"]', '["/", "\\/"]', '["🦙", "\\ud83e\\uDD99"]'],
    ),
    "any values": (
        {},
        ['[1, "1", [1], [[1]], true, false, null, 0, {}, [], ""]', "[[1, 2], [2, 1], [1, 1]]"],
        ["[null, null]", "[[1, 2], [ 1,2.0\n]]", '[{"a": 1, "b": [2]}, {"b": [2], "a": 1}]'],
    ),
    "objects": (
        {"type": "object"},
        ['[{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": 1}]'],
        ['[{"a": 1}, {"a": 1, "a": 1}]', "[{}, { }]"],
    ),
    "sets": (set_of(INTEGER), ["[[1, 2], [2, 1], [1]]"], ["[[1], [1]]", "[[1], [2, 2]]"]),
    "a list inside": ({"items": INTEGER}, ["[[1, 1], [1]]"], ["[[1, 1], [1, 1]]"]),
}


@pytest.mark.parametrize("name", COMPARISONS)
def test_items_are_compared_by_what_they_mean(run, name):
    items, good, bad = COMPARISONS[name]
    [reply] = run([{"schema": set_of(items), "texts": good + bad}])
    assert reply.get("error", reply.get("texts")) == [True] * len(good) + [False] * len(bad)


SMALL = {
    "words": ({"enum": ["a", "ab", "abc", ""]}, ["a", "ab", "abc", ""]),
    "range": (INTEGER | {"minimum": 9, "maximum": 11}, [9, 10, 11]),
    "halves": ({"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.5}, [0, 0.5, 1]),
    "pattern": (STRING | {"pattern": "^aa?b?$"}, ["a", "aa", "ab", "aab"]),
    "constants": ({"type": ["boolean", "null"]}, [True, False, None]),
    "tuples": (
        {"prefixItems": [BOOLEAN, BOOLEAN], "items": False, "minItems": 2},
        [[a, b] for a in (True, False) for b in (True, False)],
    ),
    "records": (
        record(a=BOOLEAN, b={"enum": [0, 1]}),
        [{"a": a, "b": b} for a in (True, False) for b in (0, 1)],
    ),
}


@pytest.mark.parametrize("mode", [None, "arguments"])
@pytest.mark.parametrize("name", SMALL)
def test_few_values_can_be_used_up_in_any_order_without_a_dead_end(run, name, mode):
    items, values = SMALL[name]
    schema = set_of(items, minItems=len(values))
    orders = [dumps(order) for order in itertools.permutations(values)]
    repeats = [dumps([*values, value]) for value in values]
    [reply] = run([{"schema": schema, "mode": mode, "texts": orders + repeats, "walks": 30}])
    assert_walks_validate(schema, reply)
    assert reply["texts"] == [True] * len(orders) + [False] * len(repeats)


@pytest.mark.parametrize(
    "schema",
    [
        set_of(STRING | {"maxLength": 1}, minItems=40),
        set_of(INTEGER | {"minimum": -60, "maximum": 60}, minItems=121),
        set_of(set_of({"enum": [1, 2]}), minItems=5),
        {"anyOf": [set_of({"enum": [1, 2]}), {"items": {"enum": [1, 3]}, "minItems": 5}]},
        {"type": "object", "propertyNames": {"enum": ["a", "ab", "b"]}, "minProperties": 3}
        | {"additionalProperties": BOOLEAN},
    ],
)
def test_walks_never_repeat(run, schema):
    assert_walks_validate(schema, *run([{"schema": schema, "walks": 12}]))


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (set_of({"enum": ["a", "aa", "b"]}), '["aa","a","b"]'),
        (set_of(INTEGER | {"minimum": 0, "maximum": 11}), "[1,10,0,11]"),
    ],
)
def test_mask_holds_just_the_tokens_that_start_a_valid_text(run, schema, text):
    values = schema["items"].get("enum", range(12))
    [reply] = run([{"schema": schema, "tokens": list(text.encode())}])
    for size, mask in enumerate(reply["masks"]):
        for token, piece in enumerate(PIECES):
            if not set(piece) & set(b" \t\n"):
                start = text[:size].encode() + piece
                assert (token in mask) == starts_a_set(start, values), start
        assert (END in mask) == (size == len(text))


def starts_a_set(start, values):
    if not start.startswith(b"["):
        return False
    *whole, last = start[1:].split(b",")
    left = {json.dumps(value).encode() for value in values}
    if len(set(whole)) < len(whole) or not set(whole) <= left:
        return False
    endings = [item + b"]" for item in left - set(whole)] + [b"]"] * (not whole)
    return any(ending.startswith(last) for ending in endings)


@pytest.mark.parametrize("order", [1, -1])
def test_long_labels_can_all_be_used_and_no_more(run, order):
    labels = [f"{n:02}: ".ljust(80, "x") for n in range(60)][::order]
    schema = set_of({"enum": labels})
    start = dumps(labels)[:-1]
    texts = [start + "]", f"{start}, {dumps(labels[0])}]"]
    [reply] = run([{"schema": schema, "texts": texts, "tokens": list(start.encode())}])
    assert reply.get("error", reply.get("texts")) == [True, False]
    assert ord(",") not in reply["masks"][-1]


def test_start_that_is_used_up_in_one_place_may_come_in_another(run):
    places = [{"const": "ab"}, {"enum": ["ab", "b"]}, {"enum": ["ab", "ac"]}]
    schemas = [set_of(False, prefixItems=places), {"items": set_of({"enum": ["ab", "b"]})}]
    texts = ['["ab", "b", "ac"]', '[["ab", "b"], ["b", "ab"]]']
    for reply in run(
        [{"schema": s, "tokens": [*t.encode()]} for s, t in zip(schemas, texts, strict=True)]
    ):
        assert END in reply["masks"][-1]


def test_set_that_cannot_be_filled_is_refused(run):
    [reply] = run([{"schema": set_of(BOOLEAN, minItems=3)}])
    assert "satisfies the schema" in reply["error"]


def test_long_set_stays_within_the_limit_of_work(run):
    words = [f"item {n}" for n in range(3000)]
    [reply] = run([{"schema": set_of(STRING), "texts": [dumps(words), dumps([*words, "item 7"])]}])
    assert reply["texts"] == [True, False]
