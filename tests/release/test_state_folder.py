"""The stored responses that earlier versions wrote still open."""

import json
from pathlib import Path

import pytest
from support.agent_model import GREETING, THOUGHT, start_agent_server, turn
from support.stored_responses import PATH, ask, connect, database_of, frames_of, key, parse

pytestmark = pytest.mark.tier("check")


def test_version_1_opens(build, tmp_path):
    database_of(tmp_path).parent.mkdir()
    with connect(tmp_path) as database:
        database.executescript((Path(__file__).parent / "responses-v1.sql").read_text())
        objects = [json.loads(text) for (text,) in database.execute("SELECT json FROM objects")]
    first, chained, finished, cut = objects
    ann = key("ann")
    options = "--state-dir", tmp_path, "--api-key", "ann,bob", "--responses-seconds", 1 << 30
    with start_agent_server(build, tmp_path, *options) as server:
        for response in first, chained, finished:
            assert ask(server, "GET", response["id"], headers=ann) == response
            ask(server, "GET", response["id"], 404, headers=key("bob"))

        body = {"previous_response_id": chained["id"], "input": "And?"}
        id = server.json(PATH, body, headers=ann)["id"]
        assert json.loads(server.wait_for_log(rf"prompt of {id}: (.*)")[1]).startswith(
            turn("user", "Ponder!")
            + turn("assistant", f"<think>\n{THOUGHT}\n</think>\n\n{GREETING}")
            + turn("user", "Again:")
            + turn("assistant", GREETING)
            + turn("user", "So?")
        )

        def last_of(response):
            stream = server.request("GET", f"{PATH}/{response['id']}?stream=true", None, ann)
            return parse(frames_of(stream.body)[-1])["response"]

        assert last_of(finished) == finished
        # A release whose events are spelled otherwise cannot go on with it, and has to say so.
        resumed = last_of(cut)
        if resumed["error"]:
            assert "came out differently" in resumed["error"]["message"]
        else:
            assert resumed["output"][0]["content"][0]["text"] == GREETING
