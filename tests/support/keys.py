"""Requests that carry an API key."""

import json


def reply_to(server, key, path, body=None, status=200):
    """GETs, or POSTs `body`, and returns the parsed reply."""
    method = "GET" if body is None else "POST"
    response = server.request(method, path, body, {"Authorization": f"Bearer {key}"})
    assert response.status == status, response.body
    return json.loads(response.body)


def cached_count(server, key, body):
    usage = reply_to(server, key, "/v1/completions", body)["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


def send_as(server, key, path, body):
    """POSTs `body`, and returns the socket without reading from it."""
    return server.send(path, body, headers={"Authorization": f"Bearer {key}"})
