"""/v1/responses, through the official client and on the wire."""

import json

import openai
import pydantic
import pytest
from support.agent_model import (
    CITY,
    CONTEXT_SIZE,
    FORECAST,
    GREETING,
    LIMA,
    OSLO,
    PATCH,
    THOUGHT,
    named_events,
    outline,
    prompt_of,
    spell_call,
    start_agent_server,
    turn,
)

pytestmark = pytest.mark.tier("check")

PATH = "/v1/responses"
WEATHER = {"type": "function", "name": "weather", "description": "Of a city.", "parameters": CITY}
MIXED_TOOLS = [
    {"type": "web_search"},
    WEATHER,
    {
        "type": "custom",
        "name": "patch",
        "description": "Edits.",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/s"},
    },
    {
        "type": "namespace",
        "name": "maps",
        "description": "Of Peru.",
        "tools": [{"type": "function", "name": "route", "parameters": CITY}],
    },
]
IMAGE = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}
OPENING = "<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("responses")) as server:
        yield server


@pytest.fixture(params=["plain", "streamed"])
def create(request, server):
    def streamed(**body):
        with server.client.responses.stream(model="m", **body) as stream:
            return stream.get_final_response()

    def plain(**body):
        return server.client.responses.create(model="m", **body)

    return streamed if request.param == "streamed" else plain


def test_text_comes_as_one_message(create):
    response = create(input="Hi")
    assert [item.type for item in response.output] == ["message"]
    assert (response.status, response.output_text) == ("completed", GREETING)
    usage = response.usage
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens


def test_official_client_completes_a_tool_round_trip(create):
    history = [{"role": "user", "content": "Both?"}]
    first = create(input=history, tools=[WEATHER])
    reasoning, _, *calls = first.output
    assert reasoning.content[0].text == THOUGHT
    assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens
    assert first.output_text == "One moment."
    assert [call.name for call in calls] == ["weather", "weather"]
    assert [json.loads(call.arguments) for call in calls] == [{"city": "Lima"}, {"city": "Oslo"}]
    assert calls[0].call_id != calls[1].call_id

    history += first.output
    history += [
        {"type": "function_call_output", "call_id": call.call_id, "output": "21 C"}
        for call in calls
    ]
    second = create(input=history, tools=[WEATHER])
    assert second.output_text == FORECAST
    assert second.usage.input_tokens_details.cached_tokens > first.usage.input_tokens - 16


def test_items_become_turns_of_the_prompt(server):
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        IMAGE,
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        *(
            {"type": "function_call", "call_id": id, "name": "weather", "arguments": arguments}
            for id, arguments in (("a", '{"city":"Lima"}'), ("b", '{"city":"Oslo"}'))
        ),
        {"type": "function_call_output", "call_id": "a", "output": "warm"},
        {"type": "function_call_output", "call_id": "b", "output": IMAGE["content"]},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "So?"},
    ]
    assert prompt_of(server, PATH, {"instructions": "Be brief.", "input": items}) == (
        turn("system", "Be brief.")
        + turn("user", "Hi\n[image]")
        + turn("assistant", f"<think>\nHm.\n</think>\n\nWait.{LIMA}{OSLO}")
        + turn("tool", "a: warm")
        + turn("tool", "b: [image left out: the tool returned one, but this model reads only text]")
        + turn("assistant", "Done.")
        + turn("user", "So?")
        + OPENING
    )


def test_late_developer_message_keeps_the_earlier_prompt(server):
    early = [{"role": "developer", "content": "Be kind."}, {"role": "user", "content": "Hi"}]
    late = [
        {"role": "assistant", "content": "Hello"},
        {"role": "developer", "content": "Be quick."},
        {"role": "user", "content": "So?"},
    ]
    first, second = (
        prompt_of(server, PATH, {"instructions": "Be brief.", "input": items})
        for items in (early, early + late)
    )
    assert "Be brief." in first and "Be kind." in first
    assert second.startswith(first) and "Be quick." in second


def test_hosted_tools_are_left_out_and_the_rest_are_functions(server):
    prompt = prompt_of(server, PATH, {"input": "Hi", "tools": MIXED_TOOLS})
    weather, patch, route = map(json.loads, prompt.split("<|im_start|>")[0].splitlines())
    assert weather == {"name": "weather", "description": "Of a city.", "parameters": CITY}
    assert patch["description"] == "Edits.\nThe input follows this grammar:\nstart: /.+/s"
    assert patch["parameters"]["properties"] == {"input": {"type": "string"}}
    assert route == {"name": "maps.route", "description": "Of Peru.", "parameters": CITY}


def test_only_hosted_tools_are_as_none(server):
    body = {"input": "Hi", "tools": [{"type": "web_search"}], "tool_choice": "auto"}
    assert prompt_of(server, PATH, body) == turn("user", "Hi") + OPENING


def test_custom_tool_gets_plain_text_and_goes_back_as_the_model_wrote_it(server, create):
    (call,) = create(input="Patch!", tools=MIXED_TOOLS).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "patch", PATCH)
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "done"}
    prompt = prompt_of(server, PATH, {"input": [call.to_dict(), result]})
    assert turn("assistant", spell_call("patch", input=PATCH)) in prompt
    assert turn("tool", f"{call.call_id}: done") in prompt


