"""Pulling from Ollama's registry, and removing from pagoda's own store."""

import json

import pytest
from support.ollama_store import blob_path, digest_of, manifest_path, write_model
from support.pulling import MODEL, REPO, contents, files_of
from support.tiny_models import write_llama

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

START = b"GGUF\3\0\0\0"
WEIGHTS = START + contents("weights")["weights"]
NEWER = START + contents("newer")["newer"]
# The config, the first bytes of the weights, and their header come before the weights.
BEFORE_WEIGHTS = [None] * 3


def blobs_of(client):
    return set(files_of(client.store / "blobs").values())


def test_pull_stores_the_manifest_and_its_blobs_as_ollama_does(client, registry):
    manifest = registry.add("tiny:1b", model=WEIGHTS, system="Be brief.", license="")
    client.environment["HF_TOKEN"] = "secret"
    assert client.pull("tiny:1b") == blob_path(client.store, manifest["layers"][0])
    assert json.loads(manifest_path(client.store, "tiny:1b").read_text()) == manifest
    assert blobs_of(client) == set(registry.files.values())
    assert set(registry.authorizations) == {None}

    registry.downloads.clear()
    client.pull("https://ollama.com/library/TINY:1B")
    assert not registry.downloads
    assert [path.name for path in client.store.glob("manifests/*/*/*")] == ["tiny"]
    registry.paths.clear()
    client.pull("tiny:1b", "--offline")
    assert "--offline forbids the network" in client.refusal("tiny", "--offline")
    assert not registry.paths


def test_failed_pull_is_not_listed_and_is_resumed(client, registry):
    registry.add("tiny", model=WEIGHTS)
    registry.faults = [*BEFORE_WEIGHTS, "cut", 400]
    assert "HTTP status 400" in client.refusal("tiny")
    assert not manifest_path(client.store, "tiny").exists()
    assert client.pull("tiny").read_bytes() == WEIGHTS
    assert registry.downloads[-1] == (digest_of(WEIGHTS), 1000)


def test_blob_with_the_wrong_bytes_is_refused(client, registry):
    registry.add("tiny", model=WEIGHTS)
    registry.faults = [*BEFORE_WEIGHTS, "corrupt"]
    assert "does not match its checksum" in client.refusal("tiny")
    assert not manifest_path(client.store, "tiny").exists()
    assert client.remove("tiny") == "deleted 'tiny'"
    assert not blobs_of(client)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_blob_in_ollamas_store_is_not_downloaded_again(client, registry, is_damaged):
    theirs = client.home / ".ollama/models"
    blob = blob_path(theirs, write_model(theirs, "other", WEIGHTS)["layers"][0])
    content = WEIGHTS[::-1] if is_damaged else WEIGHTS
    blob.write_bytes(content)
    registry.add("tiny", model=WEIGHTS)
    assert client.pull("tiny").read_bytes() == WEIGHTS
    assert (digest_of(WEIGHTS) in dict(registry.downloads)) == is_damaged
    client.remove("tiny")
    assert "run `ollama rm other:latest`" in client.remove("other", status=1)
    assert blob.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "model", "cause"),
    [
        ("big:120b-cloud", {}, "only in Ollama's cloud"),
        ("big:1t", {"config": {"remote_host": "https://cloud.invalid"}}, "only in Ollama's cloud"),
        ("big:mlx", {"tensor": b"weights"}, "format for MLX, not GGUF"),
        ("big:st", {"model": WEIGHTS, "config": {"model_format": "safetensors"}}, "not GGUF"),
        ("big:old", {"model": b"lmgg" * 100}, "not in GGUF"),
        ("big:none", {"system": "Hi."}, "has no weights"),
    ],
)
def test_model_that_cannot_run_here_is_refused_by_name(client, registry, name, model, cause):
    registry.add(name, **model)
    refusal = client.refusal(name)
    assert f"cannot fetch {name}: " in refusal
    assert cause in refusal
    assert not list(client.store.glob("blobs/*"))


def test_unknown_architecture_is_refused_before_its_weights_are_fetched(client, registry, tmp_path):
    weights = write_llama(tmp_path / "m.gguf", architecture="novel").read_bytes() + bytes(4 << 20)
    registry.add("tiny", model=weights)
    assert "novel" in client.refusal("tiny")
    assert registry.sent_bytes < 1 << 20


def test_digest_cannot_lead_out_of_the_store(client, registry):
    registry.add("tiny", model=WEIGHTS)["layers"][0]["digest"] = "sha256:../../../x"
    assert "is not a SHA-256 digest" in client.refusal("tiny")
    assert not registry.downloads


def test_blob_stays_for_as_long_as_a_model_uses_it(client, registry):
    for name in "a", "b":
        registry.add(name, model=WEIGHTS, system=name)
        client.pull(name)
    registry.add("a", model=NEWER)
    client.pull("a")
    assert blobs_of(client) & {WEIGHTS, NEWER, b"a", b"b"} == {WEIGHTS, NEWER, b"b"}
    client.remove("a:latest")
    assert blobs_of(client) & {WEIGHTS, NEWER} == {WEIGHTS}
    assert "there is no model 'a'" in client.remove("a", "b", status=1)
    assert not blobs_of(client)


def test_no_blob_goes_while_some_manifests_cannot_be_read(client, registry, tmp_path):
    for name, weights in ("a", NEWER), ("team/b", WEIGHTS):
        registry.add(name, model=weights)
        client.pull(f"ollama.com/{name}")
    folder = manifest_path(client.store, "team/b").parent
    folder.rename(tmp_path / "elsewhere")
    folder.symlink_to(tmp_path / "unmounted")
    client.remove("a")
    assert WEIGHTS in blobs_of(client)


def test_damaged_copy_from_another_host_is_not_replaced_from_the_registry(client, registry):
    theirs, name = client.home / ".ollama/models", "models.invalid/team/tiny"
    blob_path(theirs, write_model(theirs, name, WEIGHTS)["layers"][0]).unlink()
    registry.add("team/tiny", model=NEWER)
    assert "cannot open" in client.serve(name)
    assert not registry.paths


def test_name_that_fits_both_goes_to_the_registry_only_if_the_hub_lacks_it(client, hub, registry):
    for name in REPO, "team/tiny", "team/private":
        registry.add(name, model=WEIGHTS)
    assert client.pull(REPO).name == MODEL
    assert "it has no Q8_0" in client.refusal(f"{REPO}:Q8_0")
    hub.status = 401
    assert "token is not valid" in client.refusal("team/private", "--hf-token", "expired")
    assert not registry.paths
    assert client.pull("team/tiny").read_bytes() == WEIGHTS
    assert "needs HF_TOKEN; from Ollama's registry: " in client.refusal("team/none")


def test_only_the_configured_hosts_are_reached(client, hub, registry):
    registry.add("tiny", model=WEIGHTS)
    name = f"{registry.url.removeprefix('http://')}/library/tiny"
    client.pull(name)
    assert manifest_path(client.store, name).exists()
    registry.paths.clear()
    for other in name, f"{registry.url}/{REPO}/tree/main":
        assert "is not a configured hub" in client.refusal(other, "--ollama-registry", hub.url)
    assert not registry.paths
