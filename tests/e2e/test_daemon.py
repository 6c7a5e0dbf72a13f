"""Stopping, reloading, and telling a service manager about it."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support.server import PATIENCE_SECONDS, Server, code_of, read_response
from support.tiny_models import write_llama

pytestmark = pytest.mark.tier("check")

COMPLETIONS = "/v1/completions"
SHORT = {"prompt": "Hi", "max_tokens": 1}
LONG = {"prompt": "Hi", "max_tokens": 600, "ignore_eos": True, "seed": 1}
ENDLESS = LONG | {"max_tokens": -1}  # many minutes of work: it runs until its client leaves
UNIT = Path(__file__).parents[2] / "config" / "pagoda.service"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("daemon") / "long.gguf", context_size=1 << 18)


def start_stream(server, body):
    """Returns the response once its head has come. Closing it ends the request."""
    with server.send(COMPLETIONS, body | {"stream": True}) as connection:
        response = read_response(connection)
    assert response.status == 200
    return response


def text_of_whole(stream):
    with stream:
        *events, done, rest = stream.read().decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    chunks = [json.loads(event[6:]) for event in events if event.startswith("data: ")]
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"
    return "".join(chunk["choices"][0]["text"] for chunk in chunks)


def terminate(server, pid=None):
    os.kill(pid or server.process.pid, signal.SIGTERM)
    server.wait_for_log("stopping on SIGTERM")


def exit_status(server):
    return server.process.wait(PATIENCE_SECONDS)


# ---- Stopping ----


def as_process_one(build, folder):
    """A build folder whose `pagoda` starts the real one in a PID namespace of its own."""
    prefix = "unshare --map-root-user --pid --fork --kill-child --mount-proc"
    trial = subprocess.run(f"{prefix} true", shell=True, capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"a PID namespace is not allowed here: {trial.stderr.strip()}")
    (folder / "pagoda").write_text(f'#!/bin/sh\nexec {prefix} "{build}/pagoda" "$@"\n')
    (folder / "pagoda").chmod(0o700)
    return folder


@pytest.mark.parametrize("is_process_one", [False, True], ids=["plain", "process 1"])
def test_sigterm_drains_saves_and_exits_0(build, model, tmp_path, is_process_one):
    flags = ["-m", model, "-t", 1, "-np", 2, "--kv-dir", tmp_path / "kv"]
    body = LONG | {"prompt": "Keep this across the restart. " * 4}
    with Server(as_process_one(build, tmp_path) if is_process_one else build, *flags) as server:
        pid = server.process.pid
        if is_process_one:
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        with start_stream(server, ENDLESS):
            running, queued = start_stream(server, body), start_stream(server, body)
            terminate(server, pid)
            assert code_of(server.request("POST", COMPLETIONS, SHORT)) == (503, "server_stopping")
            server.json("/health", status=503)
            texts = [text_of_whole(running), text_of_whole(queued)]
        assert exit_status(server) == 0
    with Server(build, *flags) as server:
        reply = server.json(COMPLETIONS, body)
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= 112
    assert texts == [reply["choices"][0]["text"]] * 2


def test_requests_are_cut_off_after_drain_seconds(build, model, tmp_path):
    flags = ["-m", model, "-t", 1, "--drain-seconds", 1, "--kv-dir", tmp_path]
    body = {"prompt": "Keep this, although it was cut off. " * 4}
    with Server(build, *flags) as server, start_stream(server, ENDLESS | body) as stream:
        stream.readline()
        assert server.stop() == 0
        assert "cut off" in server.log
    with Server(build, *flags) as server:
        assert server.json(COMPLETIONS, SHORT | body)["timings"]["cache_n"] >= 128


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_second_signal_does_not_wait(build, model, number):
    flags = ["-m", model, "-t", 1, "--drain-seconds", 86400]
    with Server(build, *flags) as server, start_stream(server, ENDLESS):
        terminate(server)
        assert server.stop(number) == 0


@pytest.fixture
def manager(tmp_path_factory):
    """The socket of a service manager, in a folder with a short name."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path_factory.mktemp("n") / "s"))
        listener.setblocking(False)
        yield listener


