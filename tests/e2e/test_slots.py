"""Many models in one server: their names, the room that they share, and loads that fail."""

import json
import operator
import os
import random
import re
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fleet import COMPLETIONS, NAMES, STORY, Fleet, events_of, text_of, whole_text
from support.server import read_response, reply_of, reset_on_close, wait_until

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory, pytest.mark.threads]

SMALL = ["-c", 128, "--kv-memory", "1M"]


@pytest.fixture
def start(build, models_dir, tmp_path):
    """Starts a server for `models_dir`, with `settings` as its INI file."""

    def start(*flags, settings="", **options):
        path = tmp_path / "settings.ini"
        path.write_text(settings)
        return Fleet(build, "--models-dir", models_dir, "--config", path, *flags, **options)

    return start


def refusal(server, model, status):
    return server.json(COMPLETIONS, STORY | {"model": model}, status)["error"]


# ---- Names ----


def test_folder_is_listed_at_once_and_each_model_loads_when_asked(start, stories):
    with start() as server:
        assert server.statuses() == {name: {"value": "unloaded"} for name in NAMES}
        router = {"role": "router", "max_instances": 4, "is_sleeping": True}
        assert server.json("/props").items() >= router.items()
        assert (server.ask("B"), server.awake()) == (stories["b"], "b")
        assert {name: server.ask(name) for name in NAMES} == stories
        assert server.json("/props?model=c")["model_path"].endswith("/c.gguf")
        assert server.json(COMPLETIONS, STORY | {"model": "C"})["model"] == "c"


def test_model_flag_repeats(build, models_dir, stories):
    flags = ["-m", models_dir / "a.gguf", "-m", models_dir / "b.gguf"]
    with Fleet(build, *flags) as server:
        answers = {name: server.ask(name) for name in server.statuses()}
    assert answers == {"a.gguf": stories["a"], "b.gguf": stories["b"]}


def test_unknown_name_gets_a_404_that_lists_the_known(start):
    with start() as server:
        errors = [refusal(server, "gpt-4", 404)]
        for path in ("/v1/models/gpt-4", "/props?model=gpt-4", "/is_sleeping?model=gpt-4"):
            errors.append(server.json(path, status=404)["error"])
        for error in errors:
            assert (error["code"], error["param"]) == ("model_not_found", "model")
            assert error["message"] == "there is no model 'gpt-4'; the models are a, b, c"
        assert "a, b, c" in refusal(server, None, 400)["message"]
        assert server.awake() == ""


def test_single_model_takes_any_name(build, models_dir, stories):
    with Fleet(build, "-m", models_dir / "a.gguf") as server:
        assert [server.ask(name) for name in ("gpt-4", "", None)] == [stories["a"]] * 3


def test_names_share_a_loaded_model_and_keep_their_own_defaults(start, models_dir, stories):
    settings = f"[cold]\nmodel = {models_dir}/a.gguf\ntemp = 0\n"
    with start("--models-max", 1, settings=settings) as server:
        assert server.ask("cold") == server.ask("a", temperature=0) != stories["a"]
        assert server.ask("a") == stories["a"]
        assert (server.awake(), server.wake_count("a")) == ("acold", 1)
        generation = server.json("/props?model=cold")["default_generation_settings"]
        assert generation["params"]["temperature"] == 0
        server.order("/sleep", model="cold")
        assert server.awake() == ""


def test_model_that_a_reload_drops_finishes_its_requests(start, models_dir, tmp_path, stories):
    with start(settings=f"[old]\nmodel = {models_dir}/a.gguf\nbatch-size = 32\n") as server:
        with server.occupy("old"):
            queued = server.enqueue("old")
            (tmp_path / "settings.ini").write_text("")
            server.process.send_signal(signal.SIGHUP)
            server.wait_for_log("reloaded, with 3 models")
            refusal(server, "old", 404)
        assert text_of(reply_of(queued)) == stories["a"]
        server.wait_for_metrics(kv_pages=0)


# ---- Room ----


@pytest.fixture(scope="module")
def model_kib(build, models_dir):
    """What a model takes while it is awake with the SMALL settings."""
    with Fleet(build, "-m", models_dir / "a.gguf", *SMALL) as server:
        return int(float(server.wait_for_log(r"at most +([\d.]+)")[1]) * 1024)


@pytest.fixture(params=["count", "memory"])
def room_for_two(request, model_kib):
    limits = {"count": ["--models-max", 2], "memory": ["--models-memory", f"{model_kib * 5 // 2}K"]}
    return SMALL + limits[request.param]


def test_least_recently_used_model_makes_room(start, room_for_two, stories):
    with start(*room_for_two) as server:
        for name, awake in zip("abacba", ["a", "ab", "ab", "ac", "bc", "ab"], strict=True):
            assert (server.ask(name), server.awake()) == (stories[name], awake)


def test_pinned_model_loads_at_the_start_and_stays(start, room_for_two):
    with start(*room_for_two, settings="[a]\npinned = true\n") as server:
        assert server.awake() == "a"
        for name in "bcb":
            server.ask(name)
            assert server.awake() == "a" + name


