"""The routes that take audio, with whisper-tiny and OpenAI's client."""

import concurrent.futures
import json
import math
import re
import shutil

import pytest
from support import speech
from support.forms import DETAILED, last_event, post_form, refusal, start_stream
from support.server import Server, failure_of

CUE = r"(\d\d):(\d\d):(\d\d){0}(\d{{3}}) --> (\d\d):(\d\d):(\d\d){0}(\d{{3}})\n(.+)\n\n"


@pytest.fixture(scope="module")
def server(build, whisper_tiny):
    with Server(build, "-m", whisper_tiny, "-a", "tiny", "--audio-seconds", 100) as server:
        yield server


@pytest.fixture(scope="module")
def clip():
    return speech.audiobook()[0]


@pytest.fixture(scope="module")
def meeting():
    """Two windows."""
    return speech.long_recording(35)


def transcribe(server, recording, **fields):
    file = "any.name", recording.wav
    return server.client.audio.transcriptions.create(file=file, model="whisper-1", **fields)


def detailed(server, recording, **fields):
    response = post_form(server, file=recording.wav, **DETAILED, **fields)
    assert response.status == 200, response.body
    return json.loads(response.body)


def cues(text, point):
    """Each one's start, end and text."""

    def seconds(*parts):
        return round(
            sum(map(math.prod, zip(map(int, parts), [3600, 60, 1, 0.001], strict=True))), 3
        )

    found = re.findall(CUE.format(re.escape(point)), text)
    return [(seconds(*cue[:4]), seconds(*cue[4:8]), cue[8]) for cue in found]


# ---- Formats ----


def test_json_and_text(server, clip):
    reply = transcribe(server, clip, include=["logprobs"])
    assert speech.word_error_rate(clip.text, reply.text) < 0.3
    assert reply.usage.to_dict() == {"type": "duration", "seconds": math.ceil(clip.seconds)}
    assert "".join(each.token for each in reply.logprobs) == " " + reply.text
    assert all(-20 < each.logprob <= 0 for each in reply.logprobs)
    assert transcribe(server, clip, response_format="text") == reply.text + "\n"
    server.wait_for_log(r"transcriptions 200 in \d+ ms: 7.1 of 7.1 s of audio, .*, model tiny")


def test_segments_words_and_subtitles_agree(server, meeting):
    reply = transcribe(server, meeting, **DETAILED)
    assert (reply.language, reply.duration) == ("english", pytest.approx(meeting.seconds, abs=1e-3))
    assert "".join(each.text for each in reply.segments).strip() == reply.text
    assert "".join(each.word for each in reply.words) == reply.text.replace(" ", "")
    for items in reply.segments, reply.words:
        times = [time for each in items for time in (each.start, each.end)]
        assert times == sorted(times) and meeting.seconds - 3 < times[-1] <= reply.duration

    reply = transcribe(server, meeting, response_format="verbose_json")
    assert reply.words is None
    wanted = [(each.start, each.end, each.text.strip()) for each in reply.segments]
    srt = transcribe(server, meeting, response_format="srt")
    vtt = transcribe(server, meeting, response_format="vtt")
    assert cues(srt, ",") == cues(vtt, ".") == wanted
    assert re.findall(r"(?m)^(\d+)\n\d\d:", srt) == [str(n + 1) for n in range(len(wanted))]
    assert vtt.startswith("WEBVTT\n\n00:00:")


def test_a_stream_adds_up_to_the_whole_reply(server, meeting):
    whole = transcribe(server, meeting, include=["logprobs"])
    *deltas, done = transcribe(server, meeting, include=["logprobs"], stream=True)
    assert "".join(each.delta for each in deltas) == done.text == whole.text
    streamed = [token.logprob for each in deltas for token in each.logprobs or []]
    assert streamed == [each.logprob for each in whole.logprobs]
    progress = [each.progress["seconds"] for each in deltas]
    assert progress == sorted(progress) and progress[0] == 0
    assert (
        progress[-1] == deltas[0].progress["duration"] == pytest.approx(meeting.seconds, abs=1e-3)
    )
    assert done.usage.output_tokens >= len(streamed)


@pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of translations
def test_language_and_translation(server):
    spanish = speech.long_recording(10, "es")
    detected = transcribe(server, spanish, response_format="verbose_json")
    assert detected.language == "spanish"
    named = transcribe(server, spanish, response_format="verbose_json", language="es")
    assert named.text == detected.text
    translate = server.client.audio.translations.create
    english = translate(file=spanish.wav, model="whisper-1", response_format="verbose_json")
    assert english.language == "english"
    assert re.search(r"\b(the|you|your|to|is)\b", english.text) and english.text != named.text


@pytest.mark.filterwarnings("ignore:deprecated")
def test_replies_follow_openais_description(server, clip, validate):
    reply = transcribe(server, clip, include=["logprobs"])
    validate(reply.to_dict(), "CreateTranscriptionResponseJson")
    reply = transcribe(server, clip, **DETAILED)
    validate(reply.to_dict(), "CreateTranscriptionResponseVerboseJson")
    for event in transcribe(server, clip, include=["logprobs"], stream=True):
        validate(event.to_dict(), "CreateTranscriptionResponseStreamEvent")
    translate = server.client.audio.translations.create
    reply = translate(file=clip.wav, model="whisper-1", response_format="verbose_json")
    validate(reply.to_dict(), "CreateTranslationResponseVerboseJson")


def test_a_prompt_and_a_temperature_steer_the_text_repeatably(server, clip):
    def draw(**fields):
        return transcribe(server, clip, include=["logprobs"], **fields).logprobs

    assert draw(prompt="Dashwood") == draw(keywords=["Dashwood"]) != draw()
    assert draw(temperature=1) == draw(temperature=1) != draw(temperature=1, extra_body={"seed": 7})


def test_silence_gives_no_text(server):
    quiet = speech.silence(40)
    assert transcribe(server, quiet).text == transcribe(server, quiet, response_format="srt") == ""
    assert list(transcribe(server, quiet, stream=True))[-1].text == ""


# ---- Refusals ----


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"file": b""}, "the file "),
        ({"file": b"no sound" * 99, "stream": "true"}, "the file "),
        ({"file": speech.silence(101).wav}, "longer than"),
        ({"response_format": "diarized_json"}, "speakers"),
        ({"response_format": "xml"}, "json, text, srt, vtt or verbose_json"),
        ({"known_speaker_names": ["agent"]}, "not supported"),
        ({"diarize": "True"}, "not supported"),
        ({"language": "klingon"}, "klingon"),
        ({"languages": ["de", "fr"]}, "only one"),
        ({"temperature": "warm"}, "must be a number"),
        ({"temperature": 1.5}, "from 0 to 1"),
        ({"timestamp_granularities": ["word"]}, "verbose_json"),
        ({"include": ["speakers"]}, "takes logprobs"),
        ({"stream": "true", "response_format": "srt"}, "srt"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_faulty_field_is_refused_by_name(server, clip, fields, cause):
    status, param, message = refusal(post_form(server, **{"file": clip.wav} | fields))
    assert (status, param) == (400, next(iter(fields))) and cause in message, message


def test_harmless_fields_are_taken(server):
    fields = {"chunking_strategy": "auto", "diarize": "false", "language": "", "offset_t": 0}
    assert post_form(server, file=speech.silence(1).wav, stream="False", **fields).status == 200
    assert refusal(post_form(server, **fields))[:2] == (400, "file")


def test_a_model_for_speech_serves_no_text(server):
    for path, body in [
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}),
        ("/v1/completions", {"prompt": "Hi"}),
        ("/v1/embeddings", {"input": "Hi"}),
        ("/apply-template", {"messages": [{"role": "user", "content": "Hi"}]}),
    ]:
        message = server.json(path, body, 400)["error"]["message"]
        assert message == "the model 'tiny' is for /v1/audio/transcriptions"
    assert "whisper.embedding_length" not in server.json("/api/show", {})["model_info"]
    assert "warning" not in server.log and "calls tools" not in server.log


