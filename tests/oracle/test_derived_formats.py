"""The corners of formats that are learned from templates, and templates that teach none."""

import json
import re

import pytest
from support.turns import (
    TOOLS,
    Model,
    calling,
    calls_of,
    message,
    own_template,
    result,
    run_turns,
    texts,
    tool,
    user,
)

pytestmark = pytest.mark.tier("check")

NAME, ARGUMENTS = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"


@pytest.fixture
def python(build):
    return Model(build, own_template("python_calls"))


@pytest.fixture
def tags(build):
    return Model(build, own_template("numbered_tags"))


@pytest.fixture
def write(tmp_path):
    """Makes a template from the Jinja for a call `c`, the content and the generation prompt."""

    def write(call="", content="{{ m.content }}", prompt=""):
        path = tmp_path / "template.jinja"
        path.write_text(
            "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>"
            + content
            + "{% for c in m.tool_calls %}"
            + call
            + "{% endfor %}<|stop|>{% endfor %}{% if add_generation_prompt %}<|assistant|>"
            + prompt
            + "{% endif %}"
        )
        return path

    return write


def format_of(build, template, markers=()):
    return run_turns(build, template, [{}], markers)[0]["format"]


@pytest.mark.parametrize(
    "schema, spelled, value",
    [
        ({"type": "string"}, "'it's C:\\new'", "it's C:\\new"),
        ({"type": "string"}, "\"f('a', 'b')\\n\"", "f('a', 'b')\n"),
        ({}, "'12'", "12"),
        ({}, "12", 12),
        ({}, "None", None),
        ({"type": "array"}, "['a\\'b\\x07\\U0001f999', \"c'\", True]", ["a'b\a🦙", "c'", True]),
        ({"type": "object"}, "{'a': [None], \"b\": false}", {"a": [None], "b": False}),
        ({"type": "array", "items": {"$ref": "#/properties/y"}}, "['on']", ["on"]),
        ({"type": "array", "items": {"type": "integer", "maximum": 5}}, "[5]", [5]),
    ],
)
def test_python_values_become_json(python, schema, spelled, value):
    tools = [tool("f", {"x": schema, "y": {"enum": ["on"]}})]
    [answer] = python.read(f"<run>[f(x={spelled}, y='on')]</run>", tools=tools)
    assert answer["allowed"] and calls_of(answer) == [("f", {"x": value, "y": "on"})]


@pytest.mark.parametrize(
    "schema, spelled",
    [
        ({"type": "integer"}, "'1'"),
        ({"type": "array", "items": {"enum": ["a"]}}, "['b']"),
        ({"type": "array", "items": {"type": "integer", "maximum": 5}}, "[6]"),
        ({"type": "array", "items": {"type": "string", "maxLength": 1}}, "['ab']"),
        ({"type": "array", "minItems": 2}, "['a']"),
        ({"type": "object", "properties": {"a": {}}, "required": ["a"]}, "{}"),
        ({"type": "string", "pattern": "^a$"}, "'b'"),
    ],
)
def test_python_spelling_escapes_no_keyword(python, schema, spelled):
    tools = [tool("f", {"x": schema}, strict=True)]
    assert python.allows(f"<run>[f(x={spelled})]</run>", tools=tools) == [False]


@pytest.mark.parametrize(
    "tools, words",
    [([tool("f(x")], 'any of "\\<>[]('), ([tool("f", {"a=b": {}})], "a parameter named 'a=b'")],
)
def test_name_that_the_format_cannot_spell_is_refused(python, tools, words):
    [refusal] = run_turns(python.build, python.template, [{"tools": tools}])
    assert words in refusal["error"]


def test_tool_without_declared_parameters_takes_any(python, tags):
    tools, call = [tool("f", parameters={"type": "object"})], ("f", {"a": "b", "c_1": [2]})
    for model in python, tags:
        [answer] = model.read(model.spell(call), tools=tools)
        assert answer["allowed"] and calls_of(answer) == [call]


def test_custom_input_may_hold_pythons_quotes(python):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "f.*\n"}}
    tools = [{"type": "custom", "custom": {"name": "patch", "format": grammar}}]
    code = "f('a', 'b')\n"
    answers = [f"<run>[patch(input={json.dumps(text)})]</run>" for text in (code, "g\n")]
    right, wrong = python.read(*answers, tools=tools)
    assert right["allowed"] and calls_of(right) == [("patch", {"input": code})]
    assert not wrong["allowed"]


