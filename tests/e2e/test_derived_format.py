"""A format that is learned from its template, through the whole server."""

import json

import pytest
from support.agent_model import CITY, prompt_of
from support.server import Server
from support.tiny_models import script_pieces, write_scripted
from support.turns import own_template, tool, user

pytestmark = pytest.mark.tier("check")

CHAT = "/v1/chat/completions"
CONTROL = ["<muse>", "</muse>", "<say>", "</say>", "<run>", "</run>"]
SCRIPT = "<muse>Two cities.</muse><say>Wait.</say>"
SCRIPT += "<run>[weather(city='Li\"ma'), weather(city='Oslo')]</run>"
CALLS = [("weather", {"city": 'Li"ma'}), ("weather", {"city": "Oslo"})]
BODY = {"messages": [user("Hi")], "tools": [tool("weather", parameters=CITY)], "temperature": 0}
STRICT = [tool("weather", parameters=CITY, strict=True)]


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    model = write_scripted(
        tmp_path_factory.mktemp("derived") / "model.gguf",
        script_pieces(SCRIPT, CONTROL),
        control=CONTROL,
        chat_template=own_template("python_calls").read_text(),
        context_size=1024,
    )
    with Server(build, "-m", model, "-t", 1, "--log-prompts") as server:
        yield server


def test_log_and_props_say_what_was_found(server):
    example = "<run>[TOOL(PARAMETER='VALUE')]</run>"
    assert server.json("/props")["chat_format"] == {
        "tool_calls": {"source": "derived", "arguments": "tagged", "example": example},
        "thinking": {"open": "<muse>", "close": "</muse>", "source": "derived"},
        "content": {"open": "<say>", "close": "</say>"},
    }
    assert (
        server.wait_for_log("calls tools as (.*)")[1]
        == f"{example} (derived), and thinks between <muse> and </muse> (derived)"
    )


def test_answer_comes_in_parts_and_goes_back_as_it_was_written(server):
    [choice] = server.json(CHAT, BODY)["choices"]
    said = choice["message"]
    functions = [call["function"] for call in said["tool_calls"]]
    assert [(one["name"], json.loads(one["arguments"])) for one in functions] == CALLS
    assert (said["reasoning_content"], said["content"]) == ("Two cities.", "Wait.")
    assert choice["finish_reason"] == "tool_calls"
    messages = [user("Hi"), said, user("And?")]
    assert SCRIPT in prompt_of(server, CHAT, BODY | {"messages": messages, "max_tokens": 1})


def test_stream_has_the_same_parts(server):
    with server.client.chat.completions.stream(model="any", **BODY | {"tools": STRICT}) as stream:
        said = stream.get_final_completion().choices[0].message
    functions = [call.function for call in said.tool_calls]
    assert [(one.name, one.parsed_arguments) for one in functions] == CALLS
    assert (said.reasoning_content, said.content) == ("Two cities.", "Wait.")


@pytest.mark.parametrize(
    ("prefill", "written"),
    [
        ({"content": "It"}, "<say>It"),
        ({"content": "It", "reasoning_content": "Hm."}, "<muse>Hm.</muse><say>It"),
        ({"content": "<muse>Hm"}, "<muse>Hm"),
    ],
)
def test_prefill_is_inside_the_marker_for_content(server, prefill, written):
    body = {"messages": [user("Hi"), {"role": "assistant"} | prefill], "max_tokens": 1}
    assert prompt_of(server, CHAT, body).endswith("<|assistant|>" + written)
