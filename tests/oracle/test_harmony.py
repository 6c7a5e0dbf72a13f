"""The Harmony format of gpt-oss: its prompts, its grammar and its parser."""

import itertools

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
    user,
)

pytestmark = pytest.mark.tier("check")

NEXT = "<|end|><|start|>assistant"
ANALYSIS, COMMENTARY, FINAL = (
    f"<|channel|>{channel}<|message|>" for channel in ("analysis", "commentary", "final")
)
THOUGHT = f"{ANALYSIS}Hm.{NEXT}"
CLOCK = "<|channel|>commentary to=functions.clock <|constrain|>json<|message|>{}"
JSON = {"response_format": {"type": "json_object"}}


@pytest.fixture(params=["own", "published"])
def model(request, build):
    if request.param == "own":
        return Model(build, own_template("harmony"))
    folder = request.getfixturevalue("testdata") / "chat-templates"
    return Model(build, folder / "openai-gpt-oss-120b.jinja")


def prompt(model, *messages, **body):
    [rendered] = run_turns(model.build, model.template, [{"messages": messages} | body])
    assert "error" not in rendered, rendered
    return rendered["prompt"]


@pytest.mark.parametrize(
    "text, reasoning, content",
    [
        (f"{THOUGHT}{FINAL}A\n\nB\n", "Hm.", "A\n\nB\n"),
        (f"{FINAL}A", "", "A"),
        (f"{THOUGHT}{ANALYSIS}{NEXT}{THOUGHT}{FINAL}A", "Hm.\n\nHm.", "A"),
        (f"{THOUGHT}{COMMENTARY}A{NEXT}{FINAL}B<|end|>", "Hm.", "A\n\nB"),
        (f"{COMMENTARY}A{NEXT}{THOUGHT}", "", "A\n\nHm."),
        (f"<|channel|>commentary to=assistant{THOUGHT}{FINAL}A", "Hm.", "A"),
        ("<|channel|>final <|constrain|>json<|message|>{}", "", "{}"),
        ("<|channel|>analysis to=python code<|message|>1 + 1", "1 + 1", ""),
        (CLOCK, "", "{}"),
        (f"{THOUGHT}<|channel|>final Two words.", "Hm.", "Two words."),
        ("today <b>", "", "today <b>"),
        ("<b>", "", "<b>"),
        ("<|channel|>" + "é" * 200, "", "é" * 200),
    ],
)
def test_channels_are_split(model, text, reasoning, content):
    [answer] = model.read(text, tools=None)
    wanted = [["reasoning", reasoning, ""], ["content", content, ""]]
    assert answer["runs"] == [run for run in wanted if run[1]]


def test_header_that_is_cut_short_is_dropped(model):
    header = "<|start|>assistant" + CLOCK.removesuffix("{}")
    answers = model.read(*(f"{ANALYSIS}Hm.<|end|>{header[:size]}" for size in range(len(header))))
    assert all(answer["runs"] == [["reasoning", "Hm.", ""]] for answer in answers)


def test_recipient_comes_before_or_after_the_channel(model):
    to, channel = " to=functions.weather", "<|channel|>commentary"
    starts = ["", THOUGHT, f"{THOUGHT}{COMMENTARY}Wait.{NEXT}"]
    headers = [to + channel, channel + to, to + "<|channel|>analysis"]
    types = ["", " json", " <|constrain|>json", "<|constrain|>json"]
    cases = list(itertools.product(starts, headers, types))
    answers = model.read(*("".join(case) + '<|message|>{"city": "<|end|>"}' for case in cases))
    for (start, *_), answer in zip(cases, answers, strict=True):
        assert answer["allowed"] and calls_of(answer) == [("weather", {"city": "<|end|>"})]
        assert texts(answer, "reasoning") == (["Hm."] if start else [])
        assert texts(answer, "content") == (["Wait."] if "Wait" in start else [])


