"""Runs `pagoda serve` on a free loopback port, and talks to it."""

import atexit
import contextlib
import functools
import http.client
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest

PATIENCE_SECONDS = 120  # only a hang takes this long
SETTINGS_PREFIXES = "PAGODA_", "OLLAMA_", "LLAMA_", "VLLM_"  # of the variables that pagoda reads
# Keeps a server from the Hugging Face cache that the user's variables name.
NO_HUB_CACHE = dict.fromkeys(["HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"], "")
ROUTINE = re.compile(
    "listening at|no GPU is used: |checking the kernels"
)  # lines that may come before any failure


@functools.cache
def closed_url():
    """Of a loopback port that this process holds, and on which nobody listens."""
    reserved = socket.socket()
    atexit.register(reserved.close)
    reserved.bind(("127.0.0.1", 0))
    return f"http://127.0.0.1:{reserved.getsockname()[1]}"


@functools.cache
def scratch_home():
    folder = tempfile.TemporaryDirectory(prefix="pagoda-home-")
    atexit.register(folder.cleanup)
    return folder.name


def environment(proves=False, **variables):
    """This process's environment without its pagoda settings and GPUs, and with `variables`.

    Unless those say otherwise, Ollama's registry is out of reach, and the caches and Ollama's
    store are not the user's. Only if `proves` does a GPU get its self-check, which takes long and
    may drop what is tested."""
    if not proves:
        variables["PAGODA_GPU_WITHOUT"] = f"self-check,{variables.get('PAGODA_GPU_WITHOUT', '')}"
    kept = {k: v for k, v in os.environ.items() if not k.startswith(SETTINGS_PREFIXES)}
    home = variables.get("HOME") or scratch_home()
    own = {
        "CUDA_VISIBLE_DEVICES": "",
        "VK_ICD_FILENAMES": "/nonexistent",
        "XDG_CACHE_HOME": f"{home}/.cache",
        "OLLAMA_MODELS": f"{home}/.ollama/models",
        "PAGODA_OLLAMA_REGISTRY": closed_url(),
    }
    return kept | own | variables


def run_pagoda(build, *arguments, **variables):
    """Runs a command that ends by itself."""
    return subprocess.run(
        [build / "pagoda", *map(str, arguments)],
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def available_devices(build):
    """Their names, best first."""
    rows = map(str.split, run_pagoda(build, "devices").stdout.splitlines())
    return [row[0] for row in rows if row[1] == "available"]


def is_sanitized(build):
    return any(mark in (build / "pagoda").read_bytes() for mark in (b"__asan_init", b"__tsan_init"))


def wait_until(look, wanted=True):
    """Calls `look` until it returns `wanted`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := look()) != wanted:
        assert time.monotonic() < deadline, found
        time.sleep(0.01)


def without_times(log):
    return re.sub(r"(?m)^[\d-]{10}T[\d:.]{12}Z ", "", log)


def failure_of(build, *arguments, status=1, **variables):
    """The one sentence that `pagoda serve` fails with."""
    result = run_pagoda(build, "serve", "--port", 0, *arguments, **variables)
    lines = [line for line in result.stderr.splitlines() if not ROUTINE.search(line)]
    assert (result.returncode, len(lines)) == (status, 1), result.stderr
    assert without_times(lines[0]).startswith("pagoda: error: ")
    return without_times(lines[0])


def make_certificate(folder):
    """Returns the files of a certificate for 127.0.0.1, and of its key."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return certificate, key


class Client:
    """Talks to what listens at `self.address`."""

    def request(self, method, path, body=None, headers=None):
        """Returns the response, with its bytes as `.body`. A dict is sent as JSON."""
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE_SECONDS)
        try:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def json(self, path, body=None, status=200, headers=None):
        """GETs, or POSTs `body`, and returns the parsed reply."""
        response = self.request("GET" if body is None else "POST", path, body, headers)
        assert response.status == status, response.body
        assert response.headers["Content-Type"] == "application/json"
        return json.loads(response.body.decode())

    def chunks(self, path, body):
        """Streams `body`, checks the framing, and returns the parsed chunks."""
        response = self.request("POST", path, body | {"stream": True})
        assert response.status == 200, response.body
        assert response.headers["Content-Type"] == "text/event-stream"
        *events, done, rest = response.body.decode().split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        assert all(event.startswith("data: ") for event in events)
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def connect(self):
        return socket.create_connection(self.address, PATIENCE_SECONDS)

    def send(self, path, body, connection=None, headers=None):
        """POSTs `body`, and returns the socket without reading from it."""
        connection = connection or self.connect()
        data = json.dumps(body).encode()
        fields = {"Host": "localhost", "Content-Length": len(data)} | (headers or {})
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        head = f"POST {path} HTTP/1.1\r\n{lines}\r\n"
        connection.sendall(head.encode() + data)
        return connection

    def send_get(self, path):
        """GETs `path`, and returns the socket without reading from it."""
        connection = self.connect()
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return connection