def test_pinned_models_that_leave_no_room_are_named_as_the_cause(start, room_for_two, stories):
    with start(*room_for_two, settings="[a]\npinned = true\n[b]\npinned = true\n") as server:
        assert "pinned models leave no room" in refusal(server, "c", 503)["message"]
        server.json("/models/load", {"model": "c"}, 503)
        server.order("/sleep", model="a", level=2)
        assert (server.ask("c"), server.awake()) == (stories["c"], "bc")


def test_weights_kept_at_level_1_go_only_when_memory_is_short(start, model_kib):
    for limit, level in [(["--models-max", 1], 1), (["--models-memory", f"{model_kib + 200}K"], 2)]:
        with start(*SMALL, *limit) as server:
            server.ask("a")
            server.order("/sleep?level=1")
            server.ask("b")
            assert server.statuses()["a"] == {"value": "sleeping", "level": level}


def test_model_that_cannot_fit_is_refused_with_the_numbers(start):
    with start(*SMALL, "--models-memory", "1M") as server:
        message = refusal(server, "a", 500)["message"]
    assert re.search(r"does not fit: it needs [\d.]+ MiB .* there are 1\.0 MiB", message)


def test_idle_model_goes_before_a_busy_one_that_was_used_earlier(start, stories):
    with start("--models-max", 2, "-t", 2) as server, server.occupy("a"):
        server.ask("b")
        assert (server.ask("c"), server.awake()) == (stories["c"], "ac")


def test_switch_lets_a_stream_finish_and_those_who_wait_share_one_wake(start, stories):
    with start("--models-max", 1) as server:
        with server.occupy("a"):
            stream = server.enqueue("a", stream=True)
            waiting = [server.enqueue("b") for _ in range(5)]
            assert server.awake() == "a"
        assert whole_text(events_of(stream)) == stories["a"]
        assert [text_of(reply_of(connection)) for connection in waiting] == [stories["b"]] * 5
        assert (server.awake(), server.wake_count("b")) == ("b", 1)


def test_models_get_room_in_the_order_in_which_they_were_wanted(start, stories):
    with start("--models-max", 1) as server:
        with server.occupy("a"):
            waiting = {name: server.enqueue(name) for name in "cb"}
        assert all(text_of(reply_of(waiting[name])) == stories[name] for name in waiting)
        assert re.findall(r"(\w) woke", server.log) == ["a", "c", "b"]


def test_model_whose_clients_left_while_it_waited_for_room_stays_asleep(start, stories):
    with start("--models-max", 1) as server:
        with server.occupy("a"):
            server.enqueue("b").close()
            server.wait_for_metrics(requests_waiting=0)
        assert (server.ask("a"), server.wake_count("b")) == (stories["a"], 0)


def test_stream_that_waits_for_room_gets_comments(start):
    with start("--models-max", 1, "--sse-ping-interval", 1) as server:
        with server.occupy("a"):
            stream = server.enqueue("b", stream=True)
            response = read_response(stream)
            assert response.readline() == b": keep-alive\n"
        with stream, response:
            assert response.read().endswith(b"data: [DONE]\n\n")


def test_no_model_starves_under_steady_load_on_all(start, stories):
    """Every client keeps asking until each has had its share."""
    counts, done = [0] * 9, threading.Event()

    def keep_asking(client):
        name = NAMES[client % 3]
        while not done.is_set():
            assert server.ask(name) == stories[name]
            counts[client] += 1

    with start(*SMALL, "--models-max", 1) as server, ThreadPoolExecutor(len(counts)) as pool:
        clients = pool.map(keep_asking, range(len(counts)))
        try:
            wait_until(lambda: min(counts) >= 10)
        finally:
            done.set()
        list(clients)


# ---- Files that fail or change ----


def test_failed_load_is_reported_can_be_retried_and_disturbs_no_other(
    build, models_dir, tmp_path, stories
):
    shutil.copy(models_dir / "a.gguf", tmp_path)
    (tmp_path / "b.gguf").write_bytes((models_dir / "b.gguf").read_bytes()[:-1000])
    with Fleet(build, "--models-dir", tmp_path, "--models-max", 1) as server:
        with server.occupy("a"):
            message = refusal(server, "b", 500)["message"]
            assert re.match("cannot load b: .*b.gguf", message)
            assert server.json("/models/load", {"model": "b"}, 500)["error"]["message"] == message
            assert server.statuses()["b"] == {"value": "unloaded", "failed": True, "error": message}
            assert server.json("/health") == {"status": "ok"}
        assert (server.ask("a"), server.wake_count("a")) == (stories["a"], 1)
        shutil.copy(models_dir / "b.gguf", tmp_path)
        assert server.ask("b") == stories["b"]
        assert server.statuses()["b"] == {"value": "loaded"}


