"""llama-server's routes for several models, its resumable streams, and /predict."""

import re
from urllib.parse import quote

import pytest
from support.fleet import Fleet, events_of
from support.keys import reply_to, send_as
from support.server import Server, code_of, read_response, reply_of, wait_until

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

CHAT = "/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8, "ignore_eos": True}
HELLO |= {"model": "a", "seed": 1}
STREAMED = HELLO | {"stream": True}
ID = "talk::owner/model:Q8_0"
STREAM = "/v1/stream?conv_id=" + quote(ID, safe="")
NAMED = {"X-Conversation-Id": ID}


def text_of(chunks):
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)


def test_without_autoload_only_a_command_loads_and_the_oldest_makes_room(build, models_dir):
    flags = "--models-dir", models_dir, "--models-max", 2, "--no-models-autoload"
    with Fleet(build, *flags) as server:
        wanted = {"role": "router", "max_instances": 2, "models_autoload": False}
        properties = server.json("/props")
        assert properties.items() >= wanted.items() and properties["build_info"][0] == "b"
        assert code_of(server.request("POST", CHAT, HELLO)) == (400, "model_not_loaded")
        for name in "abc":
            server.order("/models/load", model=name)
        assert server.awake() == "bc" and server.statuses()["a"]["value"] == "sleeping"
        assert text_of(server.chunks(CHAT, HELLO))
        assert server.json(CHAT, STREAMED | {"model": "no/such"}, 404)["error"]
        assert len(server.json("/slots?model=a")) == 1
        for path in ("/slots", "/lora-adapters"):
            assert server.json(path + "?model=no", None, 404)["error"]["type"] == "not_found_error"
        server.order("/models/unload", model="a")
        assert server.statuses()["a"] == {"value": "unloaded"}
        assert code_of(server.request("POST", CHAT, HELLO)) == (400, "model_not_loaded")


def test_admin_key_reloads_the_presets_and_a_key_is_needed(build, models_dir, tmp_path):
    def write_presets(*names):
        presets.write_text("".join(f"[{one}]\nmodel = {models_dir / one}.gguf\n" for one in names))

    def listed(key):
        reply = server.json("/models?reload=1", headers={"Authorization": f"Bearer {key}"})
        return [model["id"] for model in reply["data"]]

    presets = tmp_path / "presets.ini"
    write_presets("a", "b")
    flags = "--models-preset", presets, "--api-key", "ann", "--admin-key", "root"
    with Fleet(build, *flags, "--cors-origins", "localhost") as server:
        assert server.json(CHAT, HELLO, 401)["error"]["type"] == "authentication_error"
        assert server.json(CHAT, HELLO, headers={"Authorization": "Bearer ann"})["choices"]
        write_presets("b", "c")
        assert (listed("ann"), listed("root")) == (["a", "b"], ["b", "c"])

        def allowed_origin(origin):
            headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            response = server.request("OPTIONS", "/completion", headers=headers)
            return response.status, response.headers["Access-Control-Allow-Origin"]

        for origin in ("http://localhost", "http://127.0.0.1:3000", "http://[::1]:3000"):
            assert allowed_origin(origin) == (200, origin)
        for origin in ("http://notlocalhost", "http://localhost.example.com"):
            assert allowed_origin(origin) == (403, None)


# ---- Resumable streams ----


@pytest.fixture(scope="module")
def server(build, models_dir):
    with Fleet(build, "--models-dir", models_dir, "--models-max", 1, "--resumable-streams") as own:
        yield own


def test_finished_stream_is_read_again_from_any_byte_until_it_is_deleted(server):
    long = STREAMED | {"max_tokens": 600, "logprobs": True, "top_logprobs": 5}  # several parts
    whole = server.request("POST", CHAT, long, NAMED).body
    assert whole.endswith(b"data: [DONE]\n\n") and len(whole) > 1 << 17
    for start in (0, 7, len(whole)):
        assert server.request("GET", f"{STREAM}&from={start}").body == whole[start:]
    for start in (len(whole) + 1, -1, "x"):
        assert code_of(server.request("GET", f"{STREAM}&from={start}")) == (400, "invalid_value")
    assert [server.request("DELETE", STREAM).status for _ in range(2)] == [204, 204]
    assert code_of(server.request("GET", STREAM)) == (404, "stream_not_found")
    server.wait_until_idle()


def test_refusal_and_whole_reply_leave_no_stream(server):
    assert server.json(CHAT, STREAMED | {"top_p": 9}, 400, NAMED)["error"]["param"] == "top_p"
    assert server.json(CHAT, HELLO, headers=NAMED)["choices"] == server.json(CHAT, HELLO)["choices"]
    assert server.request("GET", STREAM).status == 404
    server.json(CHAT, STREAMED, 400, {"X-Conversation-Id": "x" * 513})


def hold_up_model(server):
    """Returns the socket of an endless request, and that of an unload which waits for it."""
    return server.occupy("a"), server.begin_order("/models/unload", model="a")


def test_stream_outlasts_a_client_that_leaves_before_its_model_is_ready(server):
    wanted = text_of(server.chunks(CHAT, HELLO))
    busy, unloading = hold_up_model(server)
    with server.send(CHAT, STREAMED, headers=NAMED):
        wait_until(lambda: server.request("GET", STREAM).status, 503)
    busy.close()
    reply_of(unloading)
    wait_until(lambda: server.request("GET", STREAM).status, 200)
    *chunks, done = events_of(server.send_get(STREAM))
    assert (text_of(chunks), done) == (wanted, "[DONE]")
    server.request("DELETE", STREAM)


