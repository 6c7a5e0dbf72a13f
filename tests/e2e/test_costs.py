"""No request takes more than its part of the server's time, memory and places."""

import re

import pytest
from support.server import Server, code_of
from support.tiny_models import write_llama

pytestmark = pytest.mark.tier("check")

COMPLETIONS = "/v1/completions"
ENDLESS = {"prompt": "a", "max_tokens": -1, "ignore_eos": True}
SHORT = {"prompt": "b", "max_tokens": 50, "ignore_eos": True, "seed": 1}
SLOW_GRAMMAR = "root ::= (.{0,400} [a-m]){4000}"


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("roomy") / "roomy.gguf", context_size=32768)


def chat(text):
    return {"messages": [{"role": "user", "content": text}]}


def test_prompt_is_counted_exactly_unless_it_is_far_too_long(tiny_server):
    error = tiny_server.json(COMPLETIONS, {"prompt": "x" * 24576}, 400)["error"]
    assert re.search("has 24576 tokens.* 4096 tokens", error["message"])
    for size, least, most in ((100_000, 24577, 30_000), (2_000_000, 100_000, 2_000_000)):
        error = tiny_server.json("/v1/chat/completions", chat("x" * size), 400)["error"]
        assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")
        count = re.search(r"has at least (\d+) tokens.* 4096 tokens", error["message"])[1]
        assert least <= int(count) <= most


@pytest.mark.parametrize("path", ["/tokenize", "/v1/messages/count_tokens"])
def test_counting_goes_past_the_context_up_to_its_own_limit(tiny_server, path):
    reply = tiny_server.json(path, chat("x" * 50_000))
    assert 50_000 < reply.get("count", reply.get("input_tokens")) < 50_100
    error = tiny_server.json(path, chat("x" * 1_100_000), 400)["error"]
    assert "limit of 1048576" in error["message"]


def test_choices_share_their_stops_and_biases(build, tiny):
    body = {"prompt": "a", "max_tokens": 1, "n": 128}
    heavy = {"stop": [f"{i:01024}" for i in range(64)], "logit_bias": [[1, 1]] * 16384}
    with Server(build, "-m", tiny, "-t", 1, "-np", 1) as server:
        server.json(COMPLETIONS, body)
        server.json(COMPLETIONS, body | heavy | {"n": 1})
        before = server.mebibytes("VmHWM")
        assert len(server.json(COMPLETIONS, body | heavy)["choices"]) == 128
        assert server.mebibytes("VmHWM") - before < 45  # copies would take 90


def test_choices_count_against_the_queue(build, roomy):
    with Server(build, "-m", roomy, "-t", 1, "-np", 4, "--max-queue", 6) as server:
        with server.send(COMPLETIONS, ENDLESS | {"n": 8}):
            server.wait_for_metrics(requests_running=4, requests_waiting=4)
            response = server.request("POST", COMPLETIONS, SHORT | {"n": 3})
            assert code_of(response) == (429, "queue_full")
            assert response.headers["Retry-After"]
            assert len(server.json(COMPLETIONS, SHORT | {"n": 2})["choices"]) == 2
        server.wait_until_idle()
        assert len(server.json(COMPLETIONS, SHORT | {"n": 11})["choices"]) == 11  # it is alone


def test_request_gets_in_beside_one_that_has_every_place(build, roomy):
    with Server(build, "-m", roomy, "-t", 1, "-np", 8) as server:
        alone = server.json(COMPLETIONS, SHORT)["choices"]
        with server.send(COMPLETIONS, ENDLESS | {"n": 128}):
            server.wait_for_metrics(requests_running=8, requests_waiting=120)
            assert server.json(COMPLETIONS, SHORT)["choices"] == alone
            server.wait_for_metrics(requests_running=8, requests_waiting=120)


def test_slow_grammar_sits_steps_out_and_keeps_its_answers(build, sanitized, roomy):
    slow = {"prompt": "a", "grammar": SLOW_GRAMMAR, "seed": 1, "n": 3}
    slow["max_tokens"] = 4 if sanitized else 40
    with Server(build, "-m", roomy, "-t", 1) as server:
        alone = [server.json(COMPLETIONS, body)["choices"] for body in (SHORT, slow)]
        with server.send(COMPLETIONS, slow | {"n": 40, "max_tokens": -1, "seed": 2}):
            server.wait_for_metrics(requests_running=40)
            before = server.metrics()
            assert [server.json(COMPLETIONS, body)["choices"] for body in (SHORT, slow)] == alone
            after = server.metrics()
    steps, tokens = (
        after[name] - before[name]
        for name in ("pagoda_steps_total", "pagoda_generated_tokens_total")
    )
    assert tokens < 20 * steps  # were none sitting out, there would be over 40 a step
