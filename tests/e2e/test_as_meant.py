"""Requests as real clients send them, and answers as real models write them, in every dialect."""

import json

import pytest
from support.agent_model import CITY, TEMPLATE, prompt_of, spell_call
from support.server import Server
from support.tiny_models import CHAT_TEMPLATE, write_scripted
from support.turns import calling, message, result, tool, user

pytestmark = pytest.mark.tier("check")

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
WEATHER = tool("weather", parameters=CITY)
CALL = spell_call("weather", city="Lima")
CUES = {
    "Untagged?": "I will look.\n" + CALL.removeprefix("<tool_call>\n"),
    "Early?": f"<think>\nLook.\n{CALL}\n</think>\n\n",
    "Route?": spell_call("maps.route", city="Cusco"),
    "City?": 'Oslo"}',
    "Fruit?": ["fig", "\n", "plum", "\n"],
}


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("meant") / "m.gguf"
    model = write_scripted(path, "Hello", CUES, chat_template=TEMPLATE)
    with Server(build, "-m", model, "-t", 1, "--log-prompts") as running:
        yield running


def chat(server, *messages, **fields):
    body = {"messages": messages, "temperature": 0, "max_tokens": 200} | fields
    return server.json(CHAT, body)["choices"][0]


# ---- Calls ----


@pytest.mark.parametrize(
    "cue, content, reasoning", [("Untagged?", "I will look.", ""), ("Early?", "", "Look.")]
)
def test_loose_call_is_streamed_as_a_call(server, cue, content, reasoning):
    fields = {"model": "any", "messages": [user(cue)], "tools": [WEATHER], "temperature": 0}
    with server.client.chat.completions.stream(**fields) as events:
        [choice] = events.until_done().current_completion_snapshot.choices
    [call] = choice.message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", '{"city": "Lima"}')
    assert (choice.finish_reason, choice.message.content or "") == ("tool_calls", content)
    assert getattr(choice.message, "reasoning", "") == reasoning


def test_call_in_a_thought_that_the_limit_cuts_short_is_a_draft(build, tmp_path):
    script = ["<think>", "Draft: ", CALL, " No.", "</think>", "Hi"]
    path = write_scripted(tmp_path / "m.gguf", script, chat_template=TEMPLATE)
    with Server(build, "-m", path, "-t", 1) as running:
        answer = chat(running, user("Hi"), tools=[WEATHER], max_tokens=3)["message"]
    assert answer["reasoning"] == f"Draft: {CALL}" and "tool_calls" not in answer


def test_control_tokens_may_spell_a_call_inside_a_thought(build, tmp_path):
    marks = ["<tool_call>", "</tool_call>"]
    path = tmp_path / "m.gguf"
    write_scripted(path, f"<think>Look.{CALL}", control=marks, chat_template=TEMPLATE)
    with Server(build, "-m", path, "-t", 1) as running:
        answer = chat(running, user("Hi"), tools=[WEATHER])
    assert (answer["finish_reason"], answer["message"]["reasoning"]) == ("tool_calls", "Look.")


def test_tools_may_come_as_items_of_the_input_and_be_defined_again(server):
    def maps(description):
        route = {"type": "function", "name": "route", "parameters": CITY}
        return {"type": "namespace", "name": "maps", "description": description, "tools": [route]}

    items = [
        {"type": "additional_tools", "role": "developer", "tools": [maps(description)]}
        for description in ("Old maps", "New maps")
    ]
    body = {"input": [*items, user("Route?")], "tools": [{"type": "function", "name": "clock"}]}
    prompt = prompt_of(server, RESPONSES, body)
    assert "clock" in prompt and "New maps" in prompt and "Old maps" not in prompt
    [call] = server.json(RESPONSES, body)["output"]
    assert (call["type"], call["namespace"], call["name"]) == ("function_call", "maps", "route")


# ---- Thinking ----


