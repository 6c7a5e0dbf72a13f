"""Tool calls and thinking as OpenAI's chat dialect carries them, plain and streamed."""

import json

import jsonschema
import pytest
from support.agent_model import TEMPLATE, spell_call
from support.server import Server
from support.tiny_models import write_scripted
from support.turns import user

pytestmark = pytest.mark.tier("check")

CHAT = "/v1/chat/completions"
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 8}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS, "strict": True}}
    for name in ("weather", "time")
]
TIME = {"type": "function", "function": {"name": "time"}}
CALLS = [("weather", {"city": "Köln"}), ("time", {"city": "Oslo"})]
SPELLED_CALLS = "\n".join(spell_call(name, **arguments) for name, arguments in CALLS)
THOUGHT = ["<think>", "\n", "One", " two", " three", "\n", "</think>", "\n\n"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    cues = {
        "Ponder": [*THOUGHT, "Four"],
        "Quote": ["Say ", "<think>", " a", " b", " c"],
        "Travel": "<think>\nI need data.\n</think>\n\nLet me look.\n" + SPELLED_CALLS,
        "<think>\n\n</think>": "At once",
        "drizzle": "Take a coat.",
    }
    path = tmp_path_factory.mktemp("tools") / "m.gguf"
    return write_scripted(path, "Hello", cues, chat_template=TEMPLATE)


@pytest.fixture(scope="module")
def server(build, model):
    with Server(build, "-m", model, "-t", 1) as running:
        yield running


def answer(server, messages, stream, **fields):
    """The whole reply, as the official client gets it or puts it together."""
    fields = {"model": "any", "messages": messages, "max_tokens": 400, "seed": 1} | fields
    if not stream:
        return server.client.chat.completions.create(**fields)
    options = {"include_usage": True}
    with server.client.chat.completions.stream(stream_options=options, **fields) as events:
        return events.until_done().current_completion_snapshot


def calls_of(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]


def thought_and_text(reply):
    message = reply.choices[0].message
    assert message.model_extra.get("reasoning") == message.model_extra.get("reasoning_content")
    return message.model_extra.get("reasoning"), message.content


both_ways = pytest.mark.parametrize("stream", [False, True])


@both_ways
def test_official_client_completes_a_tool_round_trip(server, stream):
    messages = [user("Travel")]
    reply = answer(server, messages, stream, tools=TOOLS)
    message = reply.choices[0].message
    assert (calls_of(message), reply.choices[0].finish_reason) == (CALLS, "tool_calls")
    assert thought_and_text(reply) == ("I need data.", "Let me look.")

    messages.append(message)
    for call in message.tool_calls:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": "drizzle"})
    (choice,) = answer(server, messages, stream, tools=TOOLS).choices
    assert (choice.message.content, choice.finish_reason) == ("Take a coat.", "stop")


def test_streamed_calls_have_an_index_and_an_id_and_arguments_in_parts(server):
    chunks = server.chunks(CHAT, {"messages": [user("Travel")], "tools": TOOLS})
    deltas = [
        call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    heads = [delta for delta in deltas if "id" in delta]
    assert [(head["index"], head["function"]["name"]) for head in heads] == [
        (0, "weather"),
        (1, "time"),
    ]
    assert len({head["id"] for head in heads}) == 2
    for index, (_, arguments) in enumerate(CALLS):
        parts = [delta["function"]["arguments"] for delta in deltas if delta["index"] == index]
        assert parts[0] == "" and json.loads("".join(parts)) == arguments
    assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"


def test_replies_with_calls_match_openais_description(server, validate):
    body = {"messages": [user("Travel")], "tools": TOOLS, "logprobs": True}
    validate(server.json(CHAT, body), "CreateChatCompletionResponse")
    for chunk in server.chunks(CHAT, body):
        validate(chunk, "CreateChatCompletionStreamResponse")


@pytest.mark.parametrize(
    "choice, names",
    [
        ("required", {"weather", "time"}),
        (TIME, {"time"}),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [TIME]}},
            {"time"},
        ),
    ],
)
def test_model_that_would_chat_is_made_to_call(server, choice, names):
    fields = {"tool_choice": choice, "parallel_tool_calls": False, "reasoning_effort": "none"}
    reply = answer(server, [user("Hi")], False, tools=TOOLS, n=12, **fields)
    calls = [calls_of(choice.message) for choice in reply.choices]
    assert {name for ((name, _),) in calls} == names
    for ((_, arguments),) in calls:
        jsonschema.validate(arguments, PARAMETERS)
    assert {choice.message.content for choice in reply.choices} == {None}


def test_stop_string_cuts_text_but_never_a_call(server):
    message = answer(server, [user("Travel")], False, tools=TOOLS, stop='"').choices[0].message
    assert calls_of(message) == CALLS
    (choice,) = answer(server, [user("Travel")], False, tools=TOOLS, stop=" look").choices
    assert (choice.message.content, choice.finish_reason) == ("Let me", "stop")


def test_choice_of_none_gives_no_calls(server):
    (choice,) = answer(server, [user("Travel")], False, tools=TOOLS, tool_choice="none").choices
    assert (choice.message.tool_calls, choice.finish_reason) == (None, "stop")


def test_call_that_is_cut_short_ends_with_length(server):
    whole = answer(server, [user("Travel")], False, tools=TOOLS)
    limit = whole.usage.completion_tokens - 8
    cut = answer(server, [user("Travel")], False, tools=TOOLS, max_tokens=limit)
    assert cut.choices[0].finish_reason == "length"


@both_ways
def test_thinking_is_apart_from_the_content_and_counted(server, stream):
    reply = answer(server, [user("Ponder")], stream)
    assert thought_and_text(reply) == ("One two three", "Four")
    assert reply.usage.completion_tokens_details.reasoning_tokens == THOUGHT.index("</think>") + 1


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"thinking_budget_tokens": 0},
    ],
)
def test_thinking_can_be_turned_off(server, fields):
    reply = answer(server, [user("Ponder")], False, extra_body=fields)
    assert thought_and_text(reply) == (None, "At once")


@both_ways
@pytest.mark.parametrize("name", ["thinking_budget_tokens", "thinking_token_budget"])
def test_thinking_is_closed_at_its_budget_and_the_answer_follows(server, stream, name):
    fields = {name: 3, "grammar": 'root ::= "Yes"'}
    reply = answer(server, [user("Ponder")], stream, extra_body=fields)
    assert thought_and_text(reply) == ("One two", "Yes")
    assert reply.choices[0].finish_reason == "stop"


def test_budget_that_is_not_reached_changes_nothing(server):
    for content, budget in (("Ponder", 6), ("Quote", 1)):
        limited = answer(
            server, [user(content)], False, extra_body={"thinking_budget_tokens": budget}
        )
        assert limited.choices == answer(server, [user(content)], False).choices


def test_token_limit_holds_while_thinking_is_closed(server):
    for limit in range(1, 14):
        fields = {
            "max_tokens": limit,
            "extra_body": {"thinking_budget_tokens": 2, "ignore_eos": True},
        }
        reply = answer(server, [user("Ponder")], False, **fields)
        assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (limit, "length")


def test_flag_turns_thinking_off_unless_a_request_asks_for_it(build, model):
    with Server(build, "-m", model, "-t", 1, "--reasoning", "off") as server:
        assert thought_and_text(answer(server, [user("Ponder")], False)) == (None, "At once")
        wish = {"chat_template_kwargs": {"enable_thinking": True}}
        reply = answer(server, [user("Ponder")], False, extra_body=wish)
        assert thought_and_text(reply) == ("One two three", "Four")
