"""Gemma 4's calls, whose strings stand between delimiters."""

import itertools

import pytest
from support.turns import (
    TOOLS,
    Model,
    calling,
    calls_of,
    own_template,
    result,
    run_turns,
    tool,
    user,
)

pytestmark = pytest.mark.tier("check")

Q = '<|"|>'


@pytest.fixture
def model(build):
    return Model(build, own_template("delimited"))


@pytest.fixture(params=["own", "published"])
def template(request):
    if request.param == "own":
        return own_template("delimited")
    return request.getfixturevalue("testdata") / "chat-templates" / "google-gemma-4-31B-it.jinja"


def read(model, schema, *values, **members):
    answers = (f"<|tool_call>call:f{{x:{value}}}<tool_call|>" for value in values)
    return model.read(*answers, tools=[tool("f", {"x": schema}, ["x"], **members)])


@pytest.mark.parametrize(
    "schema, spelled, value, wrong",
    [
        ({"type": "string"}, f'{Q} "a\\n",\n}}<|"|{Q}', ' "a\\n",\n}<|"|', '"a"'),
        ({"type": "string", "minLength": 2}, f'{Q}\n"{Q}', '\n"', f"{Q}a{Q}"),
        ({"type": "string", "maxLength": 300}, Q + "é" * 300 + Q, "é" * 300, Q + "é" * 301 + Q),
        ({"type": "string", "pattern": '^"\\\\$'}, f'{Q}"\\{Q}', '"\\', f'{Q}\\"\\\\{Q}'),
        ({"type": "string", "format": "date"}, f"{Q}2024-02-29{Q}", "2024-02-29", f"{Q}2024{Q}"),
        ({"enum": ['a"', f"b{Q}"]}, f'{Q}a"{Q}', 'a"', f"{Q}b{Q}{Q}"),
        ({"type": ["number", "null"]}, "None", None, "Non"),
        ({"type": ["number", "null"]}, "-1.5e3", -1500, f"{Q}1{Q}"),
        ({"const": {"a": [None, "b"]}}, f"{{a:[null,{Q}b{Q}]}}", {"a": [None, "b"]}, "{a:[]}"),
        ({}, "[{a b:{},None:[1,2]},true]", [{"a b": {}, "None": [1, 2]}, True], "{a:b:1}"),
        ({"type": "object"}, f"{{a:1, {Q}b:c{Q}: 2}}", {"a": 1, "b:c": 2}, '{"a":1}'),
        ({"properties": {"a:b": {}}}, f"{{{Q}a:b{Q}:1}}", {"a:b": 1}, "{a:b:1}"),
        ({"propertyNames": {"pattern": "^a"}}, "{ab:1}", {"ab": 1}, "{b:1}"),
        ({"propertyNames": {"enum": ["a"]}}, f"{{{Q}a{Q}:1}}", {"a": 1}, "{b:1}"),
        (
            {"properties": {"a": {"type": "null"}}, "additionalProperties": {"type": "integer"}},
            "{a:null,ab:1}",
            {"a": None, "ab": 1},
            "{a:null,a:1}",
        ),
        (
            {"properties": {"c": {}, "B": {}, "a": {}}},
            "{B:2,c:3,a:1}",
            {"a": 1, "B": 2, "c": 3},
            "{c:3,c:1}",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_value_follows_its_schema_and_is_read_as_json(model, schema, spelled, value, wrong):
    good, bad = read(model, schema, spelled, wrong, strict=True)
    assert good["allowed"] and calls_of(good) == [("f", {"x": value})]
    assert not bad["allowed"]


@pytest.mark.parametrize("schema", [{"type": "string"}, {"type": "string", "maxLength": 20}])
def test_string_holds_anything_but_the_delimiter(model, schema):
    parts = ["<", "<|", '<|"', '<|"|', '|"|>', ">", "a"]
    strings = ["".join(some) for some in itertools.product(parts, repeat=3)]
    answers = read(model, schema, *(Q + string + Q for string in strings))
    for string, answer in zip(strings, answers, strict=True):
        assert answer["allowed"] == (Q not in string), string
        assert Q in string or calls_of(answer) == [("f", {"x": string})]


def test_length_that_needs_too_many_rules_is_refused_only_when_strict(model):
    schema = {"type": "string", "minLength": 50000}
    assert read(model, schema, Q + "a" * 40 + Q)[0]["allowed"]
    body = {"tools": [tool("f", {"x": schema}, strict=True)]}
    assert "minLength" in run_turns(model.build, model.template, [body])[0]["error"]


def test_many_tools_with_bounded_strings_fit_in_a_grammar(model, tmp_path):
    brief = model.template.read_text().replace("tools | tojson", "tools[0] | tojson")
    model.template = tmp_path / "brief.jinja"
    model.template.write_text(brief)
    properties = {name: {"type": "string", "minLength": 1, "maxLength": 100} for name in "ab"}
    tools = [tool(f"f{number}", properties) for number in range(128)]
    assert model.allows("<|tool_call>call:f127{}<tool_call|>", tools=tools) == [True]


def test_name_cannot_hold_a_brace(model):
    [refusal] = run_turns(model.build, model.template, [{"tools": [tool("a{b")]}])
    assert refusal["error"].endswith('any of "\\<>[]{')


def test_call_cut_in_its_name_is_content(model):
    [answer] = model.read("<|tool_call>call:clock")
    assert answer["runs"] == [["content", "<|tool_call>call:clock", ""]]


def test_content_beside_calls_does_not_close_the_turn(build, template):
    loop = [
        user("A"),
        calling(("clock", {}), content="Wait.", reasoning_content="Hm."),
        result(0, "B"),
    ]
    bodies = [{"messages": messages, "tools": TOOLS} for messages in (loop, [*loop, user("C")])]
    during, after = (one["prompt"] for one in run_turns(build, template, bodies))
    assert "thought\nHm.\n\nWait.\n<channel|><|tool_call>call:clock{}" in during
    assert during.endswith("<tool_response|>")
    assert "<tool_response|>Wait.<turn|>" in after