def test_thought_that_was_not_wanted_is_closed_at_once(build, tmp_path):
    template = CHAT_TEMPLATE.replace("message.content", "message.content.split('</think>')[-1]")
    script = ["<think>", "Secret", "</think>", "Four"]
    path = write_scripted(tmp_path / "m.gguf", script, chat_template=template)
    with Server(build, "-m", path, "-t", 1, "--log-prompts") as running:
        body = {"messages": [user("Hi")], "max_tokens": 13, "temperature": 0}
        assert prompt_of(running, MESSAGES, body).endswith("<|im_start|>assistant\n")
        assert chat(running, user("Hi"))["message"]["reasoning"] == "Secret"
        assert "reasoning" not in chat(running, user("Hi"), max_tokens=12, think=False)["message"]


@pytest.mark.parametrize(
    "route, fields",
    [
        (RESPONSES, {"input": "Hi", "reasoning": False}),
        (MESSAGES, {"thinking": False}),
        (MESSAGES, {"thinking": {"type": "adaptive"}, "output_config": {"effort": "none"}}),
    ],
)
def test_thinking_is_turned_off_in_every_dialect(server, route, fields):
    body = {"messages": [user("Hi")]} if route == MESSAGES else {}
    assert prompt_of(server, route, body | fields).endswith("</think>\n\n")


# ---- Pictures ----

ASKED = {"type": "function_call", "call_id": "c", "name": "snap", "arguments": "{}"}
USED = message("assistant", [{"type": "tool_use", "id": "c", "name": "snap", "input": {}}])
# For each route: the field of the messages, a picture, and a call with a result of given parts.
DIALECTS = {
    CHAT: (
        "messages",
        {"type": "image_url", "image_url": {"url": "data:,"}},
        lambda parts: [calling(("snap", {})), result(0, parts)],
    ),
    RESPONSES: (
        "input",
        {"type": "input_image", "image_url": "data:,"},
        lambda parts: [ASKED, {"type": "function_call_output", "call_id": "c", "output": parts}],
    ),
    MESSAGES: (
        "messages",
        {"type": "image", "source": {"type": "base64", "data": ""}},
        lambda parts: [USED, user([{"type": "tool_result", "tool_use_id": "c", "content": parts}])],
    ),
}


@pytest.mark.parametrize("route", DIALECTS)
def test_picture_from_a_tool_becomes_the_same_note_in_every_turn(server, route):
    field, picture, call = DIALECTS[route]
    messages = [user("Look"), *call([picture])]
    note = "[image left out: the tool returned one, but this model reads only text]"
    assert note in prompt_of(server, route, {field: messages})
    later = [*messages, message("assistant", "Hm."), user("And?")]
    assert note in prompt_of(server, route, {field: later})


@pytest.mark.parametrize("route", DIALECTS)
def test_users_picture_is_refused_anywhere_in_the_current_turn(server, route):
    field, picture, call = DIALECTS[route]
    shown, done = user([picture]), message("assistant", "Hm.")
    for rest in [], [user("What is it?")], call("ok"), [message("system", "Be brief."), user("?")]:
        refusal = server.json(route, {field: [user("Hi"), done, shown, *rest]}, 400)
        assert "reads only text" in refusal["error"]["message"]
    for rest in [done], call("ok"):
        assert "[image]" in prompt_of(server, route, {field: [shown, *rest, user("Go on")]})


def test_picture_is_refused_past_a_reminder_and_in_ollamas_place(server):
    _, picture, call = DIALECTS[MESSAGES]
    used, answered = call("ok")
    reminded = user([*answered["content"], {"type": "text", "text": "<system-reminder>Go on"}])
    for route, messages in [
        (MESSAGES, [user([picture]), used, reminded]),
        (CHAT, [message("user", "What is it?", images=["AAAA"])]),
    ]:
        refusal = server.json(route, {"messages": messages}, 400)
        assert "reads only text" in refusal["error"]["message"]


# ---- Formats ----


