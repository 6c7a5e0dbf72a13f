"""The command line, a load that fails or is interrupted, and signals."""

import os
import re
import signal
import socket

import pytest
from support.server import Server, failure_of, reply_of, run_pagoda
from support.tiny_models import write_llama

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]


def test_help_version_and_devices(build):
    assert "serve" in run_pagoda(build).stdout
    assert "-c, --ctx-size N" in run_pagoda(build, "serve", "--help").stdout
    assert re.fullmatch(r"pagoda \d+\.\d+\.\d+\n", run_pagoda(build, "--version").stdout)
    assert re.search(r"^reference +available", run_pagoda(build, "devices").stdout, re.MULTILINE)


def test_mistyped_flag_names_the_nearest(build):
    assert "--parallel" in failure_of(build, "--paralel", 2, status=2)


def test_log_shows_the_plan_and_then_that_the_server_is_ready(build, tiny):
    with Server(build, "-m", tiny, "-t", 2, "-c", 64, "--device", "reference") as server:
        lines = [
            "the plan for tiny.gguf, in MiB:",
            r"weights +0\.4  llama in F32, on reference",
            r"batch +[\d.]+  up to 64 requests at once",
            r"KV pool +[\d.]+  256 pages at 16 bits a value, and a context of 64 tokens",
            r"at most +[\d.]+  of [\d.]+ for 1 awake",
            r"tiny.gguf calls tools as <tool_call>.* \(generic\), and has no thinking markers",
            r"tiny.gguf woke in [\d.]+ s",
            r"ready at \S+ in [\d.]+ s, with 1 model and 2 threads",
        ]
        assert re.search("\n.*".join(lines), server.log), server.log


def test_port_in_use_fails_before_the_model_is_read(build):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        sentence = failure_of(build, "-m", "missing.gguf", "--port", port)
    assert str(port) in sentence and "already in use" in sentence


def test_truncated_file_is_named_with_both_sizes(build, tiny, tmp_path):
    whole, path = tiny.read_bytes(), tmp_path / "cut.gguf"
    path.write_bytes(whole[:-1000])
    sentence = failure_of(build, "-m", path)
    assert "cut.gguf" in sentence
    assert str(len(whole)) in sentence and str(len(whole) - 1000) in sentence


def test_foreign_or_missing_file_is_named(build, tmp_path):
    path = tmp_path / "page.gguf"
    assert re.search(r"page.gguf.*No such file", failure_of(build, "-m", path))
    path.write_text("<!doctype html><title>Not found</title>")
    assert re.search(r"page.gguf.*GGUF", failure_of(build, "-m", path))


def test_unknown_architecture_is_named(build, tmp_path):
    path = write_llama(tmp_path / "other.gguf", architecture="zebra")
    assert re.search(r"architecture.*zebra", failure_of(build, "-m", path))


def test_unknown_weight_format_is_named(build, tmp_path):
    path = write_llama(tmp_path / "other.gguf", matrix_type="F64")
    assert "F64" in failure_of(build, "-m", path)


@pytest.mark.parametrize("flag", ["--device", "--quantize", "--chat-template-file"])
def test_unusable_setting_is_named(build, tiny, flag):
    assert "nonsense" in failure_of(build, "-m", tiny, flag, "nonsense")


def test_llama_server_command_line_starts_with_a_notice(build, tiny):
    flags = "--jinja -fa on -ngl 99 -c 128 -np 2 -ub 512 --no-mmap --metrics --temperature 0.6"
    with Server(build, "-m", tiny, *flags.split(), "--top_k", 20) as server:
        server.wait_for_log("no effect here: --jinja -fa -ub --no-mmap --metrics\n")
        settings = server.json("/props")["default_generation_settings"]
    assert settings["n_ctx"] == 128
    assert (settings["params"]["temperature"], settings["params"]["top_k"]) == (0.6, 20)


@pytest.fixture
def loading(build, tiny, tmp_path):
    """A server whose load waits for its template, and the pipe that the template comes through."""
    pipe = tmp_path / "template"
    os.mkfifo(pipe)
    with Server(build, "-m", tiny, "--chat-template-file", pipe, until="listening") as server:
        yield server, pipe


def test_health_answers_503_during_the_load_and_requests_wait_for_it(loading):
    server, pipe = loading
    assert server.json("/health", status=503)["error"]["code"] == "model_loading"
    assert server.json("/models")["data"][0]["status"] == {"value": "loading"}
    waiting = [server.send("/v1/completions", {"prompt": "Hi", "max_tokens": 1}) for _ in range(3)]
    server.wait_for_metrics(http_requests_active=3)
    pipe.write_text("{{ messages[0].content }}")
    assert [reply_of(connection)["usage"]["completion_tokens"] for connection in waiting] == [1] * 3
    server.wait_for_log("ready at")
    assert server.metrics()['pagoda_model_wakes_total{model="tiny.gguf"}'] == 1
    assert server.json("/health") == {"status": "ok"}
    assert server.stop(signal.SIGINT) == 0


def test_signal_ends_a_load(loading):
    server, _ = loading
    assert server.stop(signal.SIGINT) == 0


def test_signal_ends_a_download(build, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(60)
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "no_proxy": "*"}
        variables |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_TOKEN": ""}
        with Server(build, "-hf", "a/b", until="listening", **variables) as server, hub.accept()[0]:
            server.json("/health", status=503)
            assert server.stop() == 0