def notices(manager):
    """All that have come since the last call."""
    try:
        return [manager.recv(256).decode(), *notices(manager)]
    except BlockingIOError:
        return []


@pytest.fixture
def loading(build, model, manager, tmp_path):
    """A server whose load waits for its template, and the pipe that the template comes through."""
    pipe = tmp_path / "template"
    os.mkfifo(pipe)
    flags = ["-m", model, "-t", 1, "--chat-template-file", pipe, "--kv-dir", tmp_path]
    with Server(build, *flags, until="listening", NOTIFY_SOCKET=manager.getsockname()) as server:
        yield server, pipe


def test_manager_hears_ready_after_the_load_and_then_stopping(loading, manager):
    server, pipe = loading
    server.json("/health", status=503)
    assert notices(manager) == []
    pipe.write_text("{{ messages }}")
    server.wait_for_log("ready at")
    assert server.stop() == 0
    assert notices(manager) == ["READY=1", "STOPPING=1"]


def test_sigterm_does_not_wait_for_a_load_that_nobody_needs(loading):
    server, _ = loading
    assert server.stop() == 0


def test_request_that_waits_for_a_load_is_answered_after_sigterm(loading, manager):
    server, pipe = loading
    with server.send(COMPLETIONS, SHORT) as connection:
        server.wait_for_metrics(http_requests_active=1)
        terminate(server)
        pipe.write_text("{{ messages }}")
        assert read_response(connection).status == 200
    assert exit_status(server) == 0
    assert notices(manager) == ["STOPPING=1"]


