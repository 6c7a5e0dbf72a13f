"""The generic tool prompt on real weights. tests/bench/tool_choice.py asks all the questions."""

import json
import re
from pathlib import Path

import pytest
from support.server import Server
from support.tool_questions import QUESTIONS, TOOLS, try_question

MANUAL = Path(__file__).parents[2] / "docs/tools.md"


@pytest.fixture(scope="module")
def server(build, tool_model):
    with Server(build, "-m", tool_model, "--quantize", "q8_0", "-c", 1024, "-t", 1) as server:
        yield server


def test_example_in_the_manual_calls_its_tool(server):
    body = json.loads(re.search(r"-d '(.*?)'", MANUAL.read_text(), re.DOTALL)[1])
    reply = server.json("/v1/chat/completions", body | {"temperature": 0, "max_tokens": 64})
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "weather"
    assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}


def test_model_picks_each_tool_and_answers_from_results(server):
    outcomes = [try_question(server.client, *row) for row in QUESTIONS[: len(TOOLS)]]
    right, answered = map(sum, zip(*outcomes, strict=True))
    assert right >= 5 and answered >= 3, outcomes
