"""Anthropic's /v1/messages, through the official client and on the wire."""

import json

import anthropic
import pydantic
import pytest
from support.agent_model import (
    CITY,
    CONTEXT_SIZE,
    FORECAST,
    GREETING,
    LIMA,
    THOUGHT,
    named_events,
    outline,
    prompt_of,
    start_agent_server,
    turn,
)
from support.server import PATIENCE_SECONDS

pytestmark = pytest.mark.tier("check")

PATH = "/v1/messages"
WEATHER = {"name": "weather", "description": "Of a city.", "input_schema": CITY}
THINKING = {"type": "enabled", "budget_tokens": 100}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
OPENING = "<|im_start|>assistant\n<think>\n\n</think>\n\n"


def asking(content):
    return [{"role": "user", "content": content}]


def text(words):
    return {"type": "text", "text": words}


def connect(server, api_key="none"):
    return anthropic.Anthropic(
        base_url=server.url, api_key=api_key, max_retries=0, timeout=PATIENCE_SECONDS
    )


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("messages")) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as client:
        yield client


@pytest.fixture(params=["plain", "streamed"])
def create(request, client):
    def create(messages, max_tokens=200, **body):
        body |= {"model": "m", "messages": messages, "max_tokens": max_tokens}
        if request.param == "plain":
            return client.messages.create(**body)
        with client.messages.stream(**body) as stream:
            return stream.get_final_message()

    return create


def test_text_comes_as_one_block(create):
    message = create(asking("Hi"))
    assert [(block.type, block.text) for block in message.content] == [("text", GREETING)]
    assert (message.stop_reason, message.stop_sequence) == ("end_turn", None)


def test_official_client_completes_a_tool_round_trip(create):
    history = asking("Both?")
    first = create(history, tools=[WEATHER], thinking=THINKING)
    thinking, words, *calls = first.content
    assert (thinking.thinking, words.text, first.stop_reason) == (
        THOUGHT,
        "One moment.",
        "tool_use",
    )
    assert thinking.signature
    assert [call.name for call in calls] == ["weather", "weather"]
    assert [call.input for call in calls] == [{"city": "Lima"}, {"city": "Oslo"}]
    assert calls[0].id != calls[1].id

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "21 C"} for call in calls]
    history += [{"role": "assistant", "content": first.content}, *asking(results)]
    second = create(history, tools=[WEATHER], thinking=THINKING)
    assert (second.content[0].text, second.stop_reason) == (FORECAST, "end_turn")


def test_blocks_become_turns_of_the_prompt(server):
    document = {"type": "document", "source": {"type": "text", "data": "Notes."}}
    answer = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        text("Wait."),
        {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Lima"}},
    ]
    result = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": [text("No.")]}
    body = {
        "system": [text("Be brief."), text("Be kind.") | {"cache_control": {"type": "ephemeral"}}],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}, WEATHER],
        "messages": [
            *asking([text("Hi"), IMAGE, document]),
            {"role": "assistant", "content": answer},
            *asking([result, text("So?")]),
        ],
    }
    assert prompt_of(server, PATH, body) == (
        json.dumps({"name": "weather", "description": "Of a city.", "parameters": CITY})
        + "\n"
        + turn("system", "Be brief.\nBe kind.")
        + turn("user", "Hi\n[image]\nNotes.")
        + turn("assistant", f"<think>\nHm.\n</think>\n\nWait.{LIMA}")
        + turn("tool", "a: Error:\nNo.")
        + turn("user", "So?")
        + OPENING
    )


@pytest.mark.parametrize(
    "join",
    [
        lambda *lines: "\n".join(lines),
        lambda *lines: "\r\n".join(lines),
        lambda *lines: [*map(text, lines)],
    ],
    ids=["string", "crlf", "blocks"],
)
def test_changing_billing_header_is_dropped_and_the_next_turn_hits_the_cache(server, request, join):
    rules = "Be brief. " * 20

    def body(number, messages):
        system = join(f"x-anthropic-billing-header: cc_version=2; cch={number};", rules)
        return {"system": system, "messages": messages, "cache_salt": request.node.name}

    first = server.json(PATH, body(1, asking("Hi")))
    history = [*asking("Hi"), {"role": "assistant", "content": first["content"]}, *asking("More")]
    second = server.json(PATH, body(2, history))
    assert first["usage"]["cache_read_input_tokens"] == 0
    assert second["usage"]["cache_read_input_tokens"] >= len(rules)
    assert prompt_of(server, PATH, body(3, history)).startswith(turn("system", rules))


def test_billing_header_alone_makes_no_system_turn_and_a_user_may_quote_it(server):
    header = "x-anthropic-billing-header: cch=1;"
    body = {"system": header, "messages": asking(header)}
    assert prompt_of(server, PATH, body) == turn("user", header) + OPENING


def test_count_equals_the_prompt_of_the_same_request(client, create):
    fields = {"system": "Be brief.", "tools": [WEATHER], "thinking": THINKING}
    count = client.messages.count_tokens(model="m", messages=asking("Hi"), **fields).input_tokens
    usage = create(asking("Hi"), **fields).usage
    assert count == usage.input_tokens + usage.cache_read_input_tokens


