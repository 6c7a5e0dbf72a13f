"""whisper.cpp's files open as the folder does that they were made from."""

import json

import gguf
import numpy as np
import pytest
from support import speech
from support.forms import post_form
from support.server import Server
from support.tokenizer_driver import varied_texts
from support.whisper_cpp_files import (
    BYTE_TOKENS,
    SMALL_CONFIG,
    convert,
    folder_tokens,
    head_bytes,
    numbers,
    small_file,
)

GENERATION_KEYS = [
    "suppress_tokens",
    "begin_suppress_tokens",
    "alignment_heads",
    "max_initial_timestamp_index",
]


@pytest.fixture(scope="module")
def converted(whisper_tiny, tmp_path_factory):
    """Its name does not say what it is."""
    return convert(whisper_tiny, tmp_path_factory.mktemp("whisper_cpp") / "speech")


@pytest.fixture
def written(tmp_path):
    def write(content, name="ggml-model.bin"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


def test_keys_and_tensors_are_the_folders(tool, whisper_tiny, converted):
    ours, theirs = tool.describe(converted), tool.describe(whisper_tiny)
    generation = json.loads((whisper_tiny / "generation_config.json").read_text())
    expected = theirs["metadata"] | {key: generation[key] for key in GENERATION_KEYS}
    keys = {*ours["metadata"], *GENERATION_KEYS} - {"text_tokens", "tie_word_embeddings"}
    assert {key: ours["metadata"][key] for key in keys} == {key: expected[key] for key in keys}
    assert {name: form.split()[1] for name, form in ours["tensors"].items()} == {
        name: form.split()[1] for name, form in theirs["tensors"].items()
    }
    for name in "encoder.conv2.bias", "encoder.conv1.weight", "decoder.layers.3.fc2.weight":
        values = [tool.values(path, f"model.{name}") for path in (converted, whisper_tiny)]
        assert np.array_equal(*values)  # OpenAI's weights have 16 bits


def test_text_is_encoded_as_by_the_folder(driver, whisper_tiny, converted):
    texts = varied_texts(6, 500)
    assert driver.encode(converted, texts) == driver.encode(whisper_tiny, texts)
    ours, theirs = driver.describe(converted), driver.describe(whisper_tiny)
    assert ours["pieces"] == theirs["pieces"][: theirs["eos"] + 1]
    assert ours["end"] == theirs["end"]


def test_speech_is_transcribed_as_by_the_folder(build, tmp_path, whisper_tiny, converted):
    clip = speech.audiobook()[1]
    fields = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    fields |= {"file": clip.wav, "prompt": "Sense and Sensibility"}
    (tmp_path / "folder").symlink_to(whisper_tiny)
    convert(whisper_tiny, tmp_path / "ggml-q8_0.bin", "Q8_0")
    with Server(build, "--models-dir", tmp_path, "-m", converted, "--threads", 1) as server:

        def transcribe(model):
            response = post_form(server, model=model, **fields)
            assert response.status == 200, response.body
            return json.loads(response.body)

        expected = transcribe("folder")
        assert speech.word_error_rate(clip.text, expected["text"]) < 0.3
        assert transcribe("speech") == expected
        server.json("/models/unload", {"model": "speech"})
        assert transcribe("speech") == expected
        assert transcribe("ggml-q8_0")["text"] == expected["text"]


def test_the_end_token_may_be_listed_or_not(tool, written, whisper_tiny):
    tokens = folder_tokens(whisper_tiny)
    assert tokens[-1] == b"<|endoftext|>"
    listed = tool.describe(written(small_file(tokens=tokens)))
    assert tool.describe(written(small_file(tokens=tokens[:-1])))["metadata"] == listed["metadata"]


@pytest.mark.parametrize("kind", ["F32", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"])
def test_each_format_is_read(tool, written, kind):
    form = gguf.GGMLQuantizationType[kind]
    values = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)
    path = written(small_file(kind=kind))
    expected = gguf.dequantize(gguf.quantize(values, form), form).ravel()
    assert np.array_equal(tool.values(path, "model.encoder.layers.0.fc1.weight"), expected)
    assert np.array_equal(tool.values(path, "model.decoder.embed_positions.weight"), values.ravel())


@pytest.mark.parametrize(
    "name, vocab_size, decoder_layers, first_head",
    [
        ("ggml-large-v1.bin", 51865, 32, [9, 19]),
        ("ggml-large-v2.bin", 51865, 32, [10, 12]),
        ("ggml-large-v3.bin", 51866, 32, [7, 0]),
        ("ggml-large-v3-turbo.bin", 51866, 4, [2, 4]),
        ("ggml-distil-large-v3.bin", 51866, 2, None),
    ],
)
def test_alignment_heads_follow_the_shape(
    tool, written, name, vocab_size, decoder_layers, first_head
):
    content = small_file(vocab_size=vocab_size, encoder_layers=32, decoder_layers=decoder_layers)
    metadata = tool.describe(written(content, name))["metadata"]
    assert metadata.get("alignment_heads", [None])[0] == first_head


HEAD = head_bytes(SMALL_CONFIG, BYTE_TOKENS)
REFUSED = {
    "the start of a model": HEAD[:20],
    "is truncated": HEAD[:-10],
    "should have at least": small_file()[:-1],
    "has no weights": HEAD,
    "impossible header": small_file() + bytes(4096),
    "unknown format": HEAD + numbers(1, 1, 99, 1) + b"x" * 9,
    "another version of whisper.cpp": small_file(kind="Q4_0", version=1),
    "damaged vocabulary": small_file(tokens=[*BYTE_TOKENS[:128], "\ufffd".encode()]),
    "detector of voices": b"lmgg" + numbers(10) + b"silero-16k" + bytes(100),
    "not a Whisper model": b"lmgg" + numbers(*range(1, 100)),
    "CTranslate2": numbers(6) + b"\x0c\0WhisperSpec\0" + bytes(100),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_cause(tool, written, cause):
    path = written(REFUSED[cause])
    message = tool.refusal(path)
    assert message.startswith(str(path)) and cause in message.removeprefix(str(path))


def test_other_forms_of_whisper_are_told_what_to_use(tool, written, tmp_path):
    assert "without -tdrz" in tool.refusal(written(small_file(), "ggml-small.en-tdrz.bin"))
    assert "-hf openai/whisper" in tool.refusal(written(b"PK\3\4", "small.pt"))
    written(REFUSED["CTranslate2"], "model.bin")
    assert "-hf openai/whisper" in tool.refusal(tmp_path)


def test_a_folder_stands_for_its_only_model(tool, written, tmp_path):
    written(REFUSED["detector of voices"], "ggml-silero-v6.2.0.bin")
    written(HEAD, "for-tests-ggml-tiny.bin")
    assert tool.describe(written(small_file()).parent)["metadata"]["model_type"] == "whisper"
    written(small_file(), "ggml-other.bin")
    assert "several models" in tool.refusal(tmp_path)
