"""A real Redis and a real HAProxy, on free loopback ports."""

import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support.server import PATIENCE_SECONDS, Client, environment, wait_until

CONFIG = Path(__file__).resolve().parents[2] / "config"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


class Service:
    def start(self, command, port, **options):
        self.process = subprocess.Popen(
            [str(word) for word in command], stdout=subprocess.DEVNULL, **options
        )
        wait_until(lambda: self.process.poll() is not None or is_listening(port))
        assert self.process.poll() is None

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait(PATIENCE_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Redis(Service):
    """Debian's redis-tools has the server, under the name of another of its uses."""

    def __init__(self, *options, port=None):
        program = shutil.which("redis-check-rdb") or pytest.skip("Redis is not installed")
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        command = [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--save",
            "",
            *options,
        ]
        self.start(command, self.port, executable=program)

    def call(self, *words):
        """The lines of a reply."""
        command = ["redis-cli", "-p", str(self.port), *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


class Gateway(Service, Client):
    """HAProxy with config/haproxy.cfg."""

    def __init__(self, replica_ports):
        program = shutil.which("haproxy", path="/usr/sbin") or pytest.skip(
            "HAProxy is not installed"
        )
        self.address = "127.0.0.1", free_port()
        addresses = {
            f"REPLICA_{name}": f"127.0.0.1:{port}"
            for name, port in zip("ABC", replica_ports, strict=True)
        }
        variables = environment(**addresses, GATEWAY_ADDRESS=f"127.0.0.1:{self.address[1]}")
        self.start([program, "-db", "-f", CONFIG / "haproxy.cfg"], self.address[1], env=variables)