def test_a_missing_media_module_stops_the_start(build, whisper_tiny, tmp_path):
    shutil.copy(build / "pagoda", tmp_path)
    assert "pagoda-sound.so" in failure_of(tmp_path, "-m", whisper_tiny)


def test_openais_names_mean_the_only_model_for_speech(build, whisper_tiny, whisper_base, tiny):
    quiet = speech.silence(1).wav
    with Server(build, "-m", tiny, "-a", "text", "-m", whisper_tiny, "-a", "ears,too") as server:
        listed = {each["name"]: each["capabilities"] for each in server.json("/models")["models"]}
        assert listed == {"text": [], "ears": ["transcription"], "too": ["transcription"]}
        assert [slot["hears"] for slot in server.json("/status")["slots"]] == [False, True]
        for name in "", "whisper-1", "gpt-4o-transcribe", "too":
            assert post_form(server, model=name, file=quiet).status == 200
        assert post_form(server, model="eras", file=quiet).status == 404
        assert refusal(post_form(server, model="text", file=quiet))[:2] == (400, "model")
    with Server(build, "-m", whisper_tiny, "-a", "a", "-m", whisper_base, "-a", "b") as server:
        status, _, message = refusal(post_form(server, model="whisper-1", file=quiet))
        assert status == 404 and "a or b" in message


# ---- A slot like any other ----


@pytest.fixture(scope="module")
def flags(whisper_tiny):
    """With one place, a recording's later windows are submitted only as it goes."""
    return "-m", whisper_tiny, "-a", "ears", "--quantize", "q8_0", "--parallel", 1


@pytest.fixture(scope="module")
def alone(build, flags, meeting):
    with Server(build, *flags) as server:
        return detailed(server, meeting)


def assert_ends_like(response, wanted):
    done = last_event(response)
    assert done.pop("type") == "transcript.text.done"
    assert done | {"usage": wanted["usage"]} == wanted


def test_a_transcript_is_the_same_in_a_crowd_on_a_small_pool(build, flags, meeting, alone, clip):
    recordings = [clip, meeting, speech.long_recording(10, "es")]
    with (
        Server(build, *flags[:-1], 4, "--kv-memory", "24M") as server,
        concurrent.futures.ThreadPoolExecutor(3) as pool,
    ):
        assert list(pool.map(lambda each: detailed(server, each), recordings))[1] == alone
        metrics = server.wait_until_idle()
        assert metrics["pagoda_audio_memory_bytes"] == 0
        seconds = sum(each.seconds for each in recordings)
        assert metrics["pagoda_transcribed_seconds_total"] == pytest.approx(seconds)


def test_a_transcript_is_the_same_across_sleeps(build, flags, meeting, alone):
    with Server(build, *flags) as server:
        response = start_stream(server, meeting.wav)
        for level in 1, 2:
            server.json(f"/sleep?level={level}&mode=keep", {})
            server.json("/wake_up", {})
        assert_ends_like(response, alone)
        server.json("/sleep?level=2", {})
        assert detailed(server, meeting) == alone


def test_a_recording_takes_turns_with_another_model(build, flags, tiny, meeting, alone):
    turns = "-m", tiny, "-a", "text", "--models-max", 1, "--models-turn", 20
    with Server(build, *flags, *turns) as server:
        response = start_stream(server, meeting.wav)
        server.json("/v1/completions", {"model": "text", "prompt": "a"})
        assert_ends_like(response, alone)
        assert server.metrics()['pagoda_model_wakes_total{model="ears"}'] == 2


def test_a_chat_keeps_flowing_beside_a_long_recording(build, flags, tiny):
    chat = {"model": "text", "messages": [{"role": "user", "content": "Hi"}], "ignore_eos": True}
    with (
        Server(build, *flags, "-m", tiny, "-a", "text", "--models-max", 2) as server,
        start_stream(server, speech.long_recording(1800).wav),
    ):
        chunks = server.chunks("/v1/chat/completions", chat | {"max_tokens": 20})
        assert chunks[-1]["timings"]["predicted_n"] == 20
        assert server.metrics()["pagoda_transcribed_seconds_total"] == 0
