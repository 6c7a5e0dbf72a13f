"""JSON Schema as a grammar, against the `jsonschema` validator and the standard's own tests."""

import datetime
import enum
import ipaddress
import json
import random
import re
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest
from support.schema_walks import assert_walks_validate, dumps

pytestmark = pytest.mark.tier("check")


def test_no_invalid_instance_of_the_standards_suite_is_accepted(run, testdata):
    files = sorted((testdata / "json-schema").glob("*.json"))
    groups = [group for file in files for group in json.loads(file.read_text())]
    requests = [
        {
            "schema": group["schema"],
            "texts": [dumps(t["data"]) for t in group["tests"]],
            "walks": 8,
            "max_tokens": 500,
        }
        for group in groups
    ]
    enforced = empty = valid = accepted = invalid = 0
    for group, reply in zip(groups, run(requests), strict=True):
        if reply.get("unsupported"):
            continue
        if "satisfies" in reply.get("error", ""):
            assert not any(test["valid"] for test in group["tests"]), group["description"]
            empty += 1
            continue
        assert_walks_validate(group["schema"], reply)
        enforced += 1
        for test, matches in zip(group["tests"], reply["texts"], strict=True):
            assert test["valid"] or not matches, (group["description"], test["description"])
            valid += test["valid"]
            invalid += not test["valid"]
            accepted += matches
    print(f"{len(groups)} schemas: {enforced} enforced, {empty} that nothing satisfies")
    print(f"{accepted} of {valid} valid instances accepted, and none of {invalid} invalid ones")
    assert enforced >= 0.7 * len(groups)
    assert accepted >= 0.8 * valid


class Unit(enum.Enum):
    CELSIUS = "°C"
    QUOTED = 'say "F"\n'


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    weight: float = pydantic.Field(gt=0, lt=99.5)


class Tree(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=5)
    children: list["Tree"] = pydantic.Field(default=[], max_length=2)


class Order(pydantic.BaseModel):
    id: uuid.UUID
    day: datetime.date
    placed: datetime.datetime
    at: datetime.time | None = None
    wait: datetime.timedelta
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    code: str = pydantic.Field(pattern=r"^[A-Z]{2}-\d+$", max_length=7)
    unit: Unit
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]]
    pair: tuple[bool, Annotated[int, pydantic.Field(multiple_of=5)]]
    stock: dict[Unit, int]
    tree: Tree | None


@pytest.mark.parametrize("model", [Order, Tree])
def test_walks_under_a_pydantic_schema_load_into_its_model(run, model):
    schema = model.model_json_schema()
    [reply] = run([{"schema": schema, "walks": 100}])
    assert_walks_validate(schema, reply)
    for walk in reply["walks"]:
        model.model_validate_json(walk)


def random_schema(draw, depth=0):
    def inner():
        return random_schema(draw, depth + 1)

    def some(choices):
        return draw.sample(choices, draw.randint(1, 3))

    values = [None, True, 0, 1, -2.5, 12, "", "a", 'b"', [], [1], {}, {"a": 1}]
    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    keys = ["a", "ab", "", "\n"]
    makers = {
        "type": lambda: draw.choice([draw.choice(types), some(types)]),
        "enum": lambda: some(values) + some(values),
        "const": lambda: draw.choice(values),
        "pattern": lambda: draw.choice(["^a", 'b"?$', "^[ab]*$", "^$|^.$"]),
        "multipleOf": lambda: draw.choice([1, 2, 3, 20, 0.5, 0.1]),
        "required": lambda: some(keys),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {draw.choice(keys): some(keys)},
    }
    for name in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
        makers[name] = lambda: draw.choice([-2.5, 0, 1, 12])
    for name in ["Length", "Items", "Properties", "Contains"]:
        makers["min" + name] = makers["max" + name] = lambda: draw.randint(0, 3)
    if depth < 3:
        for name in ["anyOf", "oneOf", "allOf", "prefixItems"]:
            makers[name] = lambda: [inner() for _ in range(draw.randint(1, 2))]
        makers["items"] = makers["additionalProperties"] = makers["propertyNames"] = inner
        for name in ["not", "if", "then", "else", "contains"]:
            makers[name] = inner
        makers["patternProperties"] = lambda: {key: inner() for key in some(["^a", "b$", "^.$"])}
        makers["dependentSchemas"] = lambda: {draw.choice(keys): inner()}
        makers["properties"] = lambda: {key: inner() for key in some(keys)}
    if depth and draw.random() < 0.1:
        return draw.random() < 0.5
    names = draw.sample(sorted(makers), draw.randint(0, 5 - depth))
    return {name: makers[name]() for name in ["type"] * draw.randint(0, 1) + names}


