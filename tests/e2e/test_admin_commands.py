"""Sleeps and unloads that meet requests which wait for room or for a load."""

import os
import shutil
import signal

import pytest
from support.fleet import COMPLETIONS, STORY, Fleet, text_of
from support.server import reply_of, wait_until

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory, pytest.mark.threads]

DONE = {"success": True}


@pytest.fixture
def one_awake(build, models_dir):
    with Fleet(build, "--models-dir", models_dir, "--models-max", 1) as server:
        yield server


def test_sleep_lets_a_request_that_waits_for_room_finish_first(one_awake, stories):
    server = one_awake
    with server.occupy("a"):
        queued = server.enqueue("b")
        order = server.begin_order("/sleep")
    assert reply_of(order) == DONE
    assert server.json("/is_sleeping") == {"is_sleeping": True}
    assert server.wake_count("b") == 1
    assert text_of(reply_of(queued)) == stories["b"]


def test_keep_holds_requests_that_wait_for_room_until_the_wake(one_awake, stories):
    server = one_awake
    with server.occupy("a"):
        queued = {name: server.enqueue(name) for name in "ab"}
        server.order("/sleep", mode="keep")
    server.wait_for_metrics(requests_waiting=2)
    assert (server.awake(), server.wake_count("b")) == ("", 0)
    server.order("/wake_up")
    assert {name: text_of(reply_of(queued[name])) for name in "ab"} == {
        name: stories[name] for name in "ab"
    }


def test_abort_ends_a_request_whose_model_is_still_opening(build, models_dir, tmp_path):
    os.mkfifo(pipe := tmp_path / "template")  # which holds the opening up
    with Fleet(build, "--models-dir", models_dir, "--chat-template-file", pipe) as server:
        request = server.send(COMPLETIONS, STORY | {"model": "b"})
        wait_until(lambda: server.statuses()["b"]["value"], "loading")
        server.order("/sleep", mode="abort")
        assert reply_of(request, 503)["error"]["code"] == "model_unavailable"
        pipe.write_text("Hi")
        wait_until(lambda: server.statuses()["b"]["value"], "sleeping")


def test_request_that_comes_during_an_unload_gets_the_new_file(
    build, models_dir, tmp_path, stories
):
    path = shutil.copy(models_dir / "a.gguf", tmp_path / "model.gguf")
    with Fleet(build, "-m", path) as server:
        with server.occupy("model"):
            os.rename(shutil.copy(models_dir / "b.gguf", tmp_path / "new"), path)
            order = server.begin_order("/models/unload")
            late = server.begin_order(COMPLETIONS, **STORY)
        assert reply_of(order) == DONE
        assert text_of(reply_of(late)) == stories["b"]


def test_neither_a_reload_nor_a_wake_of_all_undoes_an_unload(build, models_dir, tmp_path):
    (path := tmp_path / "settings.ini").write_text("[a]\npinned = true\n")
    with Fleet(build, "--models-dir", models_dir, "--config", path) as server:
        server.order("/models/unload", model="a")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("reloaded")
        for route in ("/models/load", "/sleep", "/models/unload"):
            server.order(route, model="b")
        assert server.statuses()["a"] == {"value": "unloaded"}
        server.order("/wake_up")
        assert server.statuses()["b"] == {"value": "unloaded"}


def test_idle_timer_frees_weights_that_sleep_at_level_1(build, models_dir):
    with Fleet(build, "-m", models_dir / "a.gguf", "--sleep-idle-seconds", 1) as server:
        with server.occupy("a"):
            server.order("/sleep", mode="keep")
            assert server.statuses()["a.gguf"]["level"] == 1
        wait_until(lambda: server.statuses()["a.gguf"].get("level"), 2)
