"""Clients that take more than their part of a server. Each kind opens its connections, leaves them
to an ExitStack, and reads nothing."""

import json
import socket
from contextlib import suppress

from support.fleet import COMPLETIONS, ENDLESS
from support.server import PATIENCE_SECONDS

BODY_LIMIT = 16 << 20
TINY_ANSWER = {"prompt": "a", "max_tokens": 1}
ZEROS = [0] * 1_000_000


def with_schema(properties):
    named = {f"p{i}": one for i, one in enumerate(properties)}
    schema = {"type": "object", "properties": named, "required": list(named)}
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def slow_schema(index):
    """It is refused, after as many steps as a schema may take."""
    steps = range(9973 + 60 * index, 9973 + 60 * (index + 1), 2)
    return with_schema({"type": "integer", "multipleOf": step} for step in steps)


def large_schema(index):
    """A few hundred bytes, for a long answer and a grammar of a megabyte that no other has."""
    steps = 101 + 2 * (index % 50), 211 + 2 * (index // 50), 307
    numbers = [{"type": "integer", "multipleOf": step} for step in steps]
    return with_schema([{"type": "string", "minLength": 5000}, *numbers])


def large_reply(token_count):
    """About 600 bytes for each token."""
    prompt = "The quick brown fox. " * (token_count // 21)
    return {"prompt": prompt, "max_tokens": 0, "echo": True, "logprobs": 20, "n": 8}


class Hog:
    def __init__(self, server, stack, key="hog", model="a"):
        self.server, self.stack, self.key, self.model = server, stack, key, model

    def connect(self):
        """With a small window, so that what it does not read stays in the server."""
        connection = self.stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(self.server.address)
        return connection

    def upload(self, path, data, size):
        head = f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {self.key}\r\nContent-Length: {size}"
        connection = self.connect()
        with suppress(ConnectionError):  # it may have had to make room already
            connection.sendall(head.encode() + b"\r\n\r\n" + data)
        return connection

    def post(self, body, count=1, path=COMPLETIONS):
        data = json.dumps({"model": self.model} | body, separators=(",", ":")).encode()
        return [self.upload(path, data, len(data)) for _ in range(count)]

    def long_prompt(self, count=1):
        return self.post({"prompt": "x" * 7000, "max_tokens": 1, "cache_prompt": False}, count)

    def endless_chats(self, count=100):
        return self.post(ENDLESS, count)

    def padded_bodies(self, count=30):
        return self.post(ENDLESS | {"metadata": ZEROS}, count)

    def large_schemas(self, count=60):
        return [self.post(ENDLESS | large_schema(i))[0] for i in range(count)]

    def unread_replies(self, count=8):
        return self.post(large_reply(2000), count)

    def unread_streams(self, count=8):
        return self.post(ENDLESS | {"stream": True, "logprobs": 20}, count)

    def slow_schemas(self, count=24):
        return [self.post(TINY_ANSWER | slow_schema(i))[0] for i in range(count)]

    def long_texts(self, count=4):
        return self.post({"content": "x" * (BODY_LIMIT - 100)}, count, "/tokenize")

    def idle_connections(self, count=4096):
        return [self.connect() for _ in range(count)]

    def stalled_uploads(self, count=17, size=BODY_LIMIT):
        return [self.upload(COMPLETIONS, bytes(size - 1), size) for _ in range(count)]
