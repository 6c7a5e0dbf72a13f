"""Stop strings apply to a thinking model's content alone."""

import pytest
from support.server import Server
from support.tiny_models import write_scripted
from support.turns import own_template, user

pytestmark = pytest.mark.tier("check")

THOUGHT = "\n<think>\nOne\nTwo\n</think>\n\nYes\nNo"
CUES = {
    "[bytes]": list(THOUGHT),
    "[whole]": [THOUGHT],
    "[plain]": list("<th> Yes\nNo"),
    "[blank]": "\n\nYes\nNo",
}


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    model = write_scripted(tmp_path_factory.mktemp("thinker") / "model.gguf", THOUGHT, CUES)
    template = own_template("hermes")
    with Server(build, "-m", model, "-t", 1, "--chat-template-file", template) as server:
        yield server


def ask(server, cue, **fields):
    [choice] = server.json("/v1/chat/completions", {"messages": [user(cue)]} | fields)["choices"]
    return choice["message"].get("reasoning_content"), choice["message"]["content"] or ""


@pytest.mark.parametrize("cue", ["Hi", "[bytes]", "[whole]"])
def test_stop_skips_thinking_and_its_markers(server, cue):
    assert ask(server, cue, stop=["\n", "Two", "<", ">"]) == ("One\nTwo", "Yes")


def test_stop_applies_to_what_only_began_like_thinking(server):
    assert ask(server, "[plain]", stop="\n") == (None, "<th> Yes")
    assert ask(server, "[plain]", stop="th") == (None, "<")


def test_stop_skips_the_blanks_after_thinking_that_is_turned_off(server):
    assert ask(server, "[blank]", stop="\n", reasoning_effort="none") == (None, "Yes")


def test_stop_skips_the_marker_that_a_budget_forces(server):
    reasoning, content = ask(server, "[bytes]", stop=["</", "think"], thinking_budget_tokens=4)
    assert reasoning == "One"
    assert content
