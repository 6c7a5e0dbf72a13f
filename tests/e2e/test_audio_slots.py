"""A transcription's life in a slot, with a scripted model."""

import concurrent.futures
import json
import signal

import numpy as np
import pytest
from support import speech
from support.forms import DETAILED, last_event, post_form, send_form, start_stream
from support.scripted_whisper import write_whisper
from support.server import Server

pytestmark = pytest.mark.tier("check")


def noise(seconds):
    """It comes in bursts, since a steady one counts as silence."""
    samples = np.random.default_rng(seconds).integers(-9000, 9000, seconds * speech.RATE, np.int16)
    samples.reshape(seconds, 2, -1)[:, 0] = 0
    return speech.wav_bytes(samples)


@pytest.fixture(scope="module")
def model(build, tmp_path_factory):
    if not (build / "pagoda-sound.so").exists():
        pytest.skip("this build has no module for sound")
    return write_whisper(tmp_path_factory.mktemp("whisper") / "ggml-scripted.bin")


@pytest.fixture
def server(build, model):
    with Server(build, "-m", model, "-a", "ears", "-t", 1, "--parallel", 2) as server:
        yield server


@pytest.fixture(scope="module")
def endless():
    """No test waits for its end."""
    return noise(1800)


def transcribed_seconds(server):
    return server.metrics()["pagoda_transcribed_seconds_total"]


@pytest.mark.memory
@pytest.mark.threads
def test_callers_come_and_go_side_by_side(server):
    file = noise(35)

    def ask(fields):
        if not fields:
            return send_form(server, file=file).close()
        response = post_form(server, file=file, **fields)
        assert response.status == 200, response.body
        return response.headers["Content-Type"], response.body.decode()

    formats = [{"response_format": name} for name in ("text", "vtt")]
    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        text, vtt, verbose, stream, _ = pool.map(ask, [*formats, DETAILED, {"stream": "true"}, {}])
    assert text[0] == "text/plain; charset=utf-8" and text[1].count("Hi") == 2
    assert vtt[0] == "text/vtt; charset=utf-8"
    assert vtt[1].startswith("WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nHi\n\n")
    assert [word["word"] for word in json.loads(verbose[1])["words"]] == ["Hi", "Hi"]
    assert stream[0] == "text/event-stream" and stream[1].endswith("data: [DONE]\n\n")
    assert server.wait_until_idle()["pagoda_audio_memory_bytes"] == 0


@pytest.mark.memory
def test_a_client_that_leaves_cancels_the_rest(server, endless):
    start_stream(server, endless).close()
    server.wait_for_metrics(audio_memory_bytes=0, requests_running=0, requests_waiting=0)
    server.wait_for_log("transcriptions cancelled")
    assert transcribed_seconds(server) == 0


@pytest.mark.parametrize("path", ["/sleep", "/models/unload"])
def test_a_command_waits_for_the_whole_recording(server, path):
    response = start_stream(server, noise(300))
    server.json(path, {"model": "ears"})
    metrics = server.metrics()
    assert metrics["pagoda_transcribed_seconds_total"] == 300
    assert metrics['pagoda_model_wakes_total{model="ears"}'] == 1
    assert last_event(response)["type"] == "transcript.text.done"


def test_an_abort_ends_a_recording(server, endless):
    response = start_stream(server, endless)
    server.json("/sleep?mode=abort", {})
    assert last_event(response)["error"]["message"] == "the model was put to sleep"


def test_a_kept_recording_wakes_nothing_until_an_unload_ends_it(server, endless):
    response = start_stream(server, endless)
    for wake_count in range(1, 20):
        server.json("/wake_up", {})
        server.json("/sleep?mode=keep", {})
        metrics = server.wait_for_metrics(jobs_running=0, jobs_waiting=0)
        assert metrics['pagoda_model_wakes_total{model="ears"}'] == wake_count
        assert server.json("/models")["data"][0]["status"]["value"] == "sleeping"
    server.json("/models/unload", {"model": "ears"})
    assert last_event(response)["error"]["message"] == "the model was unloaded"


def test_a_recording_is_finished_before_the_server_stops(server):
    response = start_stream(server, noise(300))
    server.process.send_signal(signal.SIGTERM)
    assert last_event(response)["duration"] == 300
    assert server.process.wait() == 0