def test_load_that_hangs_holds_up_no_other_model(start, tmp_path, stories):
    pipe = tmp_path / "template"
    os.mkfifo(pipe)
    with start("--models-max", 1, settings=f"[b]\nchat-template-file = {pipe}\n") as server:
        leaving, staying = (server.send(COMPLETIONS, STORY | {"model": "b"}) for _ in range(2))
        wait_until(lambda: server.statuses()["b"], {"value": "loading"})
        leaving.close()
        assert server.ask("a") == stories["a"]
        pipe.write_text("{{ messages[0].content }}")
        assert text_of(reply_of(staying)) == stories["b"]


def test_file_that_changes_during_a_sleep_is_read_anew(build, models_dir, tmp_path, stories):
    path = shutil.copy(models_dir / "a.gguf", tmp_path / "model.gguf")
    with Fleet(build, "-m", path) as server:
        server.ask("any")
        server.order("/sleep?level=2")
        shutil.copy(models_dir / "b.gguf", tmp_path / "new").replace(path)
        assert server.ask("any") == stories["b"]
        server.order("/sleep?level=2")
        path.unlink()
        assert "No such file" in refusal(server, "any", 500)["message"]
        shutil.copy(models_dir / "c.gguf", path)
        assert server.ask("any") == stories["c"]


# ---- All of it at random ----


class RandomRun:
    """Only c is ever aborted, and only c is both kept and unloaded, which aborts too. So every
    request to the others has to get its answer."""

    MODES = {"a": ["wait", "keep"], "b": ["wait"], "c": ["wait", "keep", "abort"]}
    BODIES = [
        STORY | {"prompt": STORY["prompt"][: 3 + 9 * i], "max_tokens": 50 - 6 * i, "seed": i}
        for i in range(8)
    ]

    def __init__(self, server, answers):
        self.server, self.answers = server, answers

    def request(self, name, draw):
        index = draw.randrange(len(self.BODIES))
        body = self.BODIES[index] | {"model": name, "stream": draw.random() < 0.5}
        body["keep_alive"] = draw.choice([None, None, 0, "1ms"])
        with self.server.send(COMPLETIONS, body) as connection:
            status_line = connection.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)
            if body["stream"] and status_line.endswith(b"200"):
                reply = (events := events_of(connection))[-1]
            else:
                reply = json.load(read_response(connection))
        if "error" in reply:
            assert (name, reply["error"]["code"]) == ("c", "model_unavailable")
        else:
            text = whole_text(events) if body["stream"] else text_of(reply)
            assert text == self.answers[name][index]

    def disconnect(self, name, draw):
        body = draw.choice(self.BODIES) | {"model": name, "stream": True, "n": draw.randint(1, 6)}
        body["grammar"] = draw.choice([None, "root ::= [a-z ]+"])
        with self.server.send(COMPLETIONS, body) as connection:
            if draw.random() < 0.5:
                reset_on_close(connection)
            if draw.random() < 0.5:
                connection.recv(1)

    def sleep(self, name, draw):
        mode = draw.choice(self.MODES[name])
        self.server.order("/sleep", model=name, level=draw.choice([1, 2]), mode=mode)
        if mode == "keep":  # or all clients could end up waiting for a wake
            self.wake(name, draw)

    def sleep_all(self, _, draw):
        self.server.order("/sleep", level=draw.choice([1, 2]))
        if draw.random() < 0.5:
            self.server.order("/wake_up")

    def wake(self, name, draw):
        self.server.order(draw.choice(["/wake_up", "/models/load"]), model=name)

    def unload(self, _, draw):
        self.server.order("/models/unload", model=draw.choice("bc"))

    def act(self, seed):
        draw = random.Random(seed)
        weights = {self.request: 60, self.disconnect: 15, self.sleep: 12, self.sleep_all: 2}
        weights |= {self.wake: 7, self.unload: 4}
        (action,) = draw.choices(list(weights), list(weights.values()))
        action(draw.choice(NAMES), draw)


def holdings(server):
    """The counts of its descriptors and threads, with every model unloaded."""
    server.wait_until_idle()
    for name in NAMES:
        server.order("/models/unload", model=name)
    server.wait_for_metrics(http_connections=1, kv_pages=0)
    process = f"/proc/{server.process.pid}"
    return len(os.listdir(f"{process}/fd")), len(os.listdir(f"{process}/task"))


def test_random_requests_sleeps_wakes_and_disconnects_lose_and_leak_nothing(start, tmp_path):
    with start(*SMALL, "--no-prefix-cache") as server:
        answers = {name: [server.ask(name, **body) for body in RandomRun.BODIES] for name in NAMES}
    flags = ["--models-max", 2, "-c", 96, "--kv-memory", "48K", "--kv-host-memory", "64K"]
    with start(*flags, "--kv-dir", tmp_path / "pages", parallel=4) as server:
        server.ask("a")
        before = holdings(server)
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(RandomRun(server, answers).act, range(1000)))
        wait_until(lambda: all(map(operator.le, holdings(server), before)))
        metrics = server.metrics()
        assert metrics["pagoda_kv_host_hits_total"] and metrics["pagoda_kv_disk_hits_total"]
        assert all(server.wake_count(name) > 10 for name in NAMES)
