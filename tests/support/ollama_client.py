"""Ollama's own Python client, pointed at a test's server."""

import ollama
from support.server import PATIENCE_SECONDS


def client_of(server):
    return ollama.Client(server.url, timeout=PATIENCE_SECONDS, trust_env=False)
