"""The schemas that Pydantic and Zod write, and the keywords that are enforced through others."""

import enum
import fractions
import ipaddress
import json
import pathlib
import re
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from openai.lib._pydantic import to_strict_json_schema
from pydantic import Field
from support.schema_walks import Validator, assert_walks_validate, dumps
from typing_extensions import TypeAliasType

pytestmark = pytest.mark.tier("check")

# ---- Pydantic ----


class Colour(enum.Enum):
    RED = "red"
    ROSE = "rose"


class Point(pydantic.BaseModel, frozen=True):
    x: Literal[0, 1]
    y: bool


def tagged(name, field):
    return pydantic.create_model(name, kind=(Literal[name], name), **{field: (int, 0)})


def union(*members):
    choice = members[0]
    for member in members[1:]:
        choice |= member
    return Annotated[choice, Field(discriminator="kind")]


class Folder(pydantic.BaseModel):
    tags: set[Colour]
    inside: list["Folder"] = Field(max_length=1)


def at_least(kind, count):
    return Annotated[kind, Field(min_length=count)]


Money = TypeAliasType("Money", Decimal)
PETS = [tagged(f"pet{n}", f"field{n}") for n in range(12)]
# Each with a value that has to stay possible.
TYPES = {
    "set of strings": (at_least(set[str], 3), ["b", "a", "ab"]),
    "set of an enum": (at_least(set[Colour], 2), ["rose", "red"]),
    "set of models": (at_least(frozenset[Point], 2), [{"x": 1, "y": True}, {"x": 0, "y": True}]),
    "set of tuples": (at_least(set[tuple[bool, int]], 2), [[True, 1], [True, 10]]),
    "recursion": (Folder, {"tags": ["red"], "inside": [{"tags": ["red"], "inside": []}]}),
    "enum keys": (at_least(dict[Colour, int], 2), {"rose": 1, "red": 1}),
    "uuid keys": (dict[uuid.UUID, bool], {str(uuid.UUID(int=7)): True}),
    "pattern keys": (dict[Annotated[str, Field(pattern="^a", max_length=3)], int], {"ab": 1}),
    "tags with defaults": (union(*PETS), {"kind": "pet7", "field7": 1}),
    "nested unions": (union(union(*PETS[:2]), union(*PETS[2:4])), {"kind": "pet3", "field3": 1}),
    "tenths": (Annotated[float, Field(multiple_of=0.1, ge=-1e6, le=1e6)], 0.3),
    "cents": (Annotated[float, Field(multiple_of=0.01, gt=0, le=20)], 19.99),
    "thirds": (Annotated[float, Field(multiple_of=0.3, gt=0, lt=1)], 0.9),
    "decimal": (Decimal, "-19.99"),
    "optional decimal": (Annotated[Decimal, Field(lt=0)] | None, "-0.50"),
    "decimal cents": (Annotated[Decimal, Field(multiple_of=Decimal("0.01"), gt=0, le=20)], "19.99"),
    "decimal in a union": (list[int | Decimal | bool], ["1.5", 2, True]),
    "decimal behind a reference": (Money | None, "1.5"),
    "text before a float": (str | float, "$19.99"),
    "days": (Annotated[int, Field(multiple_of=86400)], 365 * 86400),
    "weeks": (Annotated[int, Field(multiple_of=604800)], -52 * 604800),
    "two large steps": (
        tuple[Annotated[int, Field(multiple_of=1024)], Annotated[int, Field(multiple_of=4096)]],
        [-1024000, 8192],
    ),
    "hours": (Annotated[int, Field(multiple_of=3600)], 86400),
    "kibibytes": (Annotated[int, Field(multiple_of=1024, ge=0)], 65536),
    "millions": (Annotated[int, Field(multiple_of=10**6)], 12 * 10**6),
    "letters": (Annotated[str, Field(pattern=r"^\p{Lu}[\p{L} ]+$", max_length=40)], "Éa 語"),
    "script": (Annotated[str, Field(pattern=r"^\p{Greek}\PL$")], "λ1"),
    "complements": (Annotated[str, Field(pattern=r"^\S{4}\W{4}\D{4}[\w\W]$")], "aé!a !€-aé !é"),
    "any case": (Annotated[str, Field(pattern=r"(?i)^[^a]bé$")], "bBÉ"),
    "long pattern": (Annotated[str, Field(pattern="^[a-c]+$", max_length=10**5)], "abc"),
    "path": (pathlib.Path, "a/b c"),
    "secret": (pydantic.SecretStr, "\n"),
    "bytes": (bytes, "é"),
    "base64": (pydantic.Base64Bytes, "YWI="),
    "url": (pydantic.AnyUrl, "https://127.0.0.1:11434/a?b"),
    "uuid4": (pydantic.UUID4, str(uuid.UUID(int=7, version=4))),
    "ipv4 network": (ipaddress.IPv4Network, "172.16.0.0/12"),
    "ipv6 network": (ipaddress.IPv6Network, "2001:db8::/32"),
    "any network": (pydantic.IPvAnyNetwork, "0.0.0.0/0"),
    "any interface": (pydantic.IPvAnyInterface, "10.1.2.3/8"),
    "any address": (pydantic.IPvAnyAddress, "::1"),
    "regex": (re.Pattern, r"^(?:[a-z]+|\d{3})\.txt$"),
    "fraction": (fractions.Fraction, "3/4"),
}


