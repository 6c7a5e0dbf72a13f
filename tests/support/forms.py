"""Bodies of the type multipart/form-data, byte by byte, for the routes that take audio."""

import json
import re

from support.server import read_response, wait_until

TRANSCRIPTIONS = "/v1/audio/transcriptions"
BOUNDARY = "0c5e1ba7d2f94e3c"
FORM = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
DETAILED = {
    "response_format": "verbose_json",
    "timestamp_granularities": ["word", "segment"],
    "include": ["logprobs"],
}


def form(**fields):
    """A list becomes a part for each item, named like `include[]`."""
    parts = []
    for name, value in fields.items():
        is_list = isinstance(value, list)
        head = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="{name}{"[]" * is_list}"'
        for item in value if is_list else [value]:
            data = item if isinstance(item, bytes) else str(item).encode()
            parts += [head.encode(), b"\r\n\r\n", data, b"\r\n"]
    return b"".join([*parts, f"--{BOUNDARY}--\r\n".encode()])


def post_form(server, headers=None, **fields):
    return server.request("POST", TRANSCRIPTIONS, form(**fields), FORM | (headers or {}))


def send_head(server, length, headers=None, connection=None):
    """Announces a form, and returns the socket."""
    fields = {"Host": "localhost", "Content-Length": length} | FORM | (headers or {})
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    connection = connection or server.connect()
    connection.sendall(f"POST {TRANSCRIPTIONS} HTTP/1.1\r\n{lines}\r\n".encode())
    return connection


def send_form(server, **fields):
    """Returns the socket without reading from it."""
    body = form(**fields)
    connection = send_head(server, len(body))
    connection.sendall(body)
    return connection


def start_stream(server, file):
    """The response to a DETAILED request, once the model has drawn a token for it."""
    before = server.metrics()["pagoda_generated_tokens_total"]
    with send_form(server, file=file, stream="true", **DETAILED) as connection:
        response = read_response(connection)
    assert response.status == 200
    wait_until(lambda: server.metrics()["pagoda_generated_tokens_total"] > before)
    return response


def last_event(response):
    with response:
        return json.loads(re.findall(rb"data: (\{.*)", response.read())[-1])


def refusal(response):
    """The status, the field at fault and the message."""
    error = json.loads(response.body)["error"]
    return response.status, error["param"], error["message"]
