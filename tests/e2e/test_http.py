"""Routes, bodies and clients that misbehave."""

import json
import select
import socket
from contextlib import suppress

import gguf
import numpy as np
import pytest
from support.fleet import events_of
from support.server import Server, code_of, read_response
from support.tiny_models import VOCABULARY_SIZE, llama_tensors, write_llama

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

CHAT = "/v1/chat/completions"
HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
TEXT_LIMIT, BODY_LIMIT = 16 << 20, 64 << 20
ITEM_LIMIT = 1 << 20


def test_model_is_listed_under_its_files_name(build, tiny):
    with Server(build, "-m", tiny, "-c", 100) as server:
        (model,) = server.client.models.list()
        assert (model.id, model.max_model_len, model.meta["n_ctx"]) == ("tiny.gguf", 100, 100)
        assert server.client.models.retrieve("any/name") == model


def test_unknown_route_and_wrong_method_answer_in_json(tiny_server):
    assert code_of(tiny_server.request("POST", "/v1/nothing", HI)) == (404, "unknown_url")
    response = tiny_server.request("GET", CHAT)
    assert (*code_of(response), response.headers["Allow"]) == (405, "method_not_allowed", "POST")
    assert tiny_server.request("HEAD", "/health?probe=1").status == 200


@pytest.mark.parametrize(
    "body, words",
    [
        (b"", "invalid JSON"),
        (b'{"messages":\n  oops}', "line 2, column 3"),
        (b"{} {}", "invalid JSON"),
        (b"\xff\0", "invalid JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 100_000, "nests deeper"),
    ],
    ids=range(6),
)
def test_bad_json_gets_one_sentence(tiny_server, body, words):
    error = tiny_server.json(CHAT, body, status=400)["error"]
    assert error["code"] == "invalid_json" and words in error["message"]


def test_lone_surrogate_and_byte_order_mark_are_accepted(tiny_server):
    body = b'\xef\xbb\xbf{"messages":[{"role":"user","content":"\\ud83e"}],"max_tokens":1}'
    assert tiny_server.json(CHAT, body)["usage"]["completion_tokens"] == 1


def test_body_may_reach_the_limit_but_not_pass_it(tiny_server):
    body = json.dumps(HI).encode().ljust(TEXT_LIMIT)
    assert tiny_server.request("POST", CHAT, body).status == 200
    for too_large in (body + b" ", iter([body, b" "])):  # the second goes in chunks
        assert code_of(tiny_server.request("POST", CHAT, too_large)) == (413, "request_too_large")


@pytest.mark.parametrize("size, status", [(2, b"100"), (BODY_LIMIT + 1, b"413")])
def test_client_that_asks_first_is_answered_before_its_body(tiny_server, size, status):
    head = f"POST {CHAT} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {size}"
    with tiny_server.connect() as connection:
        connection.sendall(head.encode() + b"\r\n\r\n")
        assert connection.recv(100).split()[1] == status


def test_body_of_too_many_items_is_refused_unparsed(tiny_server):
    response = tiny_server.request("POST", CHAT, b"," * (ITEM_LIMIT + 1))
    assert code_of(response) == (413, "request_too_large") and b"1048576" in response.body
    assert code_of(tiny_server.request("POST", CHAT, b"," * ITEM_LIMIT)) == (400, "invalid_json")


def test_connection_serves_many_requests(tiny_server):
    with tiny_server.connect() as connection:
        for body, status in [(HI, 200), (HI | {"stream": True}, 200), ({}, 400), (HI, 200)]:
            with read_response(tiny_server.send(CHAT, body, connection)) as response:
                assert response.status == status and response.read()


@pytest.fixture(scope="module")
def wordy(tmp_path_factory):
    """A model whose last token is very long."""
    path = tmp_path_factory.mktemp("wordy") / "wordy.gguf"
    tensors = llama_tensors()
    for name in ("token_embd.weight", "output.weight"):
        tensors[name] = np.vstack([tensors[name], tensors[name][:1]])
    return write_llama(path, tensors, more_tokens=[("~" * 16_000, gguf.TokenType.NORMAL)])


def send_without_reading(server, body=None):
    """Asks for a stream that is far larger than the sockets' buffers."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(server.address)
    fields = {"max_tokens": 400, "logit_bias": {VOCABULARY_SIZE: 100}}
    server.send(CHAT, HI | fields | (body or {}) | {"stream": True}, connection)
    connection.recv(1, socket.MSG_PEEK)  # it has been queued
    return connection


def test_slow_reader_stalls_holds_up_nobody_and_loses_nothing(build, wordy):
    mixed = {"max_tokens": 1000, "seed": 1, "ignore_eos": True, "logit_bias": {VOCABULARY_SIZE: 8}}
    with (
        Server(build, "-m", wordy, "-np", 1, "-t", 1, "-c", 2048) as server,
        send_without_reading(server, mixed) as slow,
    ):
        metrics = server.wait_for_metrics(requests_stalled=1, requests_running=0)
        assert metrics["pagoda_generated_tokens_total"] < mixed["max_tokens"]
        alone = server.json(CHAT, HI | mixed)["choices"][0]["message"]["content"]
        server.json("/sleep?level=2", {})
        *chunks, done = events_of(slow)
    deltas = (chunk["choices"][0]["delta"] for chunk in chunks)
    assert "".join(delta.get("content") or "" for delta in deltas) == alone and done == "[DONE]"
    assert len(alone) > metrics["pagoda_request_memory_bytes"] > 256 << 10 and len(set(alone)) > 10


def test_silent_clients_are_dropped(build, wordy):
    with Server(build, "-m", wordy, "--timeout", 1, "-t", 1) as server:
        with send_without_reading(server), server.connect() as mute, server.connect() as stalled:
            stalled.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
            assert mute.recv(1) == stalled.recv(1) == b""
            server.wait_for_log(f"POST {CHAT} timed out")
        server.json(CHAT, HI)


@pytest.mark.parametrize(
    "start", [b"X-Slow: ", b"Content-Length: 9999\r\n\r\n"], ids=["head", "body"]
)
def test_client_that_trickles_is_dropped(build, tiny, start):
    with Server(build, "-m", tiny, "--timeout", 1) as server, server.connect() as slow:
        slow.sendall(b"POST /v1/completions HTTP/1.1\r\n" + start)
        with suppress(ConnectionError):
            for _ in range(600):
                if select.select([slow], [], [], 0.1)[0]:
                    break
                slow.sendall(b"a")
            assert slow.recv(1, socket.MSG_DONTWAIT) == b""


@pytest.mark.parametrize("part", [b"", b"{"])
def test_client_that_leaves_within_its_body_is_noticed(build, tiny, part):
    with Server(build, "-m", tiny, "--timeout", 3600) as server:
        with server.connect() as connection:  # MSG_MORE sends the bytes together with the end
            head = b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n"
            connection.send(head + part, socket.MSG_MORE)
        server.wait_for_log("POST /tokenize cancelled")


def test_client_that_closes_its_sending_half_still_gets_an_instant_reply(tiny_server):
    with tiny_server.connect() as connection:
        connection.send(b"GET /health HTTP/1.0\r\n\r\n", socket.MSG_MORE)
        connection.shutdown(socket.SHUT_WR)
        assert read_response(connection).status == 200


def test_ipv6_host(build, tiny):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with Server(build, "-m", tiny, "--host", "[::1]") as server:
        assert server.url.startswith("http://[::1]:")
        assert server.client.models.list().data


def test_routes_answer_without_their_version_but_none_gains_one(tiny_server):
    body = HI | {"input": "Hi", "max_tokens": 1, "max_output_tokens": 1}
    assert tiny_server.json("/chat/completions", body)["object"] == "chat.completion"
    assert tiny_server.json("/responses", body)["object"] == "response"
    assert tiny_server.json("/completions", body | {"prompt": "Hi"})["object"] == "text_completion"
    for path, alias in ("/health", "/v1/health"), ("/v1/models", "/v1/models/"):
        assert tiny_server.request("GET", alias).body == tiny_server.request("GET", path).body
    assert code_of(tiny_server.request("POST", "/v1/sleep", {})) == (404, "unknown_url")


def test_every_route_moves_under_an_api_prefix(build, tiny):
    with Server(build, "-m", tiny, "-t", 1, "--api-prefix", "/llm") as server:
        assert server.json("/llm/health") == {"status": "ok"}
        assert server.json("/llm/v1/models/tiny.gguf")["id"] == "tiny.gguf"
        assert server.json("/llm/v1/completions", {"prompt": "a", "max_tokens": 1})["choices"]
        assert server.request("GET", "/llm/").status == 200
        moved = server.request("GET", "/llm")
        assert (moved.status, moved.headers["Location"]) == (307, "/llm/")
        for path in ("/health", "/llmx/health", "/llm/llm/health"):
            assert server.json(path, status=404)["error"]["code"] == "unknown_url"