@pytest.mark.parametrize("name", TYPES)
def test_walks_load_into_their_pydantic_type_also_as_openai_rewrites_it(run, name):
    kind, value = TYPES[name]
    model = pydantic.create_model("Answer", v=(kind, ...))
    schemas = [model.model_json_schema()]
    if "keys" not in name:  # the client closes a dictionary that has only patterns
        schemas.append(to_strict_json_schema(model))
    requests = [{"schema": s, "texts": [dumps({"v": value})], "walks": 25} for s in schemas]
    for schema, reply in zip(schemas, run(requests), strict=True):
        # jsonschema divides doubles, and so refuses multiples that Pydantic takes.
        assert_walks_validate({} if '"multipleOf": 0.' in dumps(schema) else schema, reply)
        assert reply["texts"] == [True]
        for walk in reply["walks"]:
            model.model_validate_json(walk)


def test_decimal_with_a_pattern_has_its_digits_and_bounds_as_a_number_and_as_a_string(run):
    """As Pydantic 2.12 writes it. Later releases give the string no pattern."""
    digits = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"
    schema = {"anyOf": [{"type": "number", "minimum": 1}, {"type": "string", "pattern": digits}]}
    good, bad = ["19.99", '"19.99"', "999", '"1.50"'], ["1.999", '"1a"', '"0.5"', "1000", '""']
    [reply] = run([{"schema": schema, "texts": good + bad, "walks": 60}])
    assert_walks_validate(schema, reply)
    assert reply["texts"] == [True] * len(good) + [False] * len(bad)
    adapter = pydantic.TypeAdapter(Annotated[Decimal, Field(max_digits=5, decimal_places=2, ge=1)])
    for walk in reply["walks"]:
        adapter.validate_json(walk)


def test_string_after_a_number_is_a_decimal_only_where_pydantic_must_parse_it(run):
    schema = {"anyOf": [{"type": "number", "minimum": 1}, {"type": "string"}]}
    titled, texts = schema | {"title": "Price"}, ['"19.99"', '"$19.99"', '"0.5"']
    cases = [(titled, None), (titled, "arguments"), (titled, "forgiving"), (schema, None)]
    replies = run([{"schema": s, "mode": mode, "texts": texts} for s, mode in cases])
    assert [reply["texts"] for reply in replies] == [[True, False, False]] * 2 + [[True] * 3] * 2


