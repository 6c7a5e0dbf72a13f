"""Sleeping and waking: by call, by the idle timer and by keep_alive."""

import json
import signal

import pytest
from support.fleet import COMPLETIONS, ENDLESS, STORY, Fleet, events_of, text_of, whole_text
from support.server import PATIENCE_SECONDS, code_of, read_response, reply_of, wait_until

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory, pytest.mark.threads]

SUCCESS = {"success": True}
CONTROLS = ["/sleep", "/wake_up", "/models/load", "/models/unload"]
LISTINGS = ["/health", "/metrics", "/models", "/v1/models", "/v1/models/a", "/props"]
LISTINGS += ["/props?model=a", "/is_sleeping", "/is_sleeping?model=a"]


@pytest.fixture
def start(build, models_dir):
    return lambda *flags: Fleet(build, "-m", models_dir / "a.gguf", "-a", "a", *flags)


@pytest.fixture
def server(start):
    with start() as server:
        yield server


@pytest.fixture(scope="module")
def three(build, models_dir):
    with Fleet(build, "--models-dir", models_dir) as server:
        yield server


# ---- By call ----


@pytest.mark.parametrize("path", ["/sleep?level=1", "/sleep?level=2", "/models/unload"])
def test_request_wakes_the_model_and_gets_the_same_answer_from_the_cache(server, path):
    body = STORY | {"logprobs": 2}
    before = server.json(COMPLETIONS, body)
    server.order(path)
    metrics = server.metrics()
    assert metrics["pagoda_kv_pages_cached"] == 0 < metrics["pagoda_kv_host_bytes"]
    after = server.json(COMPLETIONS, body)
    assert after["choices"] == before["choices"]
    cached = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in (before, after)]
    assert cached == [0, len(STORY["prompt"]) // 16 * 16]
    assert server.wake_count("a") == 2


def test_admin_commands_move_the_state_and_their_repeats_do_nothing(server):
    light, deep = ({"value": "sleeping", "level": level} for level in (1, 2))
    loaded, unloaded = {"value": "loaded"}, {"value": "unloaded"}
    for path, status, wake_count in [
        ("/wake_up", loaded, 1),
        ("/sleep", light, 1),
        ("/wake_up?tags=weights&tags=kv_cache", loaded, 2),
        ("/sleep?level=1&mode=keep", light, 2),
        ("/sleep?level=2&mode=abort", deep, 2),
        ("/sleep?level=1&mode=wait", deep, 2),
        ("/models/load", loaded, 3),
        ("/models/unload", unloaded, 3),
        ("/sleep", unloaded, 3),
        ("/wake_up?model=A", loaded, 4),
    ]:
        for _ in range(2):
            assert json.loads(server.request("POST", path).body) == SUCCESS
            assert (server.statuses(), server.wake_count("a")) == ({"a": status}, wake_count), path
            assert server.json("/is_sleeping") == {"is_sleeping": status != loaded}
            assert server.json("/props")["is_sleeping"] == (status != loaded)


def test_admin_commands_reach_the_named_model_or_all(build, models_dir):
    with Fleet(build, "--models-dir", models_dir) as server:
        for name in "ab":
            server.order("/models/load", model=name)
        server.order("/sleep", model="a", level=2)
        assert server.statuses()["a"] == {"value": "sleeping", "level": 2}
        queries = ["?model=a", "?model=b", "?model=c", ""]
        for path in ("/is_sleeping", "/props"):
            found = [server.json(path + query)["is_sleeping"] for query in queries]
            assert found == [True, False, True, False]
        server.order("/sleep")
        assert server.json("/is_sleeping") == {"is_sleeping": True}
        server.order("/wake_up?model=b")
        assert server.awake() == "b"
        server.order("/wake_up")
        assert server.awake() == "ab"


@pytest.mark.parametrize(
    ("path", "body", "status", "word"),
    [
        ("/sleep?level=3", None, 400, "1 or 2"),
        ("/sleep", {"level": 0}, 400, "1 or 2"),
        ("/sleep", {"level": [1]}, 400, "level"),
        ("/sleep?mode=now", None, 400, "wait, abort or keep"),
        ("/sleep", "{", 400, "JSON"),
        ("/sleep", "[]", 400, "object"),
        ("/sleep", {"model": "a" * 5000}, 413, "4096"),
        ("/wake_up", {"model": True}, 400, "model"),
        ("/models/load", {}, 400, "a, b, c"),
        ("/models/unload", None, 400, "a, b, c"),
        *((path, {"model": "../a.gguf"}, 404, "a, b, c") for path in CONTROLS),
    ],
)
def test_bad_order_is_refused_and_changes_nothing(three, path, body, status, word):
    three.order("/models/load", model="a")
    before = three.statuses()
    response = three.request("POST", path, body)
    assert response.status == status and word in json.loads(response.body)["error"]["message"]
    assert three.statuses() == before


@pytest.mark.parametrize("path", CONTROLS)
def test_admin_key_alone_opens_the_controls(start, path):
    def status(method, path, key):
        return server.request(method, path, headers={"Authorization": f"Bearer {key}"}).status

    with start("--api-key", "user", "--admin-key", "root") as server:
        assert [status("POST", path, key) for key in ("wrong", "user", "root")] == [401, 403, 200]
        assert [status("GET", "/models", key) for key in ("wrong", "user")] == [401, 200]
        assert status("GET", path, "root") == 405
    with start("--api-key", "user") as server:
        assert [status("POST", path, key) for key in ("wrong", "user")] == [401, 200]


# ---- With requests under way ----


@pytest.mark.parametrize("path", ["/sleep", "/sleep?level=2&mode=wait", "/models/unload"])
def test_sleep_lets_a_stream_finish_whole(server, stories, path):
    with server.occupy("a"):
        stream = server.enqueue("a", stream=True)
        order = server.begin_order(path)
        assert server.json("/is_sleeping") == {"is_sleeping": False}
    assert whole_text(events_of(stream)) == stories["a"]
    assert reply_of(order) == SUCCESS
    assert server.json("/is_sleeping") == {"is_sleeping": True}


@pytest.mark.parametrize("path", ["/sleep", "/models/unload"])
def test_request_that_comes_during_a_drain_is_answered(server, stories, path):
    with server.occupy("a"):
        order = server.begin_order(path)
        late = server.begin_order(COMPLETIONS, model="a", **STORY)
    assert reply_of(order) == SUCCESS
    assert text_of(reply_of(late)) == stories["a"]


def test_order_outlives_its_client(server):
    with server.occupy("a"):
        server.begin_order("/sleep").close()
        server.wait_for_log("POST /sleep cancelled")
    server.wait_until_awake("")


def test_abort_ends_requests_with_an_error_in_each_dialect(start, stories):
    chat = {"model": "a", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1 << 17}
    bodies = {
        COMPLETIONS: ENDLESS,
        "/v1/chat/completions": chat,
        "/v1/messages": chat,
        "/v1/responses": {"model": "a", "input": "Hi"},
    }
    with start("-np", 4, "--kv-memory", "64M", "--ignore-eos") as server:
        streams = [server.send(path, body | {"stream": True}) for path, body in bodies.items()]
        server.wait_for_metrics(requests_running=4)
        queued = server.enqueue("a")
        server.order("/sleep?mode=abort")
        completion, chat, message, response = (events_of(stream)[-1] for stream in streams)
        assert (message["type"], response["type"]) == ("error", "response.failed")
        for ending in (completion, chat, message, response["response"], reply_of(queued, 503)):
            assert ending["error"]["message"] == "the model was put to sleep"
        server.wait_until_idle()
        assert (server.awake(), server.ask("a")) == ("", stories["a"])


def test_abort_ends_a_drain_that_would_not_end(server):
    running = server.occupy("a")
    patient = server.begin_order("/sleep")
    server.order("/sleep?mode=abort")
    assert reply_of(running, 503)["error"]["code"] == "model_unavailable"
    assert reply_of(patient) == SUCCESS


@pytest.mark.parametrize("level", [1, 2])
def test_kept_stream_goes_on_after_the_wake_as_if_nothing_had_happened(server, level):
    def read_tokens(response, count):
        tokens = []
        while len(tokens) < count:
            if (line := response.readline()).startswith(b"data: "):
                tokens += json.loads(line[6:])["choices"][0]["logprobs"]["token_logprobs"]
            assert line
        return tokens[:count]

    body = ENDLESS | {"logprobs": 0}
    with server.send(COMPLETIONS, body | {"stream": True}) as stream, read_response(stream) as head:
        server.wait_for_metrics(requests_running=1)
        server.order("/sleep", level=level, mode="keep")
        metrics = server.wait_for_metrics(requests_waiting=1, kv_pages_used=0)
        assert server.awake() == ""
        server.order("/wake_up")
        count = int(metrics["pagoda_generated_tokens_total"]) + 40
        tokens = read_tokens(head, count)
    alone = server.json(COMPLETIONS, body | {"max_tokens": count, "cache_salt": "alone"})
    assert tokens == alone["choices"][0]["logprobs"]["token_logprobs"]


@pytest.fixture
def kept(server):
    """The socket of a request that a sleep has kept."""
    with server.occupy("a"):
        connection = server.enqueue("a")
        server.order("/sleep?mode=keep&level=2")
    server.wait_for_metrics(requests_waiting=1)
    return connection


def test_new_request_wakes_the_kept_ones(server, kept, stories):
    assert server.ask("a") == text_of(reply_of(kept)) == stories["a"]


def test_sigterm_finishes_kept_requests(server, kept, stories):
    server.process.send_signal(signal.SIGTERM)
    assert text_of(reply_of(kept)) == stories["a"]
    assert server.process.wait(PATIENCE_SECONDS) == 0


def test_sigint_does_not_wait_for_kept_requests(server, kept):
    with kept:
        assert server.stop(signal.SIGINT) == 0
    assert server.log.count("a woke") == 1


def test_unload_ends_kept_requests(server, kept):
    server.order("/models/unload")
    assert reply_of(kept, 503)["error"]["message"] == "the model was unloaded"


# ---- By time ----


def test_scrapes_and_listings_neither_keep_a_model_awake_nor_wake_it(start, stories):
    def scrape():
        assert all(server.request("GET", path).status == 200 for path in LISTINGS)
        return server.awake()

    with start("--sleep-idle-seconds", 1, "-c", 300) as server:
        wait_until(scrape, "")
        assert [scrape() for _ in range(5)] == [""] * 5
        assert server.json("/tokenize", {"content": "ab"})["tokens"] == [256]
        (model,) = server.json("/v1/models")["data"]
        assert model["status"] == {"value": "sleeping", "level": 2}
        assert model["max_model_len"] == model["meta"]["n_ctx"] == 300
        assert server.json("/props")["default_generation_settings"]["n_ctx"] == 300
        assert server.wake_count("a") == 1
        assert server.ask("a") == stories["a"]


def test_idle_timer_spares_the_busy_the_pinned_and_the_kept_alive(build, models_dir, tmp_path):
    lasting = [-1, "-1", "-1m", "10m", "1h30m", "1.5h", 3600, "3600", 1e300]
    sections = {"busy": "", "pinned": "pinned = true", "plain": ""}
    sections |= {f"kept{i}": "ctx-size = 200" for i in range(len(lasting))}
    path = tmp_path / "models.ini"
    path.write_text(
        "".join(
            f"[{name}]\nmodel = {models_dir}/a.gguf\nbatch-size = {32 + i}\n{line}\n"
            for i, (name, line) in enumerate(sections.items())
        )
    )
    with (
        Fleet(build, "--config", path, "--sleep-idle-seconds", 1, "--models-max", 0) as server,
        server.occupy("busy"),
    ):
        server.ask("pinned", keep_alive=0)
        for i, keep_alive in enumerate(lasting):
            server.ask(f"kept{i}", keep_alive=keep_alive)
        server.ask("plain", keep_alive=-1)
        server.ask("plain")  # used last, so its sleep shows that the others' time is up too
        wait_until(lambda: server.statuses()["plain"]["value"], "sleeping")
        assert server.awake() == "".join(name for name in sections if name != "plain")


@pytest.mark.parametrize("keep_alive", [0, "0", "0s", 0.02, "20ms", "0m0.02s"])
def test_short_keep_alive_puts_the_model_to_sleep_after_the_reply(three, stories, keep_alive):
    assert three.ask("b", keep_alive=keep_alive) == stories["b"]
    wait_until(lambda: three.statuses()["b"], {"value": "sleeping", "level": 2})


def test_keep_alive_does_not_outlast_the_sleep_that_it_caused(three):
    three.ask("b", keep_alive=0)
    wait_until(lambda: "b" in three.awake(), False)
    three.order("/models/load", model="b")
    three.ask("a")
    assert "b" in three.awake()


@pytest.mark.parametrize("keep_alive", ["", "-", "soon", "5x", "m", "1h30", "1e3", "nan", True, []])
def test_bad_keep_alive_is_refused(three, keep_alive):
    response = three.request("POST", COMPLETIONS, STORY | {"model": "a", "keep_alive": keep_alive})
    assert code_of(response) == (400, "invalid_value")
    assert json.loads(response.body)["error"]["param"] == "keep_alive"


def test_sleeping_server_uses_no_cpu(start, tmp_path, sanitized):
    if sanitized:
        pytest.skip("a sanitizer has a thread of its own")
    with start("--kv-dir", tmp_path / "pages", "--sleep-idle-seconds", 1) as server:
        server.ask("a", keep_alive=0)
        server.wait_until_awake("")
        server.wait_until_quiet()
