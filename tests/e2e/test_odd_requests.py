"""Requests that could be taken for others: encoded bodies, NULs, and names of no model."""

import gzip
import json

import pytest
from support.server import Server, code_of, reply_of

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

BODY = json.dumps({"prompt": "Hi", "max_tokens": 1}).encode()


@pytest.fixture(scope="module")
def server(build, tiny):
    with Server(build, "-m", tiny, "-t", 1, "-a", "my model") as server:
        yield server


def is_untouched(server):
    return server.json("/models")["data"][0]["status"] == {"value": "loaded"}


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/messages", "/v1/embeddings", "/sleep"])
@pytest.mark.parametrize("coding", ["gzip", "br", "zstd", "Deflate", "identity, gzip"])
def test_compressed_body_is_refused_by_its_header(server, path, coding):
    response = server.request("POST", path, gzip.compress(BODY), {"Content-Encoding": coding})
    assert (response.status, response.headers["Accept-Encoding"]) == (415, "identity")
    assert f"Content-Encoding: {coding}" in json.loads(response.body)["error"]["message"]


def test_identity_is_no_encoding(server):
    headers = {"Content-Encoding": "Identity"}
    assert server.request("POST", "/v1/completions", BODY, headers).status == 200


def test_unknown_transfer_encoding_is_refused_at_once(server):
    connection = server.connect()
    connection.sendall(
        b"POST /sleep HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: gzip, chunked\r\n\r\n"
    )
    assert "Transfer-Encoding: gzip" in reply_of(connection, 501)["error"]["message"]
    assert is_untouched(server)


@pytest.mark.parametrize(
    "method, path, refusal",
    [
        ("POST", "/sleep%00/x", (404, "unknown_url")),
        ("POST", "/models/unload%00", (404, "unknown_url")),
        ("POST", "/%73leep%00", (404, "unknown_url")),
        ("GET", "/%00", (404, "unknown_url")),
        ("GET", "/ui/main.js%00.png", (404, "unknown_url")),
        ("POST", "/sleep?model=my%20model%00x", (404, "model_not_found")),
        ("POST", "/sleep?model=%00", (404, "model_not_found")),
        ("POST", "/sleep?mode=abort%00x", (400, "invalid_value")),
    ],
)
def test_nul_cuts_nothing_short(server, method, path, refusal):
    assert code_of(server.request(method, path)) == refusal
    assert is_untouched(server)


@pytest.mark.parametrize("path", ["/models/unload", "/models/load", "/sleep", "/wake_up"])
@pytest.mark.parametrize("name", ["other", "my", "my model\0"])
def test_order_for_another_name_leaves_the_only_model_alone(server, path, name):
    error = server.json(path, {"model": name}, 404)["error"]
    assert error["code"] == "model_not_found" and error["message"].endswith("my model")
    assert is_untouched(server)


@pytest.mark.parametrize("query", ["model=My%20Model", "model=my+model", ""])
def test_order_takes_the_name_in_any_case_or_none(server, query):
    assert server.json(f"/models/%6coad?{query}", {}) == {"success": True}
