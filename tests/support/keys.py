"""Requests that carry an API key."""


def reply_to(server, key, path, body=None, status=200):
    """GETs, or POSTs `body`, and returns the parsed reply."""
    return server.json(path, body, status, {"Authorization": f"Bearer {key}"})


def cached_count(server, key, body):
    usage = reply_to(server, key, "/v1/completions", body)["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


def send_as(server, key, path, body):
    """POSTs `body`, and returns the socket without reading from it."""
    return server.send(path, body, headers={"Authorization": f"Bearer {key}"})