def test_call_in_a_namespace_names_both_and_goes_back_as_the_model_wrote_it(server, create):
    (call,) = create(input="Route?", tools=MIXED_TOOLS).output
    assert (call.type, call.namespace, call.name) == ("function_call", "maps", "route")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "north"}
    prompt = prompt_of(server, PATH, {"input": [call.to_dict(), result]})
    assert spell_call("maps.route", city="Cusco") in prompt


@pytest.mark.parametrize("choice", ["required", {"type": "function", "name": "weather"}])
def test_tool_choice_forces_a_call(server, choice):
    tool = WEATHER | {"parameters": {"type": "object", "additionalProperties": False}}
    body = {"input": "Hi", "tools": [tool], "tool_choice": choice, "parallel_tool_calls": False}
    (call,) = server.json(PATH, body | {"reasoning": {"effort": "none"}})["output"]
    assert (call["name"], json.loads(call["arguments"])) == ("weather", {})


def test_schema_holds_a_model_that_would_say_something_else(server):
    class Answer(pydantic.BaseModel):
        is_mild: bool

    response = server.client.responses.parse(
        model="m", input="Hi", text_format=Answer, reasoning={"effort": "none"}
    )
    assert isinstance(response.output_parsed, Answer)


def test_effort_none_turns_thinking_off(server):
    prompt = prompt_of(server, PATH, {"input": "Hi", "reasoning": {"effort": "none"}})
    assert prompt.endswith(OPENING + "<think>\n\n</think>\n\n")


def test_token_limit_leaves_the_response_incomplete(server):
    body = {"input": "Hi", "max_output_tokens": 1}
    last = named_events(server, PATH, body)[-1]
    assert last["type"] == "response.incomplete"
    for response in server.json(PATH, body), last["response"]:
        assert response["status"] == response["output"][0]["status"] == "incomplete"
        assert response["incomplete_details"] == {"reason": "max_output_tokens"}
        assert response["usage"]["output_tokens"] == 1


def test_stream_opens_fills_and_closes_each_item_in_turn(server):
    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def part(stem):
        return item("content_part.added", f"{stem}.delta", f"{stem}.done", "content_part.done")

    events = named_events(server, PATH, {"input": "Both?", "tools": [WEATHER]})
    call = item("function_call_arguments.delta", "function_call_arguments.done")
    items = [*part("reasoning_text"), *part("output_text"), *call, *call]
    assert outline(events) == [
        f"response.{t}" for t in ("created", "in_progress", *items, "completed")
    ]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))

    output = events[-1]["response"]["output"]
    assert [e["item"] for e in events if e["type"] == "response.output_item.done"] == output
    for index, whole in enumerate(output):
        deltas = [e for e in events if "delta" in e and e["output_index"] == index]
        assert {event["item_id"] for event in deltas} == {whole["id"]}
        text = whole.get("arguments") or whole["content"][0]["text"]
        assert "".join(event["delta"] for event in deltas) == text


@pytest.mark.parametrize(
    "body",
    [
        {"input": "Hi", "instructions": "Be brief.", "metadata": {"run": "1"}, "store": False},
        {"input": "Both?", "tools": MIXED_TOOLS, "reasoning": {"effort": "low"}},
        {"input": "Patch!", "tools": MIXED_TOOLS},
        {"input": "Route?", "tools": MIXED_TOOLS},
        {"input": "Ponder!", "max_output_tokens": 5},
    ],
    ids=lambda body: body["input"],
)
def test_replies_and_events_follow_openais_description(server, validate, body):
    validate(server.json(PATH, body), "Response")
    # Events of one type differ only in their text, and checking one takes long.
    events = named_events(server, PATH, body)
    for event in {(e["type"], e.get("output_index")): e for e in events}.values():
        validate(event, "ResponseStreamEvent")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": 1}, "input"),
        ({"input": ["Hi"]}, "input[0]"),
        ({"input": [{"role": "robot", "content": "Hi"}]}, "input[0].role"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": [IMAGE]}, "input[0].content[0].type"),
        ({"input": [{"type": "item_reference"}]}, "input[0].id"),
        ({"input": [{"type": "compaction"}]}, "input[0].type"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"previous_response_id": 1}, "previous_response_id"),
        ({"background": True, "store": False}, "background"),
        ({"store": "yes"}, "store"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [{"type": "namespace", "name": "", "tools": []}]}, "tools[0].name"),
        ({"tools": [{"type": "web_search"}] * 1025}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"tools": [WEATHER], "tool_choice": {"type": "function", "name": "f"}}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"text": {"format": {"type": "json_schema", "schema": {"$ref": "#/x"}}}}, "text.format"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
    ],
)
def test_bad_field_is_refused_by_name(server, fields, param):
    assert server.json(PATH, {"input": "Hi"} | fields, 400)["error"]["param"] == param


def test_long_prompt_is_refused_before_any_event(create):
    with pytest.raises(openai.BadRequestError, match=str(CONTEXT_SIZE)) as refusal:
        create(input="x" * CONTEXT_SIZE)
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "input")
