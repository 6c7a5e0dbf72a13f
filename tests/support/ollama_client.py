"""Ollama's own Python client, pointed at a test's server."""

import json
import uuid

import ollama
from support.server import PATIENCE_SECONDS


def client_of(server):
    return ollama.Client(server.url, timeout=PATIENCE_SECONDS, trust_env=False)


def last_prompt(server, ask):
    """The prompt that a server with --log-prompts reads for the request that `ask` makes."""
    name = f"/{uuid.uuid4()}"
    server.request("GET", name)
    server.wait_for_log(name)  # and so for all that was logged before
    ask()
    return json.loads(server.wait_for_log(rf"(?s){name}.*?prompt of \S+: ([^\n]*)\n")[1])
