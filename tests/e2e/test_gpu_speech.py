"""Speech to text on both GPU modules."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from support import speech
from support.forms import post_form
from support.gpus import Validated
from support.random_models import redraw
from support.server import Server

FLAGS = "-np", 2, "--threads", 1
CARDS = pytest.mark.parametrize("device, host", [("cuda", "emulator"), ("vulkan", "lavapipe")])
FIELDS = {
    "response_format": "verbose_json",
    "timestamp_granularities": ["word", "segment"],
    "include": ["logprobs"],
}


@pytest.fixture(scope="module")
def model(whisper_tiny, tmp_path_factory):
    """Small and random, since a window of whisper-tiny takes either driver over a minute."""
    folder = tmp_path_factory.mktemp("whisper")
    config = transformers.WhisperConfig.from_pretrained(whisper_tiny)
    config.update({"d_model": 64, "encoder_layers": 1, "decoder_layers": 2})
    config.update({"encoder_attention_heads": 1, "decoder_attention_heads": 1})
    config.update({"encoder_ffn_dim": 64, "decoder_ffn_dim": 64})
    config.update({"max_target_positions": 12, "tie_word_embeddings": False})
    torch.manual_seed(0)
    with torch.no_grad():
        model = redraw(transformers.WhisperForConditionalGeneration(config))
        model.proj_out.weight *= 20  # it is then sure of its tokens, and no window is tried again
    model.save_pretrained(folder)
    shutil.copy(whisper_tiny / "tokenizer.json", folder)
    return folder


def transcribe(server, recording):
    response = post_form(server, file=recording.wav, **FIELDS)
    assert response.status == 200, response.body
    return json.loads(response.body)


def word_times(reply):
    return [(word["word"], word["start"], word["end"]) for word in reply["words"]]


def logprobs(reply):
    return [token["logprob"] for token in reply["logprobs"]]


@CARDS
def test_card_transcribes_like_the_cpu(build, request, model, device, host):
    variables = request.getfixturevalue(host)
    recording, other_recording = speech.audiobook()[:2]
    with Server(build, "-m", model, *FLAGS) as server:
        right, other = transcribe(server, recording), transcribe(server, other_recording)
    with Validated(build, "-m", model, *FLAGS, "--device", device, **variables) as server:
        reply = transcribe(server, recording)
    assert reply["text"] == right["text"] and word_times(reply) == word_times(right) != []
    # Logits reach 100, and a few roundings to halves move each by 2^-11 of that.
    expected = pytest.approx(logprobs(right), abs=4 * 100 * 2**-11)
    assert logprobs(reply) == expected and logprobs(other) != expected


@CARDS
@pytest.mark.tier("full")
def test_card_is_exact_in_a_crowd_and_after_a_sleep(build, request, model, device, host):
    variables = request.getfixturevalue(host)
    recordings = speech.audiobook()[:2]
    with Validated(build, "-m", model, *FLAGS, "--device", device, **variables) as server:
        with ThreadPoolExecutor() as pool:
            together = list(pool.map(lambda each: transcribe(server, each), recordings))
        server.json("/sleep?level=2", {})
        assert transcribe(server, recordings[1]) == together[1]
