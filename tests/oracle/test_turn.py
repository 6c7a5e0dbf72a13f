"""Tool calls and thinking: what the grammar allows and what the parser reads. The oracle is the
template itself, which spells each call as its model was taught to."""

import random

import pytest
from support.turns import WEATHER, Model, calls_of, own_template, run_turns, texts, tool

pytestmark = pytest.mark.tier("check")

OWN = ["hermes", "parameters", "single_call", "short_ids", "call_list", "two_roles"]
OWN += ["harmony", "delimited", "python_calls", "numbered_tags"]
# With the text that ends a turn. The last two get the generic format.
PUBLISHED = {
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": "<|im_end|>",
    "Qwen-Qwen2.5-7B-Instruct": "<|im_end|>",
    "Qwen-Qwen3-0.6B": "<|im_end|>",
    "Qwen3-Coder": "<|im_end|>",
    "Qwen3.5-4B": "<|im_end|>",
    "ibm-granite-granite-4.0": "<|end_of_text|>",
    "meta-llama-Llama-3.1-8B-Instruct": "<|eot_id|>",
    "meta-llama-Llama-3.2-3B-Instruct": "<|eot_id|>",
    "mistralai-Mistral-Nemo-Instruct-2407": "</s>",
    "Mistral-Small-3.2-24B-Instruct-2506": "</s>",
    "mistralai-Ministral-3-14B-Reasoning-2512": "</s>",
    "openai-gpt-oss-120b": "<|call|>",
    "google-gemma-4-31B-it": "<|tool_response>",
    "google-gemma-2-2b-it": "<end_of_turn>",
    "microsoft-Phi-3.5-mini-instruct": "<|end|>",
}
FORECAST = {
    "city": 'Köln "}\\\n 12',
    "days": 3,
    "unit": "kelvin",
    "hourly": True,
    "fields": ["wind", "}"],
}
CALLS = [("weather", FORECAST), ("clock", {}), ("weather", {"city": "12"})]
CLOCK = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'


@pytest.fixture(params=[*OWN, *PUBLISHED])
def model(request, build):
    if request.param in OWN:
        return Model(build, own_template(request.param))
    folder = request.getfixturevalue("testdata") / "chat-templates"
    return Model(build, folder / f"{request.param}.jinja", PUBLISHED[request.param])


@pytest.fixture
def hermes(build):
    return Model(build, own_template("hermes"))


@pytest.fixture
def parameters(build):
    return Model(build, own_template("parameters"))


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_that_the_template_spells_are_allowed_and_read_back(model, choice):
    calls = CALLS[:1] if model.is_single else CALLS
    [answer] = model.read(model.spell(*calls), tool_choice=choice)
    assert answer["allowed"]
    assert calls_of(answer) == calls
    assert not texts(answer, "content")


def test_arguments_are_held_to_the_tools_schema(model):
    wrong = [{}, {"city": "a", "days": 15}, {"city": "a", "unit": "b"}, {"city": "a", "days": "b"}]
    answers = [model.spell(("weather", arguments)) for arguments in wrong]
    answers.append(model.spell(("rain", {"city": "a"})))
    assert not any(model.allows(*answers))


def test_tool_choice_decides_what_may_be_said(model):
    text = "<|channel|>final<|message|>Sunny." if model.is_harmony else "Hm.\n</think>\n\nSunny."
    weather, clock = model.spell(CALLS[0]), model.spell(CALLS[1])
    named = {"type": "function", "function": {"name": "clock"}}
    assert model.allows(text, weather, clock) == [True, True, True]
    assert model.allows(text, weather, clock, tool_choice="required") == [False, True, True]
    assert model.allows(text, weather, clock, tool_choice=named) == [False, False, True]
    if not model.is_single:
        assert model.allows(clock, model.spell(*CALLS), parallel_tool_calls=False) == [True, False]


@pytest.mark.parametrize("name", OWN)
def test_any_chunking_gives_the_same_pieces_also_of_broken_answers(build, name):
    model, draw = Model(build, own_template(name)), random.Random(name)
    calls = CALLS[:1] if model.is_single else CALLS
    whole = model.spell(*calls)
    answers = [whole[:size] for size in range(len(whole))]
    words = [" ", "\n", "<think>", "</think>", "<", "é", "🦙", '"', "\\", "}", "None", "[", "1"]
    words += ["<|end|>", "<|channel|>analysis", "<|message|>", '<|"|>', "{", ",", ":"]
    for _ in range(400):
        answer = whole
        for _ in range(draw.randint(1, 4)):
            at, start = draw.randrange(len(answer) + 1), draw.randrange(len(whole))
            piece = draw.choice([draw.choice(words), whole[start : start + draw.randrange(60)]])
            answer = answer[:at] + piece + answer[at + draw.choice([0, 0, 1, 9]) :]
        answers.append(answer)
    results = model.read(*answers)  # which compares the chunkings
    assert all(calls_of(one) is not None for one in results if one["allowed"])
    assert sum(bool(texts(one, "call")) for one in results) > 100


