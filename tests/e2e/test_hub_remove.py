"""`pagoda rm` in a cache that it shares with huggingface_hub."""

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir
from support.mock_hub import blob_name
from support.ollama_store import manifest_path, write_model
from support.pulling import MODEL, REPO, SHARDS, contents, sharded_folder

pytestmark = pytest.mark.memory

EIGHT, PROJECTOR = "m-Q8_0.gguf", "mmproj-F16.gguf"
FIRST, SECOND = "a" * 40, "b" * 40


def fetch(client, hub, name, **options):
    path = hf_hub_download(REPO, name, cache_dir=client.cache, endpoint=hub.url, **options)
    with open(path, "rb") as file:
        return file.read()


def cached(client):
    """The names in each snapshot, once huggingface_hub has found no fault and no stray blob."""
    cache = scan_cache_dir(client.cache)
    assert not cache.warnings
    revisions = [revision for repo in cache.repos for revision in repo.revisions]
    linked = {file.blob_path.name for revision in revisions for file in revision.files}
    assert {path.name for path in client.folder.glob("blobs/*")} == linked
    return {each.commit_hash: {file.file_name for file in each.files} for each in revisions}


def test_one_quant_goes_and_the_projector_goes_with_the_last(client, hub):
    parts = [f"Q6_K/m-Q6_K-0000{part}-of-00002.gguf" for part in (1, 2)]
    hub.files = contents(MODEL, EIGHT, PROJECTOR, *parts)
    for quant in "", ":Q8_0", ":Q6_K":
        client.pull(REPO + quant)
    client.remove(f"hf.co/{REPO}:q6_k", REPO)
    assert cached(client) == {FIRST: {EIGHT, PROJECTOR}}
    assert fetch(client, hub, EIGHT, local_files_only=True) == hub.files[EIGHT]
    assert "there is no model" in client.remove(f"{REPO}:Q4_K_M", status=1)
    client.remove(f"{REPO}:Q8_0")
    assert not client.folder.exists()
    assert fetch(client, hub, EIGHT) == hub.files[EIGHT]
    assert cached(client) == {FIRST: {EIGHT}}


def test_each_name_that_list_shows_is_removed(client, hub, tiny):
    names = [MODEL, "Q8_0/m-Q8_0.gguf", "UD-Q8_0/m-UD-Q8_0.gguf", "m-UD-Q4_K_XL.gguf", "m.gguf"]
    hub.files = dict.fromkeys(names, tiny.read_bytes())
    for name in names:
        client.pull(f"{REPO}:{name}")

    def listed():
        table = client.start("list").communicate(timeout=30)[0]
        return [row.split()[0] for row in table.splitlines()[1:]]

    for left_count in reversed(range(len(names))):
        client.remove(name := max(listed(), key=len))
        assert name not in listed()
        assert len(listed()) == left_count
    assert not client.folder.exists()


def test_files_that_huggingface_hub_fetched_stay(client, hub):
    hub.files = sharded_folder() | contents("README.md", MODEL)
    for name in "tokenizer.json", "README.md", MODEL:
        fetch(client, hub, name)
    client.pull(REPO)
    client.pull(f"{REPO}:Q4_K_M")
    client.remove(REPO)
    assert f"`hf cache rm model/{REPO}`" in client.remove(REPO, status=1)
    assert cached(client) == {FIRST: {"tokenizer.json", "README.md", MODEL}}


def test_file_that_another_program_fetched_anew_is_no_longer_ours(client, hub):
    path = client.pull()
    path.resolve().unlink()
    path.unlink()
    fetch(client, hub, MODEL)
    assert "no record of downloading it" in client.remove(REPO, status=1)
    assert cached(client) == {FIRST: {MODEL}}


def test_blob_stays_while_another_programs_link_leads_to_it(client, hub):
    hub.revisions = {"dev": SECOND}
    client.pull()
    fetch(client, hub, MODEL, revision="dev")
    client.remove(REPO)
    assert cached(client) == {SECOND: {MODEL}}
    assert fetch(client, hub, MODEL, revision="dev", local_files_only=True) == hub.files[MODEL]


