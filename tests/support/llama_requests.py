"""Requests to llama-server's own routes, for models with a token for each byte."""

import json

COMPLETION = "/completion"
TALE = {"prompt": "Once upon a time", "n_predict": 12, "ignore_eos": True, "seed": 1}
# Work for many minutes in a large context.
ENDLESS = TALE | {"n_predict": -1}


def complete(server, status=200, headers=None, **fields):
    return server.json(COMPLETION, TALE | fields, status, headers)


def tokens_of(server, **fields):
    return complete(server, return_tokens=True, **fields)["tokens"]


def events_in(body):
    *frames, rest = body.decode().split("\n\n")
    assert not rest
    return [json.loads(frame.removeprefix("data: ")) for frame in frames]


def stream(server, **fields):
    """Returns the pieces, and the result that ends them."""
    response = server.request("POST", COMPLETION, TALE | fields | {"stream": True})
    assert response.headers["Content-Type"] == "text/event-stream", response.body
    *pieces, last = events_in(response.body)
    return pieces, last
