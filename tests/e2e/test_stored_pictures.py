"""Pictures in responses that are stored."""

import itertools
import signal

from support.pictures import data_url, noise, saved
from support.server import Server
from support.stored_responses import PATH, ask, open_stream, parse

GREEDY = {"temperature": 0, "max_output_tokens": 8, "ignore_eos": True}


def test_picture_stays_in_its_conversation_and_in_a_replay(build, seeing, tmp_path):
    picture = {"type": "input_image", "image_url": data_url(saved(noise(1)))}
    asked, last = {"role": "user", "content": [picture]}, {"role": "user", "content": "So?"}
    options = "-m", seeing(), "-t", 1, "--state-dir", tmp_path
    with Server(build, *options) as server:
        first = server.json(PATH, GREEDY | {"input": [asked]})
        body = {"previous_response_id": first["id"], "input": [last]}
        chained = server.json(PATH, GREEDY | body)
        whole = server.json(PATH, GREEDY | {"input": [asked, *first["output"], last]})
        assert chained["usage"]["input_tokens"] == whole["usage"]["input_tokens"]
        assert chained["output"][0]["content"] == whole["output"][0]["content"]
        with open_stream(server, body | {"ignore_eos": True, "temperature": 1}) as frames:
            id = parse(next(frames))["response"]["id"]
            server.stop(signal.SIGINT)
    with Server(build, *options) as server, open_stream(server, path=f"{id}?stream=true") as frames:
        types = {parse(frame)["type"] for frame in itertools.islice(frames, 60)}
        assert "response.output_text.delta" in types
        assert ask(server, "POST", id + "/cancel")["error"] is None