@pytest.mark.parametrize(
    "text, reasoning, content",
    [
        ("<think>\nA\n\nB\n</think>\n\nC\n", ["A\n\nB"], ["C\n"]),
        ("\n<think>\n\n</think>\n\nC", [], ["C"]),
        ("<think>A</thi", ["A</thi"], []),
        (" <thin air", [], [" <thin air"]),
        ("C <think>A</think>", [], ["C <think>A</think>"]),
    ],
)
def test_thinking_is_split_from_content(hermes, text, reasoning, content):
    [answer] = hermes.read(text, tools=None)
    assert (texts(answer, "reasoning"), texts(answer, "content")) == (reasoning, content)


def test_thinking_that_the_prompt_opens_is_split_from_content(parameters):
    [answer] = parameters.read("A\n</think>\n\nC", tools=None)
    assert answer["runs"] == [["reasoning", "A", ""], ["content", "C", ""]]


@pytest.mark.parametrize(
    "name, text",
    [
        ("Qwen-Qwen3-0.6B", "<think>\nA\n</think>\n\nC"),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "A\n</think>\n\nC"),
        ("deepseek-ai-DeepSeek-V3.1", "A</think>C"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[THINK]A[/THINK]C"),
        ("google-gemma-4-31B-it", "<|channel>thought\nA\n<channel|>C"),
    ],
)
def test_thinking_markers_are_picked_from_the_template(build, testdata, name, text):
    model = Model(build, testdata / "chat-templates" / f"{name}.jinja")
    [answer] = model.read(text, chat_template_kwargs={"enable_thinking": True})
    assert answer["allowed"]
    assert answer["runs"] == [["reasoning", "A", ""], ["content", "C", ""]]


def test_tool_choice_none_reads_no_call(hermes):
    [answer] = hermes.read(CLOCK, tool_choice="none")
    assert answer["runs"] == [["content", CLOCK, ""]]


def test_call_inside_thinking_is_no_call(hermes):
    [answer] = hermes.read(f"<think>{CLOCK}</think>Let me look.\n{CLOCK}")
    assert answer["allowed"]
    assert texts(answer, "reasoning") == [CLOCK]
    assert texts(answer, "content") == ["Let me look."]
    assert calls_of(answer) == [("clock", {})]


def test_call_cut_before_its_arguments_is_content(hermes):
    [answer] = hermes.read(CLOCK[:25])
    assert answer["runs"] == [["content", CLOCK[:25], ""]]


def test_id_that_the_model_writes_is_kept(build):
    model = Model(build, own_template("short_ids"))
    [answer] = model.read("[TOOL_CALLS]clock[CALL_ID]a1b2c3d4e[ARGS]{}")
    assert answer["runs"][0] == ["call", "clock", "a1b2c3d4e"]


def test_json_that_is_no_call_is_content_where_calls_have_no_marker(build):
    [answer] = Model(build, own_template("single_call")).read('{"city": "Oslo"}')
    assert answer["allowed"] and texts(answer, "content") == ['{"city": "Oslo"}']


@pytest.mark.parametrize(
    "format",
    [
        {"response_format": {"type": "json_object"}},
        {"grammar": 'root ::= "{" blank\nblank ::= "}"'},
    ],
)
def test_response_format_holds_the_content_but_not_thinking_or_calls(hermes, format):
    answers = ["{}", "<think>Hm.</think>\n\n{}", CLOCK, "Hm.", "<think>Hm.</think>Hm."]
    assert hermes.allows(*answers, **format) == [True, True, True, False, False]