def test_values_may_hold_the_markup_that_ends_them(tags):
    call = ("weather", {"city": "</value>", "fields": ["</value></call>"]})
    [answer] = tags.read(tags.spell(call))
    assert answer["allowed"] and calls_of(answer) == [call]


def test_tools_name_in_prose_is_no_call(build, write):
    model = Model(build, write("<go>" + NAME + "\n" + ARGUMENTS + "</go>"))
    for text in "Ask the clock\n", "clock\n{}", "clock":
        [answer] = model.read(text)
        assert answer["allowed"] and answer["runs"] == [["content", text, ""]]


@pytest.mark.parametrize(
    "text, content",
    [
        ("<say>A</say>", "A"),
        ("<muse>Hm.</muse><say>A </say> B</say>\n", "A </say> B"),
        ("</muse>A", "A"),
        ("<say>A</sa", "A</sa"),
        ("A <say>B", "A <say>B"),
    ],
)
def test_content_loses_its_markers_only_at_its_ends(python, text, content):
    for tools in TOOLS, None:
        [answer] = python.read(text, tools=tools)
        assert answer["allowed"] and texts(answer, "content") == [content]


def test_response_format_holds_inside_the_contents_markers(python):
    answers = ['<say>{"a": "</say>"}</say>', "{}", "<say>Hm.</say>"]
    read = python.read(*answers, tools=None, response_format={"type": "json_object"})
    assert [one["allowed"] for one in read] == [True, True, False]
    assert texts(read[0], "content") == ['{"a": "</say>"}']


def test_template_that_shows_no_tools_is_told_them_with_its_own_call(tags):
    messages = [user("Hi"), calling(("clock", {}), content="Wait."), result(0, "Noon")]
    [shown] = run_turns(tags.build, tags.template, [{"tools": TOOLS, "messages": messages}])
    system, rest = shown["prompt"].split("<|user|>")
    assert json.dumps(TOOLS[0]["function"]["parameters"]) in system
    assert '<calls><call n="0" to="TOOL"><key>PARAMETER</key><value>VALUE</value>' in system
    assert rest == (
        'Hi</s><|assistant|>Wait.</s><|assistant|><calls><call n="1" to="clock"></call></calls></s>'
        "<|tool|>Noon</s><|assistant|>"
    )


@pytest.mark.parametrize(
    "call",
    [
        "<go>" + ARGUMENTS + NAME + "</go>",  # the name comes last
        "<go><" + NAME + ">" + ARGUMENTS + "</" + NAME + ">",  # or twice
        "[" + NAME + " " + ARGUMENTS + "]",  # prose could open a call
        "<go>" + NAME + "x" + ARGUMENTS,  # nothing shows where the name ends
        "<|stop|><|call|>" + NAME + ARGUMENTS,  # the answer has ended before it
        "<go>"
        + NAME
        + "{% for k, v in c.function.arguments | items %} {{ k }}={{ v }}{% endfor %}",
        "<go>" + NAME + "{{ c.function.arguments | tojson | tojson }}",
    ],
)
def test_calls_that_cannot_be_read_back_get_the_generic_format(build, write, call):
    assert format_of(build, write(call))["tool_calls"]["source"] == "generic"


def test_template_that_shows_ids_for_names_is_given_kimis_ids(build, write):
    model = Model(
        build, write("<go>{{ c.id }}<with>" + ARGUMENTS, "{{ m.tool_call_id }} {{ m.content }}")
    )
    [answer] = model.read("<go>functions.clock:7<with>{}<go>functions.clock:8<with>{}")
    assert answer["allowed"] and calls_of(answer) == [("clock", {})] * 2
    both = calling(("clock", {}), ("weather", {}))
    messages = [user("Hi"), both, result(1, "A"), result(0, "B"), both, result(1, "C")]
    [shown] = run_turns(build, model.template, [{"tools": TOOLS, "messages": messages}])
    ids = ["clock:0", "weather:1", "weather:1", "clock:0", "clock:2", "weather:3", "weather:3"]
    assert re.findall(r"functions\.(\w+:\d)", shown["prompt"]) == ids