@pytest.mark.parametrize("step", [0.1, 0.01, 0.05, 0.25, 1.5, 2.2, 1e-3, 70])
def test_multiples_are_just_those_that_are_so_on_paper_and_in_floating_point(run, step):
    schema = {"type": "number", "multipleOf": step}
    numbers = [Decimal(n) / 100 for n in range(-120, 700)] + [Decimal(140), Decimal("7.000")]
    texts = [str(number) for number in numbers]
    strict, loose = run(
        [{"schema": schema, "texts": texts, "mode": m} for m in (None, "forgiving")]
    )
    on_paper = [number % Decimal(str(step)) == 0 for number in numbers]
    in_floats = [Validator(schema).is_valid(json.loads(text)) for text in texts]
    assert loose["texts"] == on_paper
    for reply in run([{"schema": schema | {k: "a"}, "texts": texts} for k in ("title", "$schema")]):
        assert reply["texts"] == on_paper
    assert strict["texts"] == [a and b for a, b in zip(on_paper, in_floats, strict=True)]


# ---- Zod, and keywords that people write ----


def text(name=None, pattern=None):
    return {"type": "string"} | {k: v for k, v in [("format", name), ("pattern", pattern)] if v}


def having(*keys, **members):
    return {"type": "object", "properties": dict.fromkeys(keys, INTEGER)} | members