@pytest.mark.parametrize("mode", [None, "arguments"])
def test_walks_under_random_schemas_validate(run, mode):
    draw = random.Random(str(mode))
    schemas = [random_schema(draw) for _ in range(600)]
    requests = [{"schema": s, "mode": mode, "walks": 6, "max_tokens": 150} for s in schemas]
    enforced = 0
    for schema, reply in zip(schemas, run(requests), strict=True):
        if not reply.get("unsupported") and "generated satisfies" not in reply.get("error", ""):
            assert_walks_validate(schema, reply, at_least=0)
            enforced += bool(reply["walks"])
    assert enforced > 300


def test_bounds_accept_exactly_the_numbers_inside_them(run):
    numbers = [str(n) for n in [0, 1, 9, 10, 11, 99, 100, 101, 1234567]]
    numbers += [str(n) for n in [0.5, 0.05, 0.051, 1.25, 1.2, 1.3, 9.99, 10.0, 10.01]]
    numbers += ["1e-5", "5e-2", "4.9e-02", "1e0", "1.25E+0", "1.26e0", "1e2", "1e6", "1e-7", "9e99"]
    numbers += ["1e-8", "9.9e-11", "1.0e1", "1.01e-7", "9.99e+05"]
    numbers += ["-" + number for number in numbers[1:]] + ["0.0", "1.250", "9007199254740993"]
    bounds = [0, 1, 10, 100, -1, -10, 0.05, -0.05, 1.25, -1.25, 1e6, 1e-7, 9007199254740992, 1e300]
    tests = {
        "minimum": Decimal.__ge__,
        "maximum": Decimal.__le__,
        "exclusiveMinimum": Decimal.__gt__,
        "exclusiveMaximum": Decimal.__lt__,
    }
    cases = [(keyword, bound) for keyword in tests for bound in bounds]
    replies = run([{"schema": {"type": "number", k: b}, "texts": numbers} for k, b in cases])
    for (keyword, bound), reply in zip(cases, replies, strict=True):
        expected = [tests[keyword](Decimal(n), Decimal(str(bound))) for n in numbers]
        assert reply.get("texts", [False] * len(numbers)) == expected, (keyword, bound)


def test_patterns_accept_exactly_what_a_search_finds(run):
    draw = random.Random(3)

    def pattern(depth=0):
        atoms = ["a", "b", ".", "[^a]", '[a-c"]', r"\d", r"\S", r"\\", "é", r"\t"]
        parts = []
        for _ in range(draw.randint(0, 3)):
            nested = depth < 2 and draw.random() < 0.3
            atom = (
                f"(?:{pattern(depth + 1)}|{pattern(depth + 1)})" if nested else draw.choice(atoms)
            )
            parts.append(atom + draw.choice(["", "", "*", "+?", "?", "{2}", "{1,2}", "{2,}"]))
            if depth == 0 and draw.random() < 0.3:
                ahead = f"(?{draw.choice('=!')}{pattern(1)})"
                parts.insert(draw.randint(0, len(parts)), draw.choice([ahead, f"(?:{ahead}.)*"]))
        return draw.choice(["", "^"]) + "".join(parts) + draw.choice(["", "$"])

    texts = ["".join(draw.choices('aab1"\\é\t', k=draw.randint(0, 5))) for _ in range(60)]
    patterns = [pattern() for _ in range(200)]
    schemas = [{"type": "string", "pattern": p, "maxLength": 4} for p in patterns]
    replies = run([{"schema": schema, "texts": [*map(dumps, texts)]} for schema in schemas])
    for source, reply in zip(patterns, replies, strict=True):
        expected = [len(text) <= 4 and bool(re.search(source, text)) for text in texts]
        assert reply.get("texts", [False] * len(texts)) == expected, source


def formatted(name):
    return {"type": "string", "format": name}


