"""Loads, wakes and replies in which one allocation fails."""

import ctypes
import http.client
import json
import mmap
import operator
import re
import socket
import subprocess

import pytest
from support.server import Server, environment, read_response, wait_until
from support.tiny_models import write_llama_folder

SHORTAGE = r"(out of memory|Cannot allocate memory|threads?: Resource temporarily unavailable)"
# A daemon's allocations are sampled, but for this many at both ends of a load.
END_COUNT = 40


class Scarcity(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("countdown", "block_count", "mapped_bytes")]


def share_scarcity(path):
    """For a server whose SCARCITY_FILE is `path`."""
    path.write_bytes(bytes(Scarcity()))
    with path.open("r+b") as file:
        return Scarcity.from_buffer(mmap.mmap(file.fileno(), 0))


@pytest.fixture
def preload(build, sanitized):
    if sanitized:
        pytest.skip("a sanitizer's allocator cannot be replaced")
    library = build / "tests" / "preload" / "scarcity.so"
    return {"LD_PRELOAD": str(library), "MALLOC_PERTURB_": "165"}  # which spoils freed memory


@pytest.fixture(params=["gguf", "folder"])
def model(request, tiny, tmp_path):
    return tiny if request.param == "gguf" else write_llama_folder(tmp_path / "folder")


@pytest.fixture
def device(model):
    """The folder's model is cut into two stages."""
    return "cpu,cpu" if model.is_dir() else "auto"


def test_each_allocation_of_a_models_life_may_fail(build, preload, model, device, tmp_path):
    starve(build, preload, model, device, tmp_path)


def test_so_may_those_that_describe_a_tower(build, preload, seeing, tmp_path):
    starve(build, preload, seeing(), "cpu", tmp_path)


def starve(build, preload, model, device, tmp_path):
    command = [build / "tests" / "tools" / "starve", model, tmp_path / "kv", device]
    result = subprocess.run(command, env=environment(**preload), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    failures = set(result.stdout.splitlines())
    assert {line for line in failures if not re.search(SHORTAGE + "$", line)} == set()
    assert {line.split(":")[0] for line in failures} == {"store", "load", "wake", "answer"}


def test_a_reply_is_whole_or_none_when_an_allocation_fails(build, preload, tiny, tmp_path):
    numbers = tmp_path / "numbers"
    scarcity = share_scarcity(numbers)
    with Server(build, "-m", tiny, **preload, SCARCITY_FILE=str(numbers)) as server:
        expected, outcomes = server.json("/v1/models"), []
        while scarcity.countdown <= 0 or not outcomes[-1]:  # until a request outlasts the countdown
            scarcity.countdown = len(outcomes) + 1
            try:
                response = server.request("GET", "/v1/models")
            except (ConnectionError, http.client.HTTPException):
                response = None
            outcomes.append(response is not None and response.status == 200)
            assert not outcomes[-1] or json.loads(response.body) == expected, len(outcomes)
        scarcity.countdown = 0
        assert outcomes.count(False) > 20


def answer_of(server, name):
    body = {"model": name, "messages": [{"role": "user", "content": "a drab cab"}]}
    body |= {"max_tokens": 2, "temperature": 0, "logprobs": True}
    return server.json("/v1/chat/completions", body)["choices"]


@pytest.mark.parametrize("rest", ["/models/unload", "/sleep?level=2"], ids=["load", "wake"])
@pytest.mark.parametrize("stride", [101, pytest.param(1, marks=pytest.mark.tier("full"))])
def test_daemon_serves_on_when_an_allocation_fails(
    build, preload, model, device, tmp_path, rest, stride
):
    settings, numbers = tmp_path / "models.ini", tmp_path / "numbers"
    settings.write_text(
        f"[starved]\nmodel = {model}\ndevice = {device}\n"
        f"[other]\nmodel = {model}\nquantize = q8_0\npinned = true\n"
    )
    scarcity = share_scarcity(numbers)
    options = "--config", settings, "--models-max", 2, "-t", 1, "-c", 64, "-np", 1
    with Server(build, *options, **preload, SCARCITY_FILE=str(numbers)) as server:
        expected = {name: answer_of(server, name) for name in ("other", "starved")}

        def load_is_refused(number):
            """Also returns how many allocations there were."""
            server.json(rest, {"model": "starved"})
            scarcity.countdown = number
            try:
                response = server.request("POST", "/models/load", {"model": "starved"})
                refused = response.status != 200
                assert not refused or re.search(SHORTAGE, response.body.decode()), response.body
            except (ConnectionError, http.client.HTTPException):
                refused = False  # it was the connection that lacked memory
            count, scarcity.countdown = number - scarcity.countdown, 0
            assert {name: answer_of(server, name) for name in expected} == expected, number
            return refused, count

        def holdings():
            return scarcity.block_count, scarcity.mapped_bytes

        def unload():
            """Ends when the server has closed the connection, which holds memory too."""
            with server.send("/models/unload", {"model": "starved"}) as connection:
                with read_response(connection) as response:
                    assert response.status == 200, response.read()
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(4096):
                    pass

        _, count = load_is_refused(0)
        unload()
        before = holdings()
        answer_of(server, "starved")
        chosen = [
            number
            for number in range(1, count + 1)
            if number % stride == 0 or not END_COUNT < number <= count - END_COUNT
        ]
        assert sum(load_is_refused(number)[0] for number in chosen) > len(chosen) / 4
        unload()
        wait_until(lambda: all(map(operator.le, holdings(), before)))
