"""What clients put into a conversation: parts that are no text, old spellings and begun answers."""

import pytest
from support.agent_model import LIMA, prompt_of, start_agent_server, turn
from support.server import Server
from support.tiny_models import write_scripted
from support.turns import message, tool, user

pytestmark = pytest.mark.tier("check")

CHAT = "/v1/chat/completions"
DIALECTS = {CHAT: "messages", "/v1/messages": "messages", "/v1/responses": "input"}
OPENING = "<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("history")) as server:
        yield server


def assistant(content, **members):
    return message("assistant", content, **members)


def rendered(server, *messages, **fields):
    return server.json("/apply-template", {"messages": messages} | fields)["prompt"]


@pytest.mark.parametrize("path", DIALECTS)
@pytest.mark.parametrize("after", [message("system", "Be brief."), assistant("It is")])
def test_image_is_refused_in_the_users_last_message_whatever_follows(server, path, after):
    messages = [user("Hi"), assistant("Yes?"), user([{"type": "image"}]), after]
    refusal = server.json(path, {DIALECTS[path]: messages}, 400)["error"]["message"]
    assert "[2].content[0].type' is 'image'" in refusal


@pytest.mark.parametrize("path", DIALECTS)
def test_any_part_of_the_history_is_read_or_named(server, path):
    parts = [{"type": "video_url"}, {"type": "hologram"}, {"type": "note", "text": "Noted."}]
    body = {DIALECTS[path]: [user(parts), assistant("Yes?"), user("Hi")]}
    assert prompt_of(server, path, body).startswith(turn("user", "[video]\n[attachment]\nNoted."))


@pytest.mark.parametrize("thinking", ["Hm.", [{"type": "text", "text": "Hm."}]])
def test_thinking_part_is_the_assistants_reasoning(server, thinking):
    parts = [
        {"type": "thinking", "thinking": thinking},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "Yes?"},
    ]
    prompt = rendered(server, user("Hi"), assistant(parts), user("So?"))
    assert turn("assistant", "<think>\nHm.\n</think>\n\nYes?") in prompt


def test_legacy_function_call_is_a_call_with_its_result(server):
    call = assistant(None, function_call={"name": "weather", "arguments": '{"city":"Lima"}'})
    assert rendered(server, user("Hi"), call, message("function", "warm", name="weather")) == (
        turn("user", "Hi") + turn("assistant", LIMA) + turn("tool", "weather: warm") + OPENING
    )


@pytest.mark.parametrize("fields", [{}, {"add_generation_prompt": False}])
def test_final_message_is_continued_on_request(server, fields):
    fields = fields | {"continue_final_message": True}
    prompt = rendered(server, user("Hi"), assistant("It is"), **fields)
    assert prompt == turn("user", "Hi") + OPENING + "It is"
    refusal = server.json(CHAT, {"messages": [user("Hi")]} | fields, 400)
    assert refusal["error"]["param"] == "continue_final_message"


def test_continuation_keeps_the_space_that_a_new_answer_loses(build, tmp_path):
    metadata = {"tokenizer.ggml.add_space_prefix": True}
    model = write_scripted(tmp_path / "m.gguf", " mild", metadata=metadata)
    with Server(build, "-m", model, "-t", 1) as server:
        for prefill, content in ([], "mild"), ([assistant("It is")], " mild"):
            reply = server.json(CHAT, {"messages": [user("Hi"), *prefill]})
            assert reply["choices"][0]["message"]["content"] == content


def test_model_is_shown_only_the_allowed_tools_in_their_own_order(server):
    a, b, c = map(tool, "abc")

    def allowing(*tools):
        return {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools}}

    prompt = rendered(server, user("Hi"), tools=[a, b, c], tool_choice=allowing(c, a, c))
    assert prompt == rendered(server, user("Hi"), tools=[a, c])
    body = {"messages": [user("Hi")], "tools": [a], "tool_choice": allowing(a, b)}
    assert server.json(CHAT, body, 400)["error"]["param"] == "tool_choice.allowed_tools.tools[1]"