class Process(Client):
    """A client that also has the server's `self.process`."""

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(number)
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()

    def metrics(self):
        """Each sample of /metrics, under its name with its labels."""
        lines = self.request("GET", "/metrics").body.decode().splitlines()
        samples = (line.split() for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def wait_for_metrics(self, **wanted):
        """Names go without their `pagoda_`. Returns all metrics, once these have their values."""
        metrics = {}

        def look():
            metrics.update(self.metrics())
            return {name: metrics["pagoda_" + name] for name in wanted}

        wait_until(look, wanted)
        return metrics

    def wait_until_idle(self):
        """Returns the metrics, once no request holds a place, a page or a byte."""
        return self.wait_for_metrics(
            http_requests_active=0,
            http_body_bytes=0,
            request_memory_bytes=0,
            requests_running=0,
            requests_waiting=0,
            kv_pages_used=0,
        )

    def mebibytes(self, measure="VmRSS"):
        """Its resident memory now, or with "VmHWM" at its peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(measure + r":\s*(\d+)", status)[1]) / 1024

    def wait_until_quiet(self):
        """Returns after half a second in which no thread of the server has run."""

        def activity():
            return [
                (
                    (thread / "stat").read_text().split()[13:15],
                    re.findall(r"ctxt_switches:\s*(\d+)", (thread / "status").read_text()),
                )
                for thread in Path(f"/proc/{self.process.pid}/task").iterdir()
            ]

        def is_quiet():
            before = activity()
            time.sleep(0.5)
            return activity() == before

        wait_until(is_quiet)


class UnheardServer(Process):
    """Its standard error is a pipe that nobody reads, once it is ready."""

    def __init__(self, build, *arguments):
        command = [build / "pagoda", "serve", "--port", "0", *map(str, arguments)]
        self.process = subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE)
        line = next(line for line in self.process.stderr if b"ready at" in line)
        self.address = "127.0.0.1", int(re.search(rb":(\d+) in", line)[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process.stderr:
            assert self.stop() == 0


class Server(Process):
    """Leaving its `with` block stops it and checks that it exits with 0, so a sanitizer's report
    fails the test."""

    def __init__(self, build, *arguments, until="ready", runner=(), **variables):
        self._resources = contextlib.ExitStack()
        self._log_path = Path(self._resources.enter_context(tempfile.TemporaryDirectory())) / "log"
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*runner, build / "pagoda", "serve", "--port", "0", *map(str, arguments)],
                env=environment(**variables),
                stdout=log,
                stderr=log,
            )
        try:
            self.url = self.wait_for_log(until + r" at (https?://\S+:\d+)")[1]
        except BaseException:
            self.process.kill()
            raise
        self.address = urlsplit(self.url).hostname, urlsplit(self.url).port

    @functools.cached_property
    def client(self):
        """OpenAI's own. It is made on demand, as that takes longer than starting a tiny model."""
        import openai

        options = {"api_key": "none", "max_retries": 0, "timeout": PATIENCE_SECONDS}
        return self._resources.enter_context(openai.OpenAI(base_url=self.url + "/v1", **options))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._resources:
            assert self.stop() == 0, self.log

    @property
    def log(self):
        return without_times(self.timed_log)

    @property
    def timed_log(self):
        return self._log_path.read_text(errors="replace")

    def wait_for_log(self, pattern):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            may_come = self.process.poll() is None and time.monotonic() < deadline
            if match := re.search(pattern, self.log):
                return match
            assert may_come, f"the log has no {pattern!r}:\n{self.log}"
            time.sleep(0.01)


def reply_and_prompt(server, ask):
    """What `ask` returns, and the prompt that a server with --log-prompts reads for its request."""
    name = f"/{uuid.uuid4()}"
    server.request("GET", name)
    server.wait_for_log(name)  # and so for all that was logged before
    reply = ask()
    return reply, json.loads(server.wait_for_log(rf"(?s){name}.*?prompt of \S+: ([^\n]*)\n")[1])


def last_prompt(server, ask):
    return reply_and_prompt(server, ask)[1]


def read_response(connection):
    """Reads the head of a response from a socket."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def reply_of(connection, status=200):
    """Reads a whole JSON reply from a socket, and closes it."""
    with connection, read_response(connection) as response:
        body = response.read()
    assert response.status == status, body
    return json.loads(body)


def reset_on_close(connection):
    """Makes a socket end with a reset, as when its process is killed with data unread."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def code_of(response):
    """The status and the error code of what Server.request returned."""
    return response.status, json.loads(response.body)["error"]["code"]
