"""What clients of llama-server and vLLM ask about a chat with pictures."""

import pytest
from support.pictures import CHAT, asking, linked, noise, showing
from support.server import Server

SHOWN = showing("What is it?", noise(1))


@pytest.fixture(scope="module")
def server(build, seeing):
    with Server(build, "-m", seeing(), "-t", 1) as server:
        yield server


@pytest.mark.parametrize("route", ["/models", "/v1/models"])
def test_list_of_models_says_that_it_takes_pictures(server, route):
    assert {"completion", "multimodal"} <= set(server.json(route)["models"][0]["capabilities"])


def test_count_has_the_pictures_tokens(server):
    count, without = (
        server.json(CHAT + "/input_tokens", asking(message))["input_tokens"]
        for message in (SHOWN, showing("What is it?"))
    )
    reply = server.json(CHAT, asking(SHOWN, verbose=True, return_token_ids=True))
    assert without < count == reply["usage"]["prompt_tokens"] == len(reply["prompt_token_ids"])
    assert "What is it?" in reply["__verbose"]["prompt"]


def test_malformed_address_is_refused(server):
    error = server.json(CHAT, asking(showing(linked("no address"))), 400)["error"]
    assert error["param"].startswith("messages[0].content[0]")


def test_prompt_with_a_picture_is_not_scored(server):
    assert "prompt_logprobs" not in server.json(CHAT, asking(SHOWN, prompt_logprobs=0))
    error = server.json(CHAT, asking(SHOWN, prompt_logprobs=1), 400)["error"]
    assert error["param"] == "prompt_logprobs"