def test_list_of_calls_needs_no_marker(build, write):
    call = "{{ '[' if loop.first else ', ' }}{{ c.function | tojson }}{{ ']' if loop.last }}"
    model, calls = (
        Model(build, write(call), "<|stop|>"),
        [("clock", {}), ("weather", {"city": "a"})],
    )
    called, listed = model.read(model.spell(*calls), '[{"a": 1}]')
    assert called["allowed"] and calls_of(called) == calls
    assert listed["allowed"] and texts(listed, "content") == ['[{"a": 1}]']


def test_end_token_is_no_part_of_a_format(build, write):
    template = write("<go>" + NAME + ARGUMENTS + "</go>{{ '<|wait|>' if loop.last }}")
    example = format_of(build, template, ["<|wait|>", "<|stop|>"])["tool_calls"]["example"]
    assert example == '<go>TOOL{"PARAMETER": "VALUE"}</go>'
    assert format_of(build, template, ["<go>", "<|stop|>"])["tool_calls"]["source"] == "generic"


@pytest.mark.parametrize(
    "parts, markers, source",
    [
        ({"content": "{{ m.content.split('</mull>')[-1] }}"}, ["<mull>", "</mull>"], "derived"),
        ({"prompt": "{{ '[HM][/HM]' if not enable_thinking }}"}, ["[HM]", "[/HM]"], "derived"),
        ({"content": "{{ m.content }}{# <think> #}"}, ["<think>", "</think>"], "built in"),
    ],
)
def test_thinking_markers_are_found_where_no_thought_is_shown(build, write, parts, markers, source):
    found = format_of(build, write(**parts))["thinking"]
    assert found == {"open": markers[0], "close": markers[1], "source": source}


def test_thought_may_follow_a_prompt_that_ends_as_a_thought_does(build, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages %}{% if m.reasoning %}<|ai|><|muse|>{{ m.reasoning }}<|over|>"
        "{% endif %}{{ '<|ai|>' if m.role == 'assistant' }}{{ m.content }}<|over|>{% endfor %}"
        "{{ '<|ai|>' if add_generation_prompt }}"
    )
    [answer] = Model(build, template).read("<|muse|>A<|over|><|ai|>B", tools=None)
    assert answer["runs"] == [["reasoning", "A", ""], ["content", "B", ""]]


def test_other_delimiter_than_gemmas_refuses_only_what_it_cannot_enforce(build, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(own_template("delimited").read_text().replace('<|"|>', "~!"))
    model, schema = Model(build, template), {"x": {"type": "array", "uniqueItems": True}}
    call = ("f", {"x": ["aa", "ab"]})
    [answer] = model.read(model.spell(call), tools=[tool("f", schema)])
    assert answer["allowed"] and calls_of(answer) == [call]
    [refusal] = run_turns(build, template, [{"tools": [tool("f", schema, strict=True)]}])
    assert "unique items" in refusal["error"]


def test_namespaces_list_may_be_a_queue(build, write):
    content = (
        "{% set ns = namespace(ids=[1]) %}{% set _ = ns.ids.append(2) %}{{ ns.ids.append(3) }}"
        "{{ ns.ids.pop(0), ns.ids.pop(), ns.ids }}"
    )
    body = {"messages": [message("user", "Hi")]}
    assert "None(1, 3, [2])" in run_turns(build, write(content=content), [body])[0]["prompt"]


def test_template_that_fails_on_a_schema_gets_a_simpler_one(build, write):
    listing = (
        "{% for t in tools %}{% for name, p in t.function.parameters.properties.items() %}"
        "{{ name + ':' + p.type | default('any') + '(' + p.description + ')' }}"
        "{% endfor %}{% endfor %}"
    )
    template = write("<go>" + NAME + ARGUMENTS + "</go>", prompt=listing)
    plain = {"a": {"type": "str", "description": "A"}}
    awkward = plain | {"b": {"type": ["null", "integer"]}, "c": True}
    answers = ['<go>f{"b": null}</go>', '<go>f{"b": "x"}</go>']
    bodies = [{"tools": [tool("f", one)], "answers": answers} for one in (plain, awkward)]
    taken, simplified = run_turns(build, template, bodies)
    assert taken["prompt"].endswith("a:str(A)")
    assert simplified["prompt"].endswith("a:string(A)b:integer()c:any()")
    assert [one["allowed"] for one in simplified["answers"]] == [True, False]