def test_systemd_accepts_the_unit(build, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    unit = tmp_path / UNIT.name
    text = UNIT.read_text().replace("/usr/local/bin", str(build))
    unit.write_text(text.replace("/bin/kill", "/bin/true"))  # which a bare container lacks
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and UNIT.name not in result.stderr, result.stderr


# ---- Reloading ----


def reload(server):
    """Returns what the reload has logged."""
    start = len(server.log)
    server.process.send_signal(signal.SIGHUP)
    return server.wait_for_log(rf"(?s)^.{{{start}}}(.*?reloaded[^\n]*)\n")[1]


def statuses(server):
    return {entry["id"]: entry["status"]["value"] for entry in server.json("/models")["data"]}


def sections(model, **contexts):
    """A section for each name. Those with the same context share a loaded model."""
    return "".join(f"[{name}]\nmodel = {model}\nc = {size}\n" for name, size in contexts.items())


def test_reload_adds_removes_changes_and_keeps_models_under_their_requests(build, model, tmp_path):
    ini = tmp_path / "pagoda.ini"
    ini.write_text(sections(model, kept=64, changed=200_000, removed=200_001))
    # The head of a queued stream comes with its first ping.
    with Server(build, "--config", ini, "-t", 1, "-np", 1, "--sse-ping-interval", 1) as server:
        server.json(COMPLETIONS, SHORT | {"model": "kept"})
        names = ["changed", "removed"]
        blockers = [start_stream(server, ENDLESS | {"model": name}) for name in names]
        streams = [start_stream(server, LONG | {"model": name}) for name in names]
        ini.write_text(sections(model, changed=1024, added=128, kept=64) + "top-k = 7\n")
        assert "with 3 models" in reload(server)

        assert statuses(server) == {"kept": "loaded", "changed": "unloaded", "added": "unloaded"}
        server.json(COMPLETIONS, SHORT | {"model": "removed"}, status=404)
        wanted = server.json(COMPLETIONS, LONG | {"model": "changed"})["choices"][0]["text"]
        for blocker in blockers:
            blocker.close()
        assert [text_of_whole(stream) for stream in streams] == [wanted] * 2
        for name in names:
            server.wait_for_log(f"{name} is unloaded")

        server.json(COMPLETIONS, SHORT | {"model": "added"})
        defaults = {
            name: server.json(f"/props?model={name}")["default_generation_settings"]
            for name in statuses(server)
        }
        assert [each["n_ctx"] for each in defaults.values()] == [1024, 128, 64]
        assert defaults["kept"]["params"]["top_k"] == 7
        assert server.log.count("kept woke") == 1


def test_reload_lists_the_folder_again_and_loads_what_is_pinned(build, model, tmp_path):
    ini = tmp_path / "pagoda.ini"
    ini.write_text("models-dir = .\npinned = yes\n")
    with Server(build, "--config", ini, "-t", 1) as server:
        assert "holds no model yet" in server.log
        server.json(COMPLETIONS, SHORT | {"model": "new"}, status=404)
        (tmp_path / "new.gguf").symlink_to(model)
        reload(server)
        server.wait_for_log("new woke")
        assert statuses(server) == {"new": "loaded"}


def status_with(server, key, path="/models"):
    method = "GET" if path == "/models" else "POST"
    return server.request(method, path, headers={"Authorization": f"Bearer {key}"}).status


def test_reload_replaces_the_keys(build, model, tmp_path):
    keys, admin_keys = tmp_path / "keys", tmp_path / "admin"
    keys.write_text("old\nkept\n")
    admin_keys.write_text("old-admin\n")
    flags = ["--api-key-file", keys, "--admin-key-file", admin_keys]
    with Server(build, "-m", model, "-t", 1, *flags) as server:
        keys.write_bytes(b"\xef\xbb\xbfnew\r\n\r\nkept # a comment")
        admin_keys.write_text("admin\n")
        reload(server)
        assert [status_with(server, key) for key in ("old", "kept", "new")] == [401, 200, 200]
        found = [status_with(server, key, "/wake_up") for key in ("old-admin", "new", "admin")]
        assert found == [401, 403, 200]


def test_broken_file_changes_nothing(build, model, tmp_path):
    ini, keys = tmp_path / "pagoda.ini", tmp_path / "keys"
    ini.write_text("api-key = old\n" + sections(model, a=64, b=64))
    keys.write_text("# nobody\n")
    others = sections(model, c=64, d=64)
    mistakes = {
        "line 2: unknown key 'prot'; the nearest is 'port'": "api-key = new\nprot = 1\n" + others,
        "keys holds no API key": "api-key-file = keys\n" + others,
        "it takes a restart to remove the last key": others,
        "names no model": "",
    }
    with Server(build, "--config", ini, "-t", 1) as server:
        for cause, text in mistakes.items():
            ini.write_text(text)
            log = reload(server)
            assert "nothing is reloaded" in log and cause in log
            assert status_with(server, "new") == 401
            assert status_with(server, "old") == 200
        listed = server.client.with_options(api_key="old").models.list()
        assert [entry.id for entry in listed] == ["a", "b"]


def test_reload_names_the_changes_that_need_a_restart(build, model, tmp_path):
    ini = tmp_path / "pagoda.ini"
    ini.write_text(f"model = {model}\ntimeout = 50\nkv-dir-size = 1G\n")
    with Server(build, "--config", ini, "-t", 1) as server:
        changes = "timeout = 60\nkv-dir = kv\nkv-dir-size = 1024M\nmodels-max = 1\nthreads = 2\n"
        ini.write_text(f"model = {model}\n{changes}")
        warnings = [line for line in reload(server).splitlines() if "warning" in line]
    assert warnings == [
        f"pagoda: warning: it takes a restart to change {key}" for key in ("kv-dir", "timeout")
    ]


def test_mistyped_path_among_several_is_warned_of_at_the_start(build, model):
    with Server(build, "-m", model, "-m", "/nowhere/typo.gguf", "-t", 1) as server:
        [warning] = [line for line in server.log.splitlines() if "warning" in line]
        assert "cannot open /nowhere/typo.gguf: No such file" in warning
        server.json(COMPLETIONS, SHORT | {"model": model.name})
