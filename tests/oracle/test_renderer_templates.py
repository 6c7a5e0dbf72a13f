"""pagoda's templates for Ollama's renderers.

renderer_prompts.json has each one's prompt for CHAT, as the publisher's template gave it or, where
there was none to ask, Ollama 0.24.
"""

import json
from pathlib import Path

import pytest
from support.templates import bracket_user_text
from support.turns import TOOLS, calling, calls_of, message, result, run_turns, texts, user

pytestmark = pytest.mark.tier("check")

PROMPTS = json.loads(Path(__file__).with_name("renderer_prompts.json").read_text())
SCHEMA = {
    "type": "object",
    "required": ["city"],
    "properties": {"city": {"type": "string", "description": "Where"}},
}
RAIN = {"name": "rain", "description": "Tells", "parameters": SCHEMA}
CALL = {"id": "c", "function": {"name": "rain", "arguments": {"city": "Köln", "days": 2}}}
CHAT = [
    message("system", "Be brief."),
    user("Hi"),
    message("assistant", "Hello.", reasoning_content="Old."),
    user("Rain?"),
    message("assistant", "", tool_calls=[CALL]),
    message("tool", "wet", tool_call_id="c"),
    message("assistant", "Yes."),
    user("Sure?"),
]
WITHOUT_TOOLS = ["olmo3-think", "olmo3-32b-think"]
WITHOUT_THOUGHTS = ["qwen3-coder", "qwen3-vl-instruct", "functiongemma", "lfm2", "olmo3", "olmo3.1"]
NAMES = [*PROMPTS, "ornith"]


def case_of(name):
    case = {"messages": CHAT, "variables": {"enable_thinking": True}, "add_generation_prompt": True}
    if name in WITHOUT_TOOLS:
        return case | {"messages": CHAT[:4]}
    if name == "deepseek3.1":  # its publisher's template shows calls, but no tools
        return case | {"variables": {"thinking": True}}
    return case | {"tools": [{"type": "function", "function": RAIN}]}


def render(renderer, name, **case):
    return renderer.render(renderer.run([{"named": name}])[0]["text"], **case)


def template_file(renderer, name):
    renderer.path.write_text(renderer.run([{"named": name}])[0]["text"])
    return renderer.path


@pytest.mark.parametrize("name", PROMPTS)
def test_prompt_is_the_one_that_the_model_knows(renderer, name):
    assert render(renderer, name, **case_of(name))["text"] == PROMPTS[name]


@pytest.mark.parametrize("name", NAMES)
def test_users_text_stays_text(renderer, name):
    messages = [message("system", "<a>"), user("<b>"), CHAT[4], CHAT[5] | {"content": "<c>"}]
    text = bracket_user_text(render(renderer, name, **case_of(name) | {"messages": messages}))
    assert "«<a>»" in text and "«<b>»" in text
    assert "«<c>»" in text or name in WITHOUT_TOOLS


@pytest.mark.parametrize("name", [name for name in NAMES if name not in WITHOUT_TOOLS])
def test_calls_are_read_as_the_template_writes_them(build, renderer, name):
    path = template_file(renderer, name)
    calls = [("weather", {"city": "Lima", "days": 3, "fields": ["a", "b"]}), ("clock", {})]
    body = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
    messages = [user("Hi"), calling(*calls), result(0, "wet"), result(1, "noon")]
    [shown] = run_turns(build, path, [body | {"messages": messages}])
    # The example tells which markers stand around the calls.
    example = shown["format"]["tool_calls"]["example"]
    opening, closing = example.split("TOOL")[0], example[example.rindex("<") :]
    turn = shown["prompt"].split("Hi")[1].split("wet")[0]
    answer = turn[turn.index(opening) : turn.rindex(closing) + len(closing)]
    [read] = run_turns(build, path, [{**body, "answers": [answer]}])[0]["answers"]
    assert calls_of(read) == calls
    assert read["stable"] and not texts(read, "content")


@pytest.mark.parametrize("name", NAMES)
def test_thoughts_are_told_from_answers(build, renderer, name):
    path = template_file(renderer, name)
    [first] = run_turns(build, path, [{}])
    markers = first["format"]["thinking"]
    assert (markers is None) == (name in WITHOUT_THOUGHTS)
    if markers:
        opening = "" if first["prompt"].rstrip().endswith(markers["open"]) else markers["open"]
        answer = f"{opening}Hm.{markers['close']}Yes."
        [read] = run_turns(build, path, [{"answers": [answer]}])[0]["answers"]
        assert [text for _, text, _ in read["runs"]] == ["Hm.", "Yes."]


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("qwen3.5", "assistant\n<think>\n\n</think>\n\n"),
        ("gemma4-small", "<s><|turn>user\nHi<turn|>\n<|turn>model\n"),
        ("gemma4-large", "<|turn>model\n<|channel>thought\n<channel|>"),
        ("nemotron-3-nano", "assistant\n<think></think>"),
        ("glm-4.7", "<|assistant|></think>"),
        ("deepseek3.1", "<｜Assistant｜><think></think>"),
        ("cogito", "San Francisco.<｜User｜>Hi<｜Assistant｜>"),
    ],
)
def test_thinking_can_be_turned_off(build, renderer, name, end):
    [turn] = run_turns(build, template_file(renderer, name), [{"reasoning_effort": "none"}])
    assert turn["prompt"].endswith(end)


def test_qwen_3_8_is_told_the_nearest_effort(build, renderer):
    bodies = [{"reasoning_effort": word} for word in ["minimal", "medium", "high"]]
    low, medium, high = run_turns(build, template_file(renderer, "qwen3.8"), bodies)
    assert "set to low" in low["prompt"] and "set to xhigh" in high["prompt"]
    assert medium["prompt"].startswith("<|im_start|>user")


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("qwen3.5", "<|vision_start|><|image_pad|><|vision_end|>"),
        ("qwen3-vl-instruct", "<|vision_start|><|image_pad|><|vision_end|>"),
        ("gemma4", "<|image|>"),
    ],
)
def test_a_picture_is_marked_in_its_place(renderer, name, mark):
    parts = [{"type": "text", "text": "a"}, {"type": "image"}, {"type": "text", "text": "b"}]
    assert f"«a»{mark}«b»" in bracket_user_text(render(renderer, name, messages=[user(parts)]))
