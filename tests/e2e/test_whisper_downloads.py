"""Finding, downloading and removing Whisper's models."""

import json

import pytest
from support.pulling import REPO, contents, downloaded
from support.server import NO_HUB_CACHE, Server
from support.whisper_cpp_files import numbers, small_file

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

TAGS = ["base", "base.en", "base.en-q5_1", "large-v3-turbo"]
FILES = {f"ggml-{tag}.bin": small_file(seed) for seed, tag in enumerate(TAGS)}
VAD = b"lmgg" + numbers(10) + b"silero-16k" + bytes(100)
CONFIG = {"config.json": json.dumps({"model_type": "whisper"}).encode()}


@pytest.fixture
def names(build, client):
    def list_names(*flags):
        variables = client.environment | {"XDG_CACHE_HOME": "", **NO_HUB_CACHE}
        with Server(build, "--threads", 1, *flags, **variables) as server:
            return sorted(model["id"] for model in server.json("/v1/models")["data"])

    return list_names


@pytest.mark.parametrize(
    "reference",
    [
        [f"{REPO}:base.en"],
        [f"{REPO}:Base.EN"],
        [f"{REPO}:ggml-base.en.bin"],
        [f"https://huggingface.co/{REPO}/resolve/main/ggml-base.en.bin?download=true"],
    ],
)
def test_one_file_is_pulled_by_its_tag_or_name(hub, client, reference):
    hub.files = FILES | contents("ggml-base.en-encoder.mlmodelc.zip", "README.md")
    assert client.pull(*reference).read_bytes() == FILES["ggml-base.en.bin"]
    assert downloaded(hub) == ["ggml-base.en.bin"]


def test_without_a_tag_the_choices_are_listed(hub, client):
    hub.files = FILES
    assert client.refusal().endswith("name one after a colon: " + ", ".join(TAGS))
    assert client.refusal(f"{REPO}:huge").endswith("it has no huge, only " + ", ".join(TAGS))
    assert not hub.downloads


def test_the_only_file_needs_no_tag(hub, client):
    hub.files = {"ggml-model.bin": small_file()} | contents("pytorch_model.bin")
    assert client.pull().name == "ggml-model.bin"


def test_a_file_of_another_kind_is_refused_by_its_start(hub, client):
    hub.files = {"ggml-silero.bin": VAD + bytes(2 << 20)}
    assert "detector of voices" in client.refusal()
    assert hub.sent_bytes < 1 << 20


def test_a_repository_for_faster_whisper_is_refused(hub, client):
    hub.files = contents("config.json", "model.bin", "tokenizer.json", "vocabulary.txt")
    assert "CTranslate2" in client.refusal() and not hub.downloads


def test_pulled_files_are_listed_and_removed_one_by_one(hub, client, names):
    hub.files = FILES
    kept, removed = client.pull(f"{REPO}:base"), client.pull(f"{REPO}:base.en")
    assert names() == [f"{REPO}:base", f"{REPO}:base.en"]
    assert "there is no model" in client.remove(REPO, status=1)
    client.remove(f"{REPO}:base.en")
    assert kept.exists() and not removed.exists()
    assert names() == [f"{REPO}:base"]
    client.remove(f"{REPO}:base")
    assert not client.folder.exists()


@pytest.mark.parametrize("tokenizer", [["tokenizer.json"], ["vocab.json", "added_tokens.json"]])
def test_a_folder_is_pulled_without_its_other_forms(hub, client, names, tokenizer):
    needed = contents("model.safetensors", "generation_config.json", *tokenizer) | CONFIG
    others = contents("model.fp32-00001-of-00002.safetensors", "model.safetensors.index.fp32.json")
    others |= contents("flax_model.msgpack", "pytorch_model.bin", "vocab.json", "merges.txt")
    hub.files = needed | others | {"ggml-model.bin": small_file()}
    folder = client.pull()
    assert downloaded(hub) == sorted(needed)
    file = client.pull(f"{REPO}:model")
    assert names() == [REPO, f"{REPO}:model"]
    client.remove(REPO)
    assert list(folder.iterdir()) == [file]


def test_a_models_folder_has_only_the_files_that_are_models(names, tmp_path):
    files = {name: small_file() for name in ["ggml-base.bin", "for-tests-ggml-tiny.bin"]}
    files |= {"ggml-silero.bin": VAD, "lone/any.bin": small_file()} | contents("firmware.bin")
    files |= {f"two/ggml-{tag}.bin": small_file() for tag in ("tiny", "tiny.en")}
    for name, content in files.items():
        path = tmp_path / "models" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    expected = ["ggml-base", "lone", "two:tiny", "two:tiny.en"]
    assert names("--models-dir", tmp_path / "models") == expected
