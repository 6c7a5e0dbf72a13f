"""Revisions, pasted addresses, and the flags that stand for Hugging Face's variables."""

import pytest
from support.pulling import MODEL, REPO, contents, downloaded

pytestmark = pytest.mark.tier("check")

OTHER = "b" * 40


@pytest.fixture(autouse=True)
def branch(hub):
    hub.revisions = {"refs/pr/1": OTHER, "v1.0": OTHER}
    hub.commits = {OTHER: {MODEL: b"other" * 100, "x/m+1-Q8_0.gguf": b"eight" * 100}}


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/1", OTHER])
def test_revision_is_fetched_once_and_never_stands_in_for_main(client, hub, revision):
    path = client.pull(f"{REPO}@{revision}")
    assert path == client.folder / "snapshots" / OTHER / MODEL
    assert path.read_bytes() == b"other" * 100
    assert revision == OTHER or (client.folder / "refs" / revision).read_text() == OTHER
    assert not (client.folder / "refs/main").exists()
    hub.authorizations.clear()
    assert client.pull(f"{REPO}@{revision}", "--offline") == path
    assert "not downloaded, and --offline forbids" in client.refusal(REPO, "--offline")
    assert not hub.authorizations


def test_unknown_revision_is_named(client):
    assert f"cannot fetch {REPO}@v2: it does not exist" in client.refusal(f"{REPO}@v2")


@pytest.mark.parametrize(
    "arguments",
    [
        [f"https://huggingface.co/{REPO}/resolve/refs%2Fpr%2F1/x/m%2B1-Q8_0.gguf?download=true"],
        [f"HUB/{REPO}/blob/v1.0/x/m+1-Q8_0.gguf"],
        [f"hf.co/{REPO}@v1.0:q8_0"],
        [f"https://huggingface.co/{REPO}/tree/v1.0/", "--hf-file", "x/m+1-Q8_0.gguf"],
    ],
)
def test_address_or_flag_names_a_file(client, hub, arguments):
    path = client.pull(*(argument.replace("HUB", hub.url) for argument in arguments))
    assert path.read_bytes() == b"eight" * 100


def test_any_part_of_a_split_model_stands_for_all(client, hub):
    parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
    hub.files = contents(*parts)
    assert client.pull(f"hf.co/{REPO}/blob/main/{parts[1]}").name == parts[0]
    assert downloaded(hub) == parts


def test_token_flag_beats_the_variables(client, hub):
    client.environment |= {"HF_TOKEN": "other", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    client.pull(REPO, "--hf-token", "given")
    assert set(hub.authorizations) == {"Bearer given"}