def test_count_goes_past_the_context(client):
    short, long = (
        client.messages.count_tokens(model="m", messages=asking("x" * size)).input_tokens
        for size in (1, 1 + CONTEXT_SIZE)
    )
    assert long - short == CONTEXT_SIZE


def test_thinking_is_closed_at_its_budget_and_the_answer_follows(create):
    thinking, answer = create(asking("Ponder!"), thinking=THINKING | {"budget_tokens": 6}).content
    assert thinking.thinking and THOUGHT[:-5].startswith(thinking.thinking)
    assert answer.text.endswith(GREETING)


def test_stop_sequence_is_named_and_not_sent(create):
    message = create(asking("Hi"), stop_sequences=["never", " and"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " and")
    assert message.content[0].text == "Hello, 🦙"


def test_call_that_is_cut_short_is_no_tool_use(create):
    message = create(asking("Lima?"), tools=[WEATHER], max_tokens=17)
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 17)
    assert [(block.name, block.input) for block in message.content] == [("weather", {})]


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "clock"}])
def test_tool_choice_forces_one_call(create, choice):
    clock = {"name": "clock", "input_schema": {"type": "object", "additionalProperties": False}}
    choice = choice | {"disable_parallel_tool_use": True}
    (call,) = create(asking("Hi"), tools=[clock], tool_choice=choice).content
    assert (call.name, call.input) == ("clock", {})


def test_schema_holds_a_model_that_would_say_something_else(client):
    class Answer(pydantic.BaseModel):
        is_mild: bool

    message = client.messages.parse(
        model="m", messages=asking("Hi"), max_tokens=200, output_format=Answer
    )
    assert isinstance(message.parsed_output, Answer)


def test_stream_opens_fills_and_closes_each_block_in_turn(server):
    body = {"messages": asking("Both?"), "tools": [WEATHER], "thinking": {"type": "adaptive"}}
    events = named_events(server, PATH + "?beta=true", body)
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert outline(events) == ["message_start", *block * 4, "message_delta", "message_stop"]
    assert [e["index"] for e in events if e["type"] == "content_block_start"] == [0, 1, 2, 3]
    # The client itself reads replies without checking them against its types.
    for event in events:
        pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent).validate_python(event)
    anthropic.types.Message.model_validate(server.json(PATH, body))


@pytest.mark.parametrize("path", [PATH, PATH + "/count_tokens"])
@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": asking([])}, "messages"),
        ({"messages": asking(1)}, "messages[0].content"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0].role"),
        ({"messages": asking([IMAGE])}, "messages[0].content[0].type"),
        ({"messages": asking([{"type": "tool_use"}])}, "messages[0].content[0].type"),
        ({"messages": asking([{"type": "tool_result"}])}, "messages[0].content[0].tool_use_id"),
        ({"system": 1}, "system"),
        ({"tools": [{"name": "f"}]}, "tools[0].input_schema"),
        ({"tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"thinking": {"type": "deep"}}, "thinking.type"),
    ],
)
def test_bad_field_is_refused_by_name_in_anthropics_shape(server, path, fields, name):
    reply = server.json(path, {"messages": asking("Hi")} | fields, 400)
    assert (reply["type"], reply["error"]["type"]) == ("error", "invalid_request_error")
    assert reply["error"]["message"].startswith(f"'{name}' ")


def test_answer_that_the_client_has_begun_is_continued(server, create):
    messages = [*asking("Hi"), {"role": "assistant", "content": [text("Well:")]}]
    assert prompt_of(server, PATH, {"messages": messages}) == turn("user", "Hi") + OPENING + "Well:"
    assert [block.text for block in create(messages).content] == [GREETING]


def test_blocks_that_hold_text_are_read_in_the_newest_turn(server):
    found = {"type": "search_result", "source": "s", "title": "T", "content": [text("Found.")]}
    document = {"type": "document", "source": {"type": "content", "content": [text("Notes.")]}}
    reference = {"type": "tool_reference", "tool_name": "weather"}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [reference, found]}
    prompt = prompt_of(server, PATH, {"messages": asking([result, document])})
    assert prompt == turn("tool", "a: weather\nT\ns\nFound.") + turn("user", "Notes.") + OPENING


def test_long_prompt_is_refused_before_any_event(create):
    with pytest.raises(anthropic.BadRequestError, match=f"prompt is too long.*{CONTEXT_SIZE}"):
        create(asking("x" * CONTEXT_SIZE))


def test_key_is_taken_as_the_client_sends_it(build, tmp_path):
    body = {"model": "m", "messages": asking("Hi"), "max_tokens": 1}
    with start_agent_server(build, tmp_path, "--api-key", "right") as server:
        with connect(server, "right") as client:
            assert client.messages.create(**body).stop_reason == "max_tokens"
        with connect(server, "wrong") as client, pytest.raises(anthropic.APIStatusError) as refusal:
            client.messages.create(**body)
    assert refusal.value.status_code == 401
    assert refusal.value.body["error"]["type"] == "authentication_error"