def test_delete_cancels_a_stream_that_waits_for_its_model(server):
    busy, unloading = hold_up_model(server)
    waiting = server.send(CHAT, STREAMED, headers=NAMED)
    wait_until(lambda: server.request("GET", STREAM).status, 503)
    assert server.request("DELETE", STREAM).status == 204
    assert reply_of(waiting, 400)["error"]["code"] == "cancelled"
    assert server.request("GET", STREAM).status == 404
    busy.close()
    reply_of(unloading)
    server.wait_until_idle()


def test_stream_is_its_keys_alone_and_ends_with_the_server(build, models_dir):
    ann, bob = ({"Authorization": f"Bearer {key}"} for key in ("ann", "bob"))
    flags = "-m", models_dir / "a.gguf", "--resumable-streams", "--api-key", "ann,bob"
    with Server(build, *flags, "-t", 1) as server:
        endless = STREAMED | {"max_tokens": -1}
        with (
            server.send(CHAT, endless, headers=ann | NAMED) as first,
            read_response(first) as reply,
        ):
            assert server.request("GET", STREAM, headers=bob).status == 404
            server.request("DELETE", STREAM, headers=bob)
            with server.send(CHAT, endless, headers=ann | NAMED) as second:
                assert b"has a newer request" in reply.read()
                read_response(second).close()
        wait_until(lambda: server.json("/status", headers=ann)["totals"]["running"], 1)


def test_ended_streams_give_their_memory_to_their_callers_next_requests(build, tiny):
    long = STREAMED | {"max_tokens": 300, "logprobs": True, "top_logprobs": 20}
    with Server(build, "-m", tiny, "-t", 1, "--resumable-streams", "--request-memory", "4M") as own:
        total_bytes = count = 0
        while total_bytes < 5 << 20:
            body = own.request("POST", CHAT, long, {"X-Conversation-Id": str(count)}).body
            assert body.endswith(b"data: [DONE]\n\n")
            total_bytes, count = total_bytes + len(body), count + 1
        assert own.request("GET", "/v1/stream?conv_id=0").status == 404
        assert own.request("GET", f"/v1/stream?conv_id={count - 1}").body == body


def test_only_a_callers_newest_streams_are_kept(server):
    for number in range(257):
        server.request("POST", CHAT, STREAMED | {"max_tokens": 1}, {"X-Conversation-Id": number})
    kept = [server.request("GET", f"/v1/stream?conv_id={one}").status for one in (0, 1, 256)]
    assert kept == [404, 200, 200]
    for number in range(257):
        server.request("DELETE", f"/v1/stream?conv_id={number}")


def test_header_alone_keeps_nothing(tiny_server):
    assert tiny_server.request("POST", CHAT, STREAMED, NAMED).status == 200
    assert tiny_server.request("GET", STREAM).status == 404


# ---- /predict ----


def test_each_instance_gets_its_own_reply_or_error(server):
    chat = STREAMED | {"@requestFormat": "chatCompletions"}
    text = {"@requestFormat": "completion", "model": "b", "prompt": "Hi", "n_predict": 2}
    instances = [chat, chat | {"seed": 2}, chat | {"top_p": 9}, text]
    first, second, third, fourth = server.json("/predict", {"instances": instances})["predictions"]
    assert first["choices"] == server.json(CHAT, HELLO)["choices"] != second["choices"]
    assert (third["error"]["param"], fourth["model"]) == ("top_p", "b")
    assert server.json("/predict", {"instances": []}) == {"predictions": []}


@pytest.mark.parametrize(
    ("instances", "param"),
    [
        (None, "instances"),
        ([{}] * 129, "instances"),
        ([1], "instances[0]"),
        ([{"@requestFormat": "sleep"}], "instances[0].@requestFormat"),
    ],
)
def test_wrong_instances_are_refused(server, instances, param):
    assert server.json("/predict", {"instances": instances}, 400)["error"]["param"] == param


def test_client_that_leaves_cancels_all_instances(server):
    endless = HELLO | {"@requestFormat": "chatCompletions", "max_tokens": -1}
    with server.send("/predict", {"instances": [endless] * 3}):
        server.wait_for_metrics(requests_running=1, requests_waiting=2)
    server.wait_until_idle()


def test_replies_that_wait_for_their_last_instance_cannot_keep_another_key_out(build, models_dir):
    text = {"@requestFormat": "completion", "prompt": "Hi", "ignore_eos": True}
    instances = [text | {"n_predict": 50, "n_probs": 20}] * 64 + [text | {"n_predict": -1}]
    flags = "-m", models_dir / "a.gguf", "--api-key", "ann,bob", "--request-memory", "8M"
    with Fleet(build, *flags, parallel=2) as server:

        def holds_most_and_waits():
            metrics = server.request("GET", "/metrics", headers={"X-Api-Key": "bob"}).body.decode()
            held = re.search(r"^pagoda_request_memory_bytes (.*)", metrics, re.MULTILINE)[1]
            return float(held) > 4.5e6 and "\npagoda_requests_waiting 0\n" in metrics

        with send_as(server, "ann", "/predict", {"instances": instances}):
            wait_until(holds_most_and_waits)
            # Parsing this takes 3.7 MB.
            reply_to(server, "bob", "/completion", text | {"n_predict": 1, "x": [0] * 15500})