def json_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.mark.parametrize(
    "fields",
    [
        json_format(CITY),
        json_format(CITY) | {"tools": [WEATHER], "n": 2},
        {"response_format": {"type": "json_object"}},
        {"grammar": r'root ::= "{\"city\": \"" [A-Za-z]+ "\"}"'},
    ],
)
def test_format_holds_for_the_prefill_and_the_answer_together(server, fields):
    answer = chat(server, user("City?"), message("assistant", '{"city": "'), **fields)
    assert (answer["finish_reason"], answer["message"]["content"]) == ("stop", 'Oslo"}')


@pytest.mark.parametrize("prefill", ['<think>Hm.</think>\n\n{"v": "', '<think></think>{"v": "'])
def test_format_holds_for_what_follows_a_thought_in_the_prefill(server, prefill):
    fields = json_format({"properties": {"v": {"type": "string"}}, "required": ["v"]})
    answer = chat(server, user("City?"), message("assistant", prefill), **fields)
    assert answer["message"]["content"] == 'Oslo"}'


def test_thought_that_a_prefill_opens_goes_on_before_the_format(server):
    fields = json_format({"type": "object"})
    answer = chat(server, user("Hi"), message("assistant", "<think>\n"), max_tokens=2, **fields)
    assert answer["message"]["reasoning"] == "Hello"


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES])
def test_every_dialects_format_counts_on_every_route(server, route):
    body = {"input" if route == RESPONSES else "messages": [user("Hi")]}
    for kind in "json_schema", "json_object":
        typed = {"type": kind, "schema": {"const": 4711.5}}
        for fields in (
            {"text": {"format": typed}},
            {"output_config": {"format": typed}},
            {"output_format": typed},
        ):
            reply = server.json(route, body | fields)
            assert '"4711.5"' in json.dumps(reply)
    lost = {"type": "json_schema", "json_schema": {"name": "x", "parameters": {}}}
    refusal = server.json(route, body | {"response_format": lost}, 400)
    assert "json_schema.schema" in refusal["error"]["message"]


def test_what_the_prefill_has_written_counts_against_the_schema(server):
    short = CITY | {"properties": {"city": {"type": "string", "maxLength": 5}}}
    for prefill in '\n{"city": "San ', '{"city": "Quito"}':
        body = {"messages": [user("City?"), message("assistant", prefill)], "temperature": 0}
        body["output_config"] = {"format": {"type": "json_schema", "schema": short}}
        reply = server.json(MESSAGES, body)
        joined = prefill + "".join(block["text"] for block in reply["content"])
        assert reply["stop_reason"] == "end_turn" and len(json.loads(joined)["city"]) <= 5


def test_prefill_that_cannot_start_the_json_is_refused_before_any_event(server):
    messages = [user("City?"), message("assistant", '{"town": ')]
    body = {"messages": messages, "stream": True} | json_format(CITY)
    assert "leaves that after 2 bytes" in server.json(CHAT, body, 400)["error"]["message"]


def test_grammar_that_cannot_start_with_the_prefill_holds_the_answer_alone(server):
    answer = chat(server, user("Hi"), message("assistant", "Verdict: "), grammar='root ::= "yes"')
    assert answer["message"]["content"] == "yes"


def test_generation_prompt_that_is_asked_for_opens_a_new_turn(server):
    body = {"messages": [user("2+2?"), message("assistant", "4.")]}
    assert prompt_of(server, CHAT, body).endswith("assistant\n4.")
    body["add_generation_prompt"] = True
    assert prompt_of(server, CHAT, body).endswith("4.<|im_end|>\n<|im_start|>assistant\n")


def test_stop_strings_apply_beside_a_grammar(server):
    fields = {"stop": ["\n"], "grammar": r'root ::= ([a-z]+ "\n"){2}'}
    answer = chat(server, user("Fruit?"), **fields)
    assert (answer["finish_reason"], answer["message"]["content"]) == ("stop", "fig")
    body = {"prompt": "Fruit?", "temperature": 0} | fields | {"stop": "g\np"}
    assert server.json("/v1/completions", body)["choices"][0]["text"] == "fi"