INTEGER = {"type": "integer"}
SAFE = 2**53 - 1
EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+"
DURATION = r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+S)?)?)$"
LABEL = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
# The schema, valid values that have to stay possible, and invalid ones.
SCHEMAS = {
    "email": (text("email", EMAIL + "[A-Za-z]{2,}$"), ["a.b@c.de"], [".a@c.de", "a..b@c.de"]),
    "duration": (text("duration", DURATION), ["P1W", "PT5M"], ["P", "P1DT"]),
    "hostname": (
        text("hostname", rf"^(?=.{{1,253}}\.?$){LABEL}(?:\.{LABEL})*\.?$"),
        ["a-b.example.com"],
        ["-a"],
    ),
    "emoji": (
        text("emoji", r"^(\p{Extended_Pictographic}|\p{Emoji_Component})+$"),
        ["🦙", "👩🏽‍🚀"],
        ["a"],
    ),
    "time": (text("time", r"^(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d)?$"), ["09:30"], ["24:00"]),
    "starts and ends": (
        text("ends_with") | {"allOf": [{"pattern": "^a.*"}, {"pattern": ".*b$"}]},
        ["a-b"],
        ["a", "b"],
    ),
    "password": (text(None, r"^(?=.*\d)(?=.*[a-c])(?!.*\s).{3,8}$"), ["1-a"], ["abc", "1 a"]),
    "safe integer": (INTEGER | {"minimum": -SAFE, "maximum": SAFE}, [SAFE, -1], [SAFE + 1]),
    "never": (having("a", properties={"a": {"not": {}}, "b": INTEGER}), [{"b": 1}], [{"a": 1}]),
    "optional": ({"anyOf": [{"not": {}}, INTEGER]}, [1], [None]),
    "record with enum keys": (
        {"type": "object", "propertyNames": text() | {"enum": ["a", "b"]}}
        | {"additionalProperties": INTEGER, "required": ["a", "b"]},
        [{"a": 1, "b": 2}],
        [{"a": 1}, {"a": 1, "b": 2, "c": 3}],
    ),
    "intersection": (
        {"allOf": [having("a", required=["a"]), having("b", required=["b"])]},
        [{"a": 1, "b": 2}],
        [{"a": 1}],
    ),
    "not listed": (
        {"not": {"enum": ["a", 1, True]}, "type": ["string", "integer", "boolean"]},
        ["ab", 10, False],
        ["a", 1, True],
    ),
    "overlapping oneOf": (
        INTEGER | {"oneOf": [{"multipleOf": 3}, {"multipleOf": 5}]},
        [9, 10],
        [15],
    ),
    "one of two keys": (
        having("a", "b", oneOf=[{"required": ["a"]}, {"required": ["b"]}]),
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "one of two kinds of address": (
        {"oneOf": [text("ipv4"), text("ipv6")]},
        ["1.2.3.4", "::1"],
        [],
    ),
    "an email or a word": (
        {"oneOf": [text("email"), {"enum": ["me", "me@a.de"]}]},
        ["me", "you@a.de"],
        ["me@a.de"],
    ),
    "closed objects with optional keys": (
        {"oneOf": [having("id", f"a{n}", f"b{n}", additionalProperties=False) for n in range(8)]},
        [{"a0": 1}, {"id": 1, "b7": 1}, {"a3": 1, "b3": 1}],
        [{}, {"id": 1}, {"a0": 1, "a1": 1}],
    ),
    "open objects with a key of their own": (
        {"oneOf": [having(f"a{n}", f"b{n}", required=[f"a{n}"]) for n in range(8)]},
        [{"a0": 1}, {"a7": 1, "b7": 1}],
        [{}, {"a0": 1, "a1": 1}],
    ),
    "dependentRequired": (
        having("a", "b", dependentRequired={"a": ["b"]}),
        [{"b": 1}, {"a": 1, "b": 1}],
        [{"a": 1}],
    ),
    "if": (
        having("a", "b", required=["a"])
        | {"if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}},
        [{"a": 2}, {"a": 1, "b": 1}],
        [{"a": 1}],
    ),
    "contains": (
        {"items": {"enum": [1, 2]}, "contains": {"const": 1}, "maxContains": 2},
        [[2, 1], [1, 2, 1]],
        [[], [2], [1, 1, 1]],
    ),
    "counted properties": (
        having("a", "b", "c", "d", minProperties=2, maxProperties=3),
        [{"a": 1, "d": 1}],
        [{"a": 1}, dict.fromkeys("abcd", 1)],
    ),
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema_keeps_its_usual_values_and_allows_no_invalid_one(run, name):
    schema, good, bad = SCHEMAS[name]
    [reply] = run([{"schema": schema, "texts": [*map(dumps, good + bad)], "walks": 20}])
    assert_walks_validate({k: v for k, v in schema.items() if v != "time"}, reply)
    assert reply["texts"] == [True] * len(good) + [False] * len(bad)


def test_one_of_a_date_and_a_date_with_time(run):
    """Apart from the others, since jsonschema takes any string for a `date-time`."""
    texts = ['"2024-01-01"', '"2024-01-01T10:00:00Z"', '"2024"']
    [reply] = run([{"schema": {"oneOf": [text("date"), text("date-time")]}, "texts": texts}])
    assert reply["texts"] == [True, True, False]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (text("uri") | {"maxLength": 2083}, "https://de.wikipedia.org/wiki/Köln"),
        (text("uri-reference"), "a b.md"),
        (text("regex"), r"(?<=a)(b|(c))\1"),
        (text("email"), "o'neil@localhost"),
        (text(None, "^[a-c]+$") | {"maxLength": 2000}, "a" * 2001),
        ({"type": "number", "exclusiveMinimum": 0}, 1e-5),
        ({"type": "number", "maximum": 1, "multipleOf": 1e-6}, 2e-5),
    ],
)
def test_tool_without_strict_keeps_what_the_model_wrote(run, schema, value):
    [reply] = run([{"schema": schema, "mode": "forgiving", "texts": [dumps(value)]}])
    assert reply["texts"] == [True]


def test_costly_keywords_never_fail_a_tool_without_strict(run):
    conditions = [
        {"if": {"required": [f"a{n}"]}, "then": {"required": [f"b{n}"]}} for n in range(20)
    ]
    strings = {
        f"s{n}": text(None, f"a.{{{n + 20}}}$") | {"not": text(None, f"b.{{{n + 20}}}$")}
        for n in range(20)
    }
    schemas = [having("a", allOf=conditions), having(properties=strings)]
    for reply in run([{"schema": s, "mode": "forgiving", "texts": ["{}"]} for s in schemas]):
        assert reply.get("error", reply.get("texts")) == [True]
