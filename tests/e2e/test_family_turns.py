"""The turns of gpt-oss and Gemma 4 through the whole server, in each dialect."""

import json
import re

import pytest
from support.agent_model import CITY, named_events, prompt_of
from support.server import Server
from support.tiny_models import VOCABULARY_SIZE, script_pieces, write_scripted
from support.turns import own_template, tool, user

pytestmark = pytest.mark.tier("check")

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
NEXT = "<|end|><|start|>assistant"
THOUGHT = "Is it final?"
FAMILIES = {
    "harmony": {
        "control": "<|end|> <|start|> <|channel|> <|constrain|> <|message|> <|call|> <|return|>",
        "call": f"<|channel|>analysis<|message|>{THOUGHT}{NEXT}"
        f"<|channel|>commentary<|message|>Wait.{NEXT}"
        "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
        '{"city": "Li\\"ma"}<|call|>',
        "answer": f"<|channel|>analysis<|message|>{THOUGHT}{NEXT}<|channel|>final<|message|>"
        "Mild, at last.<|return|>",
    },
    "delimited": {
        "control": '<|turn> <turn|> <|channel> <channel|> <|tool_call> <tool_call|> <|"|> '
        "<|tool_response>",
        "call": f"<|channel>thought\n{THOUGHT}\n<channel|>Wait."
        '<|tool_call>call:weather{city:<|"|>Li"ma<|"|>}<tool_call|><|tool_response>',
        "answer": f"<|channel>thought\n{THOUGHT}\n<channel|>Mild, at last.<turn|>",
    },
}
ARGUMENTS = {"city": 'Li"ma'}


def serve(build, folder, family, script):
    """A script can say a control token once, so it spells all but the last of each."""
    control = FAMILIES[family]["control"].split()
    parts = re.split(f"({'|'.join(map(re.escape, control))})", FAMILIES[family][script] + "Unsaid")
    pieces = []
    for at, part in enumerate(parts):
        pieces += script_pieces(part, () if part in parts[at + 1 :] else control)
    # The first control token, as a converter that guesses may have it.
    metadata = {"tokenizer.ggml.eot_token_id": VOCABULARY_SIZE}
    template = own_template(family).read_text()
    model = write_scripted(
        folder / "model.gguf", pieces, control=control, chat_template=template, metadata=metadata
    )
    return Server(build, "-m", model, "-t", 1, "--log-prompts")


@pytest.fixture(scope="module", params=FAMILIES)
def caller(request, build, tmp_path_factory):
    with serve(build, tmp_path_factory.mktemp("caller"), request.param, "call") as server:
        yield server


@pytest.fixture(scope="module", params=FAMILIES)
def talker(request, build, tmp_path_factory):
    with serve(build, tmp_path_factory.mktemp("talker"), request.param, "answer") as server:
        yield server


def joined(items, key):
    return "".join(item.get(key) or "" for item in items)


def assert_turn_goes_back(prompt):
    assert re.search(rf"{re.escape(THOUGHT)}\n\nWait\..*weather.*ma.*21 C", prompt, re.DOTALL)


def test_chat_completions(caller):
    body = {"messages": [user("Hi")], "tools": [tool("weather", parameters=CITY)]}
    body["stop"] = ["final", "json", "Li"]
    [choice] = caller.json(CHAT, body)["choices"]
    reply = choice["message"]
    [call] = reply["tool_calls"]
    assert (reply["reasoning_content"], reply["content"]) == (THOUGHT, "Wait.")
    assert (call["function"]["name"], choice["finish_reason"]) == ("weather", "tool_calls")
    assert json.loads(call["function"]["arguments"]) == ARGUMENTS

    deltas = [chunk["choices"][0]["delta"] for chunk in caller.chunks(CHAT, body)]
    assert (joined(deltas, "reasoning_content"), joined(deltas, "content")) == (THOUGHT, "Wait.")
    functions = [one["function"] for delta in deltas for one in delta.get("tool_calls", [])]
    assert {key: joined(functions, key) for key in call["function"]} == call["function"]

    body["messages"] += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "21 C"}]
    assert_turn_goes_back(prompt_of(caller, CHAT, body | {"max_tokens": 1}))


def test_responses(caller):
    tools = [{"type": "function", "name": "weather", "parameters": CITY}]
    body = {"input": [user("Hi")], "tools": tools}
    thought, text, call = output = caller.json(RESPONSES, body)["output"]
    assert (thought["content"][0]["text"], text["content"][0]["text"]) == (THOUGHT, "Wait.")
    assert (call["name"], json.loads(call["arguments"])) == ("weather", ARGUMENTS)

    events = named_events(caller, RESPONSES, body)
    kinds = ["reasoning_text", "output_text", "function_call_arguments"]
    streamed = [
        joined((event for event in events if event["type"] == f"response.{kind}.delta"), "delta")
        for kind in kinds
    ]
    assert streamed == [THOUGHT, "Wait.", call["arguments"]]

    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "21 C"}
    body["input"] += [*output, result]
    assert_turn_goes_back(prompt_of(caller, RESPONSES, body | {"max_output_tokens": 16}))


def test_anthropic_messages(caller):
    tools = [{"name": "weather", "input_schema": CITY}]
    body = {"messages": [user("Hi")], "tools": tools, "max_tokens": 200}
    body["thinking"] = {"type": "adaptive"}
    reply = caller.json(MESSAGES, body)
    thought, text, call = reply["content"]
    assert (thought["thinking"], text["text"], call["input"]) == (THOUGHT, "Wait.", ARGUMENTS)
    assert reply["stop_reason"] == "tool_use"

    deltas = [event.get("delta", {}) for event in named_events(caller, MESSAGES, body)]
    assert (joined(deltas, "thinking"), joined(deltas, "text")) == (THOUGHT, "Wait.")
    assert json.loads(joined(deltas, "partial_json")) == ARGUMENTS

    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "21 C"}
    body["messages"] += [{"role": "assistant", "content": reply["content"]}, user([result])]
    assert_turn_goes_back(prompt_of(caller, MESSAGES, body | {"max_tokens": 1}))


def ask(server, **fields):
    [choice] = server.json(CHAT, {"messages": [user("Hi")]} | fields)["choices"]
    assert choice["finish_reason"] == "stop"
    return choice["message"].get("reasoning_content"), choice["message"]["content"]


@pytest.mark.parametrize("tools", [None, [tool("clock")]])
def test_answer_ends_at_its_end_token_and_no_sooner(talker, tools):
    assert ask(talker, tools=tools) == (THOUGHT, "Mild, at last.")


def test_stop_skips_thinking_and_headers(talker):
    assert ask(talker, stop=["final", "<", "|", "a"]) == (THOUGHT, "Mild, ")


def test_budget_closes_the_thought_and_the_answer_follows(talker):
    thought, content = ask(talker, thinking_budget_tokens=2, stop=["final", "<", "last"])
    assert THOUGHT.startswith(thought) and thought != THOUGHT
    assert content == "Mild, at "


def test_call_is_required_after_a_thought_that_the_budget_closed(talker):
    body = {"messages": [user("Hi")], "tools": [tool("clock")], "tool_choice": "required"}
    body |= {"thinking_budget_tokens": 2, "parallel_tool_calls": False, "seed": 1}
    reply = talker.json(CHAT, body)["choices"][0]["message"]
    assert 0 < len(reply["reasoning_content"]) < len(THOUGHT)
    assert [call["function"] for call in reply["tool_calls"]] == [
        {"name": "clock", "arguments": "{}"}
    ]


def test_thinking_turns_off(talker):
    assert ask(talker, reasoning_effort="none") == (None, "Mild, at last.")
