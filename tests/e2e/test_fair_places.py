"""Callers share the engine's places and prompt rows, and no answer changes for it."""

from contextlib import ExitStack

import pytest
from support.keys import reply_to, send_as
from support.server import Server
from support.tiny_models import write_llama

pytestmark = pytest.mark.tier("check")

COMPLETIONS = "/v1/completions"
CONTEXT_SIZE = 1 << 18
# Each is work for many minutes: a test that waits behind one times out.
ENDLESS = {"prompt": "Hi", "max_tokens": -1, "ignore_eos": True}
LONG = {"prompt": [7] * (CONTEXT_SIZE - 1), "max_tokens": 1}
SHORT = {"prompt": "Once", "max_tokens": 300, "ignore_eos": True, "seed": 1, "logprobs": 1}


class KeyedServer(Server):
    def request(self, method, path, body=None, headers=None):
        return super().request(method, path, body, headers or {"Authorization": "Bearer a"})


def check_short_beside(build, folder, bodies, key, places):
    """Key a sends `bodies`. While they go on, `key` has to get the answer that it got alone."""
    model = write_llama(folder / "long.gguf", context_size=CONTEXT_SIZE)
    flags = "-m", model, "-t", 1, "-np", places, "--api-key", "a,b", "--no-prefix-cache"
    with KeyedServer(build, *flags) as server, ExitStack() as connections:
        alone = reply_to(server, key, COMPLETIONS, SHORT)["choices"]
        for body in bodies:
            connections.enter_context(send_as(server, "a", COMPLETIONS, body))
        running = min(places, len(bodies))
        left = {"requests_running": running, "requests_waiting": len(bodies) - running}
        server.wait_for_metrics(**left)
        assert reply_to(server, key, COMPLETIONS, SHORT)["choices"] == alone
        return server.wait_for_metrics(**left)


def test_short_prompt_overtakes_its_callers_long_one(build, tmp_path):
    metrics = check_short_beside(build, tmp_path, [LONG], "a", places=4)
    assert metrics["pagoda_preemptions_total"] == 0


def test_key_gets_a_place_from_one_with_endless_chats(build, tmp_path):
    metrics = check_short_beside(build, tmp_path, [ENDLESS] * 20, "b", places=4)
    assert metrics["pagoda_preemptions_total"] == 1


def test_keys_take_turns_at_the_only_place(build, tmp_path):
    """The short answer is longer than a turn, so it gives way once itself."""
    metrics = check_short_beside(build, tmp_path, [ENDLESS], "b", places=1)
    assert metrics["pagoda_preemptions_total"] == 3
