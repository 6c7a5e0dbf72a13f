"""A sound is encoded once, and gives the same bits wherever its pages have been."""

import concurrent.futures
import json

import pytest
from support import speech
from support.forms import post_form
from support.scripted_whisper import write_whisper
from support.server import Server

pytestmark = pytest.mark.tier("check")


@pytest.fixture(scope="module")
def start(build, tmp_path_factory):
    """The model is unsure of all that it hears, so each window gets six tries."""
    if not (build / "pagoda-sound.so").exists():
        pytest.skip("this build has no module for sound")
    model = write_whisper(tmp_path_factory.mktemp("whisper") / "ggml-unsure.bin", sureness=0.5)
    return lambda *options: Server(build, "-m", model, "-t", 1, *options)


def transcribe(server, seed=0, seconds=2):
    response = post_form(server, file=speech.bursts(seconds, seed), include=["logprobs"])
    assert response.status == 200, response.body
    return json.loads(response.body)


def transcribe_at_once(server, seeds):
    with concurrent.futures.ThreadPoolExecutor(len(seeds)) as pool:
        return list(pool.map(lambda seed: transcribe(server, seed), seeds))


def encoded_count(server):
    return server.wait_until_idle()["pagoda_audio_windows_total"]


@pytest.mark.memory
@pytest.mark.threads
def test_tries_in_a_crowd_encode_nothing_again(start):
    seeds = range(10)
    with start() as server:
        expected = transcribe_at_once(server, seeds)
        assert encoded_count(server) == len(seeds)
        assert server.metrics()["pagoda_generated_tokens_total"] > 6 * len(seeds)
    with start("--kv-memory", "3M", "--kv-host-memory", 0) as server:
        assert transcribe_at_once(server, seeds[:3]) == expected[:3]


def test_twins_sleeps_and_a_restart_encode_nothing_again(start, tmp_path):
    with start("--kv-dir", tmp_path) as server:
        expected, twin = transcribe_at_once(server, [0, 0])
        assert twin == expected
        for level in 1, 2:
            server.json(f"/sleep?level={level}", {})
            assert transcribe(server) == expected
        assert encoded_count(server) == 1
    with start("--kv-dir", tmp_path) as server:
        assert transcribe(server) == expected
        assert encoded_count(server) == 0


def test_windows_that_are_done_do_not_fill_the_lower_tiers(start):
    with start("--parallel", 1) as server:
        transcribe(server, seconds=70)
        assert encoded_count(server) >= 3
        window_bytes = 1500 * 2 * 2 * 64 * 2  # positions, layers, keys and values, width, F16
        assert server.metrics()["pagoda_kv_host_bytes"] < window_bytes