@pytest.mark.parametrize(
    "schema, spelled, value",
    [
        ({"type": "string"}, "12", "12"),
        ({"type": "string"}, "", ""),
        ({"type": "string"}, "  two\n\nlines\n", "  two\n\nlines\n"),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "boolean"}, "False", False),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "nullify", "nullify"),
        ({"anyOf": [{"type": "integer"}, {"enum": ["all"]}]}, "all", "all"),
        ({"anyOf": [{"type": "integer"}, {"enum": ["all"]}]}, "7", 7),
        ({"type": "object"}, '{"a": [1]}', {"a": [1]}),
        ({"type": "str"}, "12", "12"),
        ({"type": "FLOAT"}, "1.5", 1.5),
        ({"type": "string", "enum": []}, "12", "12"),
        ({}, "[1, 2]", [1, 2]),
        ({}, "007", "007"),
        ({}, "[a link]", "[a link]"),
    ],
)
def test_parameter_without_quotes_takes_its_type_from_the_schema(
    parameters, schema, spelled, value
):
    call = f"<function=f>\n<parameter=x>\n{spelled}\n</parameter>\n</function>"
    text = f"</think><tool_call>\n{call}\n</tool_call>"
    [answer] = parameters.read(text, tools=[tool("f", {"x": schema})])
    assert answer["allowed"] and calls_of(answer) == [("f", {"x": value})]


@pytest.mark.parametrize("name", ["hermes", "parameters"])
@pytest.mark.parametrize(
    "tools, words",
    [
        ([tool("two words")], "tool 'two words': a name must be"),
        ([WEATHER, WEATHER], "an earlier tool has the same name"),
        (
            [tool("f", parameters={"type": "string"}, strict=True)],
            "must be the schema of an object",
        ),
        ([tool("f", {"x": {"$ref": "#/nowhere"}}, strict=True)], "#/nowhere"),
        ([tool("f", {"x": {"type": "array", "$dynamicRef": "#"}}, strict=True)], "$dynamicRef"),
    ],
)
def test_unusable_tool_is_refused_by_name(build, name, tools, words):
    [refusal] = run_turns(build, own_template(name), [{"tools": tools}])
    assert refusal["param"].startswith("tools") and words in refusal["error"]


def with_x(schema, **members):
    properties = {"x": schema, "n": {"type": "integer"}}
    return {"type": "object", "properties": properties, "required": ["x"]} | members


# Parameters with a fault, arguments that they allow, and any that the sound part still forbids.
SLOPPY = [
    *(
        (with_x(schema), {"x": value}, {"x": value, "n": "a"})
        for schema, value in [
            ({"type": "dict"}, {"a": 1}),
            ({"type": "any"}, [1]),
            ({"type": "string", "enum": []}, "a"),
            ({"type": "string", "enum": [1, 2]}, "a"),
            ({"type": "array", "enum": ["a", "b"]}, ["a"]),
            ({"type": "object", "properties": []}, {"a": 1}),
            ({"$ref": "#/components/X"}, 1),
            ("string", "a"),
        ]
    ),
    (with_x({"type": "float"}, type="dict"), {"x": 1.5}, {"x": "a"}),
    (with_x({"type": "STRING"}, type="OBJECT"), {"x": "a"}, {"n": 1}),
    (with_x({"type": "integer", "minimum": "0", "maximum": 5}), {"x": 5}, {"x": 6}),
    (with_x({}, required=["y"], additionalProperties=False), {"n": 1, "y": 1}, {"n": 1}),
    (with_x({"type": "integer"}, required="x"), {"x": 1}, {"x": "a"}),
    (with_x({"type": "integer", "minimum": 2, "maximum": 1}), {"x": 1}, None),
    ({"type": "object", "properties": []}, {"x": 1}, None),
    ({"$ref": "#/nowhere"}, {"x": 1}, None),
]


@pytest.mark.parametrize("name", ["hermes", "parameters"])
@pytest.mark.parametrize("schema, good, bad", SLOPPY)
def test_sloppy_schema_is_refused_only_when_strict(build, name, schema, good, bad):
    model, tools = Model(build, own_template(name)), [tool("f", parameters=schema)]
    [answer] = model.read(model.spell(("f", good)), tools=tools)
    assert answer["allowed"] and calls_of(answer) == [("f", good)]
    if bad:
        assert model.allows(model.spell(("f", bad)), tools=tools) == [False]
    strict = {"tools": [tool("f", parameters=schema, strict=True)]}
    assert run_turns(build, model.template, [strict])[0]["param"] == "tools"


def test_templates_take_sloppy_schemas(model):
    bodies = [{"tools": [tool("f", parameters=schema)]} for schema, *_ in SLOPPY]
    assert [
        one["error"] for one in run_turns(model.build, model.template, bodies) if "error" in one
    ] == []
