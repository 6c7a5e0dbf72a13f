"""A transcription's life in a slot, with a scripted model."""

import concurrent.futures
import json
import signal
import socket

import pytest
from support import speech
from support.forms import (
    DETAILED,
    form,
    last_event,
    post_form,
    refusal,
    send_form,
    send_head,
    start_stream,
)
from support.scripted_whisper import write_whisper
from support.server import Server, read_response, reply_of

pytestmark = pytest.mark.tier("check")


def noise(seconds):
    return speech.bursts(seconds, seed=seconds)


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


def test_lists_and_switches_are_read_as_php_writes_them(server):
    fields = {"timestamp_granularities[0]": "word", "response_format": "verbose_json"}
    reply = json.loads(post_form(server, file=noise(5), stream=0, **fields).body)
    assert [word["word"] for word in reply["words"]] == ["Hi"]
    assert post_form(server, file=noise(5), stream=1).body.endswith(b"[DONE]\n\n")
    assert refusal(post_form(server, file=noise(5), stream=2))[:2] == (400, "stream")


def test_a_long_recording_is_checked_in_a_lane_of_its_own(build, model):
    def count_moves(seconds):
        before = server.metrics()["pagoda_jobs_stopped_total"]
        assert post_form(server, file=speech.silence(seconds).wav).status == 200
        return server.metrics()["pagoda_jobs_stopped_total"] - before

    with Server(build, "-m", model, "-t", 1, "--audio-seconds", 130) as server:
        assert (count_moves(120), count_moves(121)) == (1, 2)
        *_, message = refusal(post_form(server, file=speech.silence(131).wav))
        assert message == "the file is longer than the limit of 130 seconds"


@pytest.mark.memory
@pytest.mark.threads
def test_an_upload_displaces_the_caller_that_holds_more(build, model, endless):
    with Server(build, "-m", model, "-t", 1, "--parallel", 1, "--audio-memory", "80M") as server:
        body = form(file=speech.silence(600).wav)

        def status_from(address):
            with socket.create_connection(server.address, source_address=(address, 0)) as client:
                send_head(server, len(body), connection=client).sendall(body)
                return read_response(client).status

        response = start_stream(server, endless)
        server.json("/sleep?mode=keep", {})
        assert (status_from("127.0.0.1"), status_from("127.0.0.2")) == (429, 200)
        assert "make room for another" in last_event(response)["error"]["message"]

        with send_head(server, 60 << 20) as unfinished:
            unfinished.sendall(bytes(59 << 20))
            server.wait_for_metrics(audio_memory_bytes=59 << 20)
            assert status_from("127.0.0.2") == 200
            unfinished.sendall(bytes(1 << 20))
            assert "make room for another" in reply_of(unfinished, 429)["error"]["message"]
        server.wait_for_metrics(audio_memory_bytes=0)


def test_a_request_without_a_name_finds_a_model_that_has_just_come(build, model, tiny, tmp_path):
    for name in "a.gguf", "b.gguf":
        (tmp_path / name).symlink_to(tiny)
    with Server(build, "--models-dir", tmp_path, "-t", 1) as server:
        assert refusal(post_form(server, file=noise(1)))[:2] == (400, "model")
        (tmp_path / "ears.bin").symlink_to(model)
        assert post_form(server, file=noise(1)).status == 200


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