def test_call_counts_on_the_analysis_channel(model):
    call = CLOCK.replace("commentary", "analysis")
    for choice in "auto", "required":
        for answer in model.read(call, THOUGHT + call, THOUGHT * 2 + call, tool_choice=choice):
            assert answer["allowed"] and calls_of(answer) == [("clock", {})]
    # After a thought that pagoda may have closed, that channel would only open another.
    answers = call, THOUGHT + call, THOUGHT * 2 + FINAL, THOUGHT + CLOCK
    assert model.allows(*answers, thinking_budget_tokens=5) == [True, False, False, True]


def test_grammar_keeps_the_parts_in_order(model):
    wrong = [f"{COMMENTARY}A{NEXT}{THOUGHT}{CLOCK}", CLOCK + NEXT + CLOCK]
    wrong += [THOUGHT, "Hello", "<|channel|>analysis to=python<|message|>1"]
    assert not any(model.allows(*wrong))
    answers = [THOUGHT + CLOCK, f"{COMMENTARY}A{NEXT}{CLOCK}", f"{THOUGHT}{FINAL}A"]
    assert model.allows(*answers, tool_choice="required") == [True, False, False]


@pytest.mark.parametrize("format", [JSON, {"grammar": 'root ::= "{" text\ntext ::= .* "}"'}])
@pytest.mark.parametrize("tools", [None, TOOLS])
def test_response_format_holds_the_final_channel(model, format, tools):
    content = '{"a": "<|end|>"}'
    good, *others = model.read(
        THOUGHT + FINAL + content, f"{FINAL}A", content, THOUGHT + CLOCK, tools=tools, **format
    )
    assert good["allowed"] and texts(good, "content") == [content]
    assert [one["allowed"] for one in others] == [False, False, bool(tools)]


@pytest.mark.parametrize("body", [{"reasoning_effort": "none"}, {"thinking_budget_tokens": 0}])
def test_thinking_turns_off(model, body):
    text = prompt(model, user("A"), **body)
    assert ": low" in text and text.endswith(ANALYSIS + NEXT + FINAL)
    [answer] = model.read("{}", tools=None, **body, **JSON)
    assert answer["allowed"] and answer["runs"] == [["content", "{}", ""]]
    assert prompt(model, user("A"), tools=TOOLS, **body).endswith(ANALYSIS + NEXT)
    assert model.allows(CLOCK, f"{FINAL}A", THOUGHT + CLOCK, **body) == [True, True, False]


@pytest.mark.parametrize(
    "effort, shown", [(None, "medium"), ("high", "high"), ("minimal", "low"), ("xhigh", "high")]
)
def test_effort_is_one_that_the_model_knows(model, effort, shown):
    assert f": {shown}" in prompt(model, user("A"), reasoning_effort=effort)


@pytest.mark.parametrize(
    "thought, content, end, answer, runs",
    [
        ("", "A", f"{FINAL}A", " B", [["content", " B", ""]]),
        ("H", "A", f"{ANALYSIS}H{NEXT}{FINAL}A", " B", [["content", " B", ""]]),
        (
            "H",
            "",
            f"{ANALYSIS}H",
            f"m{NEXT}{FINAL}B",
            [["reasoning", "m", ""], ["content", "B", ""]],
        ),
    ],
)
def test_last_message_of_the_assistant_is_continued(model, thought, content, end, answer, runs):
    messages = [user("Hi"), message("assistant", content, reasoning_content=thought)]
    assert prompt(model, *messages).endswith("Hi" + NEXT + end)
    [read] = model.read(answer, messages=messages)
    assert read["allowed"] and read["runs"] == runs


@pytest.mark.parametrize("content, shown", [(None, "Hm."), ("Wait.", "Hm.\n\nWait.")])
def test_thought_goes_back_with_its_call(model, content, shown):
    call = calling(("clock", {}), content=content, reasoning_content="Hm.")
    text = prompt(model, user("A"), call, result(0, "B"), tools=TOOLS)
    assert f"{ANALYSIS}{shown}{NEXT} to=functions.clock" in text


def test_tools_are_refused_where_the_template_has_no_harmony_calls(build, tmp_path):
    (tmp_path / "t.jinja").write_text("{# <|channel|> #}<|message|>{{ messages[0].content }}")
    [refusal] = run_turns(build, tmp_path / "t.jinja", [{"tools": TOOLS}])
    assert refusal["param"] == "tools" and "Harmony" in refusal["error"]