INTEGER = {"type": "integer"}
URIS = [
    "https://example.com:8080/a%20b?c=d#e",
    "file:///tmp/a.txt",
    "postgres://me:s%40cret@127.0.0.1:5432/db",
    "https://xn--bcher-kva.xn--p1ai",
    "ftp://a",
]
HOST = ".".join(["xn--a" + "-a" * 31] * 6)
LONGEST_URI = f"fis{'h' * 29}://a{'%20' * 48}@{HOST}:59999/{'%20' * 400}#{'%20' * 64}"
SPELLINGS = {
    "no schema is any object": (None, ["{}", '{"a": [1, {"b": null}]}'], ["[]", "1", "{} ", "{,}"]),
    "an escape cannot spell a declared key": (
        {"properties": {"ab": INTEGER}, "additionalProperties": {"type": "string"}},
        ['{"ab": 1, "a": "", "abc": ""}', '{"": ""}'],
        ['{"ab": ""}', '{"\\u0061b": ""}', '{"ab": 1, "ab": ""}'],
    ),
    "surrogates come in pairs and count once": (
        {"type": "string", "maxLength": 1},
        ['"\\ud83e\\udd99"', '"🦙"', '"\\n"', '"\\u0000"'],
        ['"\\ud83e"', '"\\udd99"', '"ab"', '"\n"', '"\\x"'],
    ),
    "numbers stay finite": (
        {"type": "number"},
        ["-1.5e+10", "0.30000000000000004"],
        ["1e999", "01", "1.", "9" * 20],
    ),
    "rounding cannot reach a bound": (
        {"type": "number", "exclusiveMaximum": 1},
        ["0." + "9" * 14],
        ["0." + "9" * 17],
    ),
    "an exponent is certain to keep the bounds": (
        {"type": "number", "exclusiveMinimum": 0, "maximum": 10**23 - 1},
        ["1e-5", "2.5E-05", "9e21"],
        ["0e1", "-1e-5", "1e23", "1000e20", "1e-999"],
    ),
    "a bound of zero asks only for a sign": ({"minimum": 0}, ["10e-5", "0.5e3"], ["-10e-5"]),
    "blanks are bounded": (
        {"type": "array"},
        ["[\n    1,\n    2\n]", "[\n" + " " * 32 + "]", '[{"a": 1}]'],
        ["[  ]", "[\n\n]", "[\n" + " " * 33 + "]", '[{"a":  1}]', '[{"a" :1}]', " []", "[]\n"],
    ),
    "optional properties may be left out": (
        {"properties": dict.fromkeys("abc", INTEGER), "required": ["b"]},
        ['{"b":1}', '{"a":1,"b":1}', '{"b":1,"c":1}'],
        ["{}", '{"a":1}', '{"a":1,"c":1}', '{"b":1,}', '{"b":1,"d":1}', "1"],
    ),
    "definitions may follow their use": (
        {"items": {"$ref": "#/$defs/a~1b%25"}, "$defs": {"a/b%": INTEGER}},
        ["[1, 2]"],
        ['["a"]'],
    ),
    "earlier drafts": (
        {
            "items": [
                {"minimum": 1, "exclusiveMinimum": True, "type": "integer", "nullable": True}
            ],
            "additionalItems": False,
        },
        ["[2]", "[null]"],
        ["[1]", "[2, 2]"],
    ),
    "recursive alternatives that start alike stay cheap": (
        {"anyOf": [{"prefixItems": [{"$ref": "#"}, {"const": n}]} for n in range(8)]},
        ["[" * 100 + "]" + ", 7]" * 99],
        ["[" * 100 + "]" + ", 8]" * 99],
    ),
    "date": (
        formatted("date"),
        ['"2024-02-29"', '"2000-02-29"'],
        ['"1900-02-29"', '"2023-02-29"', '"2024-04-31"'],
    ),
    "date-time": (formatted("date-time"), ['"2024-01-31T23:59:59.5+01:00"'], ['"2024-01-31T24"']),
    "duration": (formatted("duration"), ['"P1DT2H"', '"PT5M"', '"P2W"'], ['"P"', '"PT1D"']),
    "email": (formatted("email"), ['"a.b+c@ex-ample.co.uk"'], ['"a..b@c.de"', '"a@b"']),
    "hostname": (formatted("hostname"), ['"a-1.example.com"'], ['"-a.com"', '"a..b"']),
    "ipv6": (formatted("ipv6"), ['"::1"', '"2001:db8::8a2e:370:7334"'], ['"1::2::3"']),
    "uri": (
        formatted("uri"),
        [*map(dumps, URIS)],
        ['"http://a/ b"', '"file://me@a/b"', '"file://a:80/b"', '"http://"'],
    ),
    "uri-reference": (formatted("uri-reference"), ['"docs/a%20b.md"', '"../a,b"'], ['"a%2"']),
    "regex": (formatted("regex"), [dumps(r"\bfoo\b")], [dumps(r"\b+")]),
    "a URL of Pydantic's has bounded parts": (
        formatted("uri") | {"minLength": 1, "maxLength": 2083},
        [*map(dumps, [*URIS, LONGEST_URI])],
        [dumps("http://a/".ljust(2084, "b")), dumps(LONGEST_URI + "a"), '"a"'],
    ),
    "a pattern keeps long texts where all lengths are too many": (
        {"type": "string", "pattern": r"^(?!\s*$).+", "maxLength": 5000},
        [dumps("word " * 400)],
        ['"  "', dumps("a" * 5001)],
    ),
    "flags end with their group": (
        {"pattern": "^(?i:a(?-i:b))c((?i)d)e$"},
        ['"AbcDe"', '"abcde"'],
        ['"aBcde"', '"abCde"', '"abcdE"'],
    ),
    "the flag m": ({"pattern": "(?m)^ab$"}, ['"ab"'], ['"abc"']),
    "other escapes": ({"pattern": r"^[^\0]\p{IsLatin}$"}, ['"1é"'], ['"\\u0000a"', '"1λ"']),
    "a generous bound on a format is tightened": (
        formatted("uri") | {"minLength": 1, "maxLength": 1000},
        [dumps("http://a/".ljust(512, "b"))],
        [dumps("http://a/".ljust(513, "b")), '"a"'],
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(run, name):
    schema, good, bad = SPELLINGS[name]
    [reply] = run([{"schema": schema, "texts": good + bad}])
    assert reply.get("error", reply.get("texts")) == [True] * len(good) + [False] * len(bad)


MANUAL = Path(__file__).parents[2] / "docs/structured-output.md"
UNENFORCED = [
    ("unevaluatedItems", {"unevaluatedItems": False}),
    ("unevaluatedProperties", {"unevaluatedProperties": False}),
    ("$dynamicRef", {"$dynamicRef": "#a"}),
    ("$recursiveRef", {"$recursiveRef": "#"}),
    ("not", {"type": "string", "not": {"format": "regex"}}),
    ("contains", {"contains": INTEGER, "minContains": 7}),
    ("uniqueItems", {"uniqueItems": True, "prefixItems": [{}, {"const": 1}], "minItems": 2}),
    ("oneOf", {"oneOf": [{"const": {"a": 1, "b": 2}}, {"const": {"b": 2, "a": 1}}]}),
    ("pattern", {"pattern": "(?<=a)b"}),
    ("pattern", {"pattern": r"(a)\1"}),
    ("pattern", {"pattern": "(?x)a b"}),
    ("pattern", {"type": "string", "not": {"pattern": "(?m)^a"}}),
    ("pattern", {"pattern": r"\p{Nonsense}"}),
    ("pattern", {"pattern": "^((?=a))*a$"}),
    ("pattern", {"pattern": "^a+$", "minLength": 100000}),
    ("format", {"type": "string", "format": "date", "pattern": "a"}),
    ("multipleOf", {"multipleOf": 0.1234567891}),
    ("$ref", {"$ref": "other.json"}),
    ("patternProperties", {"items": {"patternProperties": {r"\ba": INTEGER}}}),
]


@pytest.mark.parametrize(("keyword", "schema"), UNENFORCED)
def test_a_keyword_that_cannot_be_enforced_is_refused_by_name_unless_forgiven(run, keyword, schema):
    strict, lenient = run([{"schema": schema}, {"schema": schema, "mode": "forgiving", "walks": 1}])
    assert strict["unsupported"]
    assert f"'{keyword}'" in strict["error"]
    json.loads(lenient["walks"][0])
    assert f"`{keyword}`" in MANUAL.read_text().partition("## Keywords that are refused")[2]


DOUBLING = {"allOf": [{"anyOf": [{"minLength": n}, {"maxLength": n}]} for n in range(40)]}
INVALID = [
    ({"type": "text"}, "type 'text' is unknown"),
    ({"minLength": -1}, "'minLength' has an invalid value"),
    ({"properties": {"a": 1}}, "must be an object, not a number"),
    ({"$ref": "#/$defs/missing"}, "'#/$defs/missing' points at nothing"),
    ({"type": "integer", "minimum": 2, "maximum": 1}, "satisfies the schema"),
    ({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "satisfies"),
    ({"allOf": [{} for _ in range(200)]}, "more than 128 subschemas"),
    ({"oneOf": [{"pattern": f"a{n}"} for n in range(60)]}, "cases that 'oneOf' makes"),
    (
        {"dependentRequired": {f"a{n}": [f"b{n}"] for n in range(20)}},
        "cases that 'dependentRequired' makes",
    ),
    (
        {"allOf": [{"if": {"minLength": n}, "then": {"maxItems": n}} for n in range(60)]},
        "cases that 'if' makes",
    ),
    (DOUBLING, "limit of 8388608 steps"),
    ({"enum": [0] * 32767}, "limit of 32768 values"),
    ({"description": "a" * (1 << 19)}, "limit of 524288 bytes"),
]


@pytest.mark.parametrize(("schema", "message"), INVALID)
def test_a_faulty_schema_is_refused_with_its_cause(run, schema, message):
    [reply] = run([{"schema": schema}])
    assert message in reply["error"]
    assert not reply["unsupported"]


def test_wide_schemas_are_within_the_limits(run):
    keys = {"properties": {f"key{n}": {"type": "string"} for n in range(5000)}}
    values = {"enum": [f"value {n}" for n in range(20000)]}
    for schema in keys, values:
        assert_walks_validate(schema, *run([{"schema": schema, "walks": 2}]))