@pytest.mark.parametrize("revision", ["v1", SECOND, FIRST])
@pytest.mark.parametrize("order", [1, -1])
def test_other_revision_still_loads(client, hub, revision, order):
    hub.revisions = {"v1": SECOND}
    gone, kept = [REPO, f"{REPO}@{revision}"][::order]
    client.pull(gone)
    path = client.pull(kept)
    client.remove(gone)
    assert cached(client) == {path.parent.name: {MODEL}}
    assert client.pull(kept, "--offline") == path
    client.remove(kept)
    assert not client.folder.exists()


def test_shared_commit_keeps_its_model_beside_another_programs_files(client, hub):
    hub.files |= contents("README.md")
    fetch(client, hub, "README.md")
    path = client.pull()
    assert client.pull(f"{REPO}@{FIRST}") == path
    assert "another revision uses the same files" in client.remove(REPO, status=1)
    client.remove(f"{REPO}@{FIRST}")
    assert client.pull(REPO, "--offline") == path
    client.remove(REPO)
    assert cached(client) == {FIRST: {"README.md"}}
    assert fetch(client, hub, "README.md", local_files_only=True) == hub.files["README.md"]


def test_copies_under_older_commits_go_too(client, hub):
    hub.files = contents(MODEL, EIGHT)
    client.pull(f"{REPO}:Q8_0")
    client.pull()
    hub.commit, hub.files[MODEL] = SECOND, b"newer"
    client.pull()
    client.remove(REPO)
    assert cached(client) == {FIRST: {EIGHT}}
    assert client.pull(f"{REPO}:Q8_0", "--offline").name == EIGHT


def test_other_model_under_an_older_commit_stays(client, hub):
    hub.files = sharded_folder() | contents(EIGHT, "other-Q4_K_M.gguf")
    client.pull(f"{REPO}:Q8_0")
    client.pull(f"{REPO}:Q4_K_M")
    hub.commit, hub.files = SECOND, hub.files | contents(MODEL)
    client.pull(f"{REPO}:Q4_K_M")
    client.pull(REPO)
    client.remove(f"{REPO}:Q4_K_M", REPO)
    assert cached(client) == {FIRST: {EIGHT, "other-Q4_K_M.gguf"}}


@pytest.mark.parametrize("theirs", [SHARDS, SHARDS[:1], ["pytorch_model.bin"]])
def test_small_files_stay_beside_another_programs_weights(client, hub, theirs):
    hub.files = sharded_folder() | contents("pytorch_model.bin")
    client.pull(REPO)
    for name in SHARDS:
        link = client.folder / "snapshots" / FIRST / name
        link.resolve().unlink()
        link.unlink()
    for name in theirs:
        fetch(client, hub, name)
    before = cached(client)
    client.remove(REPO, status=1)
    assert cached(client) == before


def test_name_means_the_model_that_is_listed_under_it(client, hub, registry):
    weights = b"GGUF\3\0\0\0" + hub.files[MODEL]
    registry.add(REPO, model=weights)
    write_model(client.home / ".ollama/models", f"hf.co/{REPO}:Q4_K_M", weights)
    for first, second in (REPO, f"{REPO}:latest"), (f"{REPO}:latest", REPO):
        cached_path = client.pull(f"hf.co/{REPO}")
        client.pull(f"ollama.com/{REPO}")
        paths = {REPO: cached_path, f"{REPO}:latest": manifest_path(client.store, REPO)}
        assert "ollama rm" in client.remove(f"hf.co/{REPO}:Q4_K_M", status=1)
        client.remove(first)
        assert (paths[first].exists(), paths[second].exists()) == (False, True)
        client.remove(second)
        assert not paths[second].exists()


def test_unfinished_download_is_removed(client, hub):
    hub.faults = ["cut", 400]
    client.refusal()
    assert not scan_cache_dir(client.cache).warnings
    assert (client.folder / "blobs" / f"{blob_name(MODEL, hub.files[MODEL])}.incomplete").exists()
    client.remove(REPO)
    assert not client.folder.exists()


def test_path_is_not_deleted(client, tmp_path):
    (path := tmp_path / MODEL).touch()
    assert "it is a path" in client.remove(path, status=1)
    assert path.exists()
