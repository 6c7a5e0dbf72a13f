"""What one API key cannot learn of another's requests, or do to them."""

import json
import signal
import socket

import pytest
from support.fleet import COMPLETIONS, ENDLESS
from support.keys import cached_count, reply_to, send_as
from support.server import Server, code_of, read_response, wait_until

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

TEXT = "The code of the door is 4711, and nobody else may know it. " * 2
MESSAGES = [{"role": "user", "content": TEXT}]
GENERATING = {
    "/v1/completions": {"prompt": TEXT, "max_tokens": 1},
    "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": 1},
    "/v1/responses": {"input": TEXT, "max_output_tokens": 1},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 1},
}
BODIES = GENERATING | {"/v1/embeddings": {"input": TEXT}}
CONTROLS = ["/sleep", "/sleep?mode=abort", "/models/unload", "/models/load", "/wake_up"]


@pytest.fixture
def start(build, tiny):
    return lambda *flags: Server(build, "-m", tiny, "-t", 1, "--pooling", "last", *flags)


@pytest.fixture(scope="module")
def server(build, models_dir):
    flags = "-t", 1, "-np", 1, "--pooling", "last", "--api-key", "ann,bob", "--admin-key", "root"
    with Server(build, "-m", models_dir / "a.gguf", *flags) as server:
        yield server


def slot_for(server, key):
    return reply_to(server, key, "/status")["slots"][0]


# ---- Caches ----


@pytest.mark.parametrize("path", BODIES)
def test_each_key_finds_only_its_own_pages(server, path):
    def hits(key):
        before = reply_to(server, key, "/status")["totals"]["cached_tokens"]
        reply_to(server, key, path, BODIES[path] | {"cache_salt": path})
        return reply_to(server, key, "/status")["totals"]["cached_tokens"] > before

    keys = ["ann", "bob", "root"]
    assert [hits(key) for key in keys * 2] == [False] * 3 + [True] * 3


def test_key_is_the_same_in_either_header_and_salts_still_divide(server):
    body = {"prompt": "Either header. " * 4, "max_tokens": 1}
    assert cached_count(server, "ann", body) == 0
    headers = {"x-api-key": "ann", "Authorization": "Bearer unknown"}
    reply = server.json(COMPLETIONS, body, headers=headers)
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 48
    assert cached_count(server, "ann", body | {"cache_salt": "other"}) == 0


def test_host_memory_keeps_keys_apart(server):
    body = {"prompt": "In host memory. " * 4, "max_tokens": 1}
    cached_count(server, "ann", body)
    reply_to(server, "root", "/sleep?level=2", {})
    assert [cached_count(server, key, body) for key in ("bob", "ann")] == [0, 48]


def test_pages_on_disk_stay_with_their_key_whatever_the_list(start, tmp_path):
    def hits(flags, *keys):
        with start("--kv-dir", tmp_path, *flags) as server:
            return [cached_count(server, key, GENERATING[COMPLETIONS]) > 0 for key in keys]

    assert hits(["--api-key", "first-key"], "first-key") == [False]
    assert hits(["--api-key", "second-key"], "second-key") == [False]
    assert hits(["--api-key", "new,second-key,first-key"], "new", "first-key") == [False, True]
    assert hits([], "first-key") == [False]
    # Sharing finds what a server without keys has stored.
    assert hits(["--api-key", "x,y", "--share-cache"], "x", "y") == [True, True]
    assert not [path for path in tmp_path.glob("*/*") if b"first-key" in path.read_bytes()]


def test_reload_keeps_each_keys_pages_and_ends_a_removed_keys_upload(start, tmp_path):
    keys, body = tmp_path / "keys", GENERATING[COMPLETIONS]
    keys.write_text("ann\nbob\n")
    with start("--api-key-file", keys) as server, server.connect() as upload:
        cached_count(server, "ann", body)
        data = json.dumps(body).encode()
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nx-api-key: bob\r\n"
        upload.sendall(
            f"{head}Expect: 100-continue\r\nContent-Length: {len(data)}\r\n\r\n".encode()
        )
        assert b" 100 " in upload.recv(100, socket.MSG_PEEK)
        keys.write_text("cat\nann\n")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("reloaded")
        assert [cached_count(server, key, body) > 0 for key in ("cat", "ann")] == [False, True]
        upload.sendall(data)
        with read_response(upload) as response:
            assert response.status == 401


# ---- Status ----


def test_status_lists_only_a_keys_own_requests_even_behind_many_others(server):
    def prompt_sizes(key):
        return [request["prompt_tokens"] for request in slot_for(server, key)["requests"]]

    with send_as(server, "ann", COMPLETIONS, ENDLESS | {"n": 70}):
        wait_until(lambda: prompt_sizes("ann"), [2] * 64)
        assert prompt_sizes("bob") == []
        with send_as(server, "bob", COMPLETIONS, ENDLESS | {"prompt": "Hello"}):
            wait_until(lambda: prompt_sizes("bob"), [5])
            assert prompt_sizes("ann") == [2] * 64
            assert len(prompt_sizes("root")) == 64
    wait_until(lambda: prompt_sizes("root"), [])


# ---- Controls ----


def test_several_keys_need_an_admin_key_even_if_none_is_set(start):
    with start("--api-key", "ann,bob") as server:
        for path in CONTROLS:
            assert "--admin-key" in reply_to(server, "ann", path, {}, 403)["error"]["message"]
            assert code_of(server.request("POST", path)) == (401, "invalid_api_key")
        reply_to(server, "ann", COMPLETIONS, GENERATING[COMPLETIONS] | {"keep_alive": 0})
        slot = slot_for(server, "ann")
        assert slot["status"] == "loaded" and "sleeps_in_seconds" not in slot


@pytest.mark.parametrize("path", BODIES)
def test_keep_alive_counts_only_from_an_admin_key(server, path):
    def sleeps_after(key):
        reply_to(server, key, path, BODIES[path] | {"keep_alive": "1h"})
        return slot_for(server, key).get("sleeps_in_seconds", 0) > 0

    wait_until(lambda: sleeps_after("root"))
    assert not sleeps_after("ann")


def test_key_cannot_keep_a_model_awake_past_the_idle_time(start):
    with start("--api-key", "ann,bob", "--sleep-idle-seconds", 600) as server:
        reply_to(server, "ann", COMPLETIONS, GENERATING[COMPLETIONS] | {"keep_alive": -1})
        wait_until(lambda: 0 < slot_for(server, "ann").get("sleeps_in_seconds", 0) <= 600)


@pytest.mark.parametrize("keys", ["ann", "ann,ann"])
def test_single_key_controls_the_server(start, keys):
    with start("--api-key", keys) as server:
        for path in CONTROLS:
            assert reply_to(server, "ann", path, {}) == {"success": True}
        reply_to(server, "ann", COMPLETIONS, GENERATING[COMPLETIONS] | {"keep_alive": 0})
        wait_until(lambda: slot_for(server, "ann")["status"], "sleeping")
