"""What the tests of stored and background responses share."""

import contextlib
import json
import re
import sqlite3

from support.server import read_response, wait_until

PATH = "/v1/responses"


def key(name):
    return {"Authorization": f"Bearer {name}"}


def ask(server, method, path, status=200, body=None, headers=None):
    response = server.request(method, f"{PATH}/{path}".rstrip("/"), body, headers)
    assert response.status == status, response.body
    return json.loads(response.body)


def is_stored(server, response, headers=None):
    return server.request("GET", f"{PATH}/{response['id']}", None, headers).status == 200


def wait_for_end(server, response_id):
    wait_until(lambda: ask(server, "GET", response_id)["status"] != "in_progress")
    return ask(server, "GET", response_id)


def frames_of(body):
    """The whole events of a stream, as bytes."""
    return [frame for frame in re.findall(rb"(?s).*?\n\n", body) if not frame.startswith(b":")]


def parse(frame):
    return json.loads(frame.partition(b"data: ")[2])


def stream_again(server, response_id, after=None):
    query = "" if after is None else f"&starting_after={after}"
    response = server.request("GET", f"{PATH}/{response_id}?stream=true{query}")
    assert response.status == 200, response.body
    assert response.headers["Content-Type"] == "text/event-stream"
    return frames_of(response.body)


@contextlib.contextmanager
def open_stream(server, body=None, path=None):
    """POSTs `body` or GETs `path`, and gives the events one by one, as bytes."""

    def frames():
        while first := response.readline():
            if not first.startswith((b":", b"\n")):
                yield first + response.readline() + response.readline()

    if body:
        connection = server.send(PATH, body | {"background": True, "stream": True})
    else:
        connection = server.send_get(f"{PATH}/{path}")
    with connection, read_response(connection) as response:
        assert response.status == 200, response.read()
        yield frames()


def database_of(state):
    return state / "responses" / "responses.sqlite"


def connect(state):
    """For when no server has the folder."""
    return contextlib.closing(sqlite3.connect(database_of(state), isolation_level=None))


def bytes_in(state):
    return b"".join(file.read_bytes() for file in state.rglob("*") if file.is_file())
