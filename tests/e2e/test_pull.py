"""Downloads, against a hub on the loopback interface."""

import os
import pty
import resource
import signal
import socket
from pathlib import Path

import pytest
from support.mock_hub import MockHub
from support.pulling import (
    MODEL,
    REPO,
    SHARDS,
    SIDE_FILES,
    contents,
    downloaded,
    sharded_folder,
)

pytestmark = pytest.mark.tier("check")

# ---- Choosing files ----

QUANTS = ["m-Q4_K_M.gguf", "m-Q4_K_S.gguf", "m.f16.q8_0.gguf", "m_bf16.gguf", "m-UD-Q6_K_XL.gguf"]


@pytest.mark.parametrize(
    ("quant", "names", "chosen"),
    [
        ("", QUANTS, "m-Q4_K_M.gguf"),
        ("", ["m-F16.gguf", "m-Q2_K.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        ("", ["m-F16.gguf", "m-mxfp4.gguf"], "m-mxfp4.gguf"),
        ("", ["m-IQ2_S.gguf", "m-Q2_K.gguf", "m-Q3_K_M.gguf"], "m-Q3_K_M.gguf"),
        ("", ["a model #1?.gguf", "imatrix.gguf"], "a model #1?.gguf"),
        ("", ["m-UD-Q4_K_XL.gguf"], "m-UD-Q4_K_XL.gguf"),
        ("", ["m-UD-IQ1_S.gguf", "m-UD-Q8_K_XL.gguf", "m-UD-Q4_K_XL.gguf"], "m-UD-Q4_K_XL.gguf"),
        ("", ["m-UD-IQ2_M.gguf", "m-q5_k_l.gguf", "mmproj-F16.gguf"], "m-q5_k_l.gguf"),
        ("", ["m-UD-Q4_K_XL.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        ("", ["MTP/mtp-m-Q4_0.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"),
        ("", ["eagle3-m-Q8_0.gguf", "m-UD-Q4_K_XL.gguf"], "m-UD-Q4_K_XL.gguf"),
        (":F16", ["DFlash-F16.gguf", "dspark-F16.gguf", "a-model-F16.gguf"], "a-model-F16.gguf"),
        ("", ["m-MTP-Q4_K_M.gguf", "m-Q8_0.gguf"], "m-MTP-Q4_K_M.gguf"),
        ("", ["mtp-files/smtp-m-Q4_0.gguf"], "mtp-files/smtp-m-Q4_0.gguf"),
        (":mtp-m-Q4_0.gguf", ["mtp-m-Q4_0.gguf", "m-Q4_0.gguf"], "mtp-m-Q4_0.gguf"),
        ("", ["m-UD-IQ1_S.gguf", "m-UD-IQ3_XXS.gguf", "m-UD-IQ2_M.gguf"], "m-UD-IQ3_XXS.gguf"),
        ("", ["m-BF16.gguf", "m-NVFP4.gguf"], "m-NVFP4.gguf"),
        (":IQ2_M", ["m-IQ2_S.gguf", "m-UD-IQ2_M.gguf", "m-i1-IQ1_M.gguf"], "m-UD-IQ2_M.gguf"),
        (":UD-IQ1_S", ["m-IQ1_S.gguf", "m-UD-IQ1_M.gguf", "m-UD-IQ1_S.gguf"], "m-UD-IQ1_S.gguf"),
        (":iq2_xs", ["m.IQ2_XXS.gguf", "m.i1-IQ2_XS.gguf"], "m.i1-IQ2_XS.gguf"),
        (":q4_k_s", QUANTS, "m-Q4_K_S.gguf"),
        (":Q8_0", QUANTS, "m.f16.q8_0.gguf"),
        (":BF16", QUANTS, "m_bf16.gguf"),
        (":ud-q6_k_xl", QUANTS, "m-UD-Q6_K_XL.gguf"),
        (":m_bf16.gguf", QUANTS, "m_bf16.gguf"),
        (":F16", ["mmproj-F16.gguf", "m-BF16.gguf", "long-name-F16.gguf"], "long-name-F16.gguf"),
    ],
)
def test_quant_picks_one_file(client, hub, quant, names, chosen):
    hub.files = contents(*names)
    path = client.pull(REPO + quant)
    assert path == client.folder / "snapshots" / hub.commit / chosen
    assert path.read_bytes() == hub.files[chosen]
    assert downloaded(hub) == sorted({chosen} | {"mmproj-F16.gguf"} & set(names))


def test_every_part_of_a_split_model_is_fetched(client, hub):
    parts = [f"Q8_0/m-Q8_0-0000{i}-of-00002.gguf" for i in (1, 2)]
    hub.files = contents(*reversed(parts), MODEL)
    snapshot = client.pull(REPO + ":Q8_0").parent.parent
    assert {name: (snapshot / name).read_bytes() for name in downloaded(hub)} == contents(*parts)


@pytest.mark.parametrize("files", [contents(*SIDE_FILES, "model.safetensors"), sharded_folder()])
def test_folder_takes_only_what_is_needed(client, hub, files):
    hub.files = files | contents("README.md", "consolidated.safetensors", "onnx/config.json", MODEL)
    assert {path.name: path.read_bytes() for path in client.pull().iterdir()} == files


@pytest.mark.parametrize(
    ("quant", "names", "cause"),
    [
        (":Q4_K", QUANTS, "it has no Q4_K, only Q4_K_M, Q4_K_S, q8_0, bf16, Q6_K_XL"),
        ("", ["m-TQ1_0.gguf"], "it has no Q4_K_M, only TQ1_0"),
        ("", ["m-00001-of-00002.gguf"], "it has no m-00002-of-00002.gguf"),
        (":Q8_0", [*SIDE_FILES, "model.safetensors"], "it has no GGUF files"),
        ("", [*SIDE_FILES, "pytorch_model.bin"], "it has no GGUF or safetensors weights"),
        ("", ["config.json", "model.safetensors"], "it has no tokenizer.json"),
    ],
)
def test_repository_that_lacks_the_model_says_what_it_has(client, hub, quant, names, cause):
    hub.files = contents(*names)
    assert f"cannot fetch {REPO}: {cause}" in client.refusal(REPO + quant)


@pytest.mark.parametrize("reference", ["a/b@", "a/b/c", "../b", "a/..", "a/", "a b/c", "a--b/c@d"])
def test_malformed_reference_is_refused(client, hub, reference):
    assert "is not of the form OWNER/REPO[@REVISION][:QUANT]" in client.refusal(reference)
    assert not hub.authorizations


# ---- The cache ----


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_variables_move_the_cache(client, variable, below):
    client.environment |= {"HF_HUB_CACHE": "", variable: "~/else"}
    assert client.pull().is_relative_to(client.home / "else" / below / "models--owner--repo")


@pytest.mark.tier("test")
def test_huggingface_hub_reuses_our_download(client, hub):
    import huggingface_hub

    hub.files = sharded_folder()
    snapshot = client.pull()
    hub.downloads.clear()
    for offline in (True, False):
        assert str(snapshot / SHARDS[0]) == huggingface_hub.hf_hub_download(
            REPO,
            SHARDS[0],
            cache_dir=client.cache,
            endpoint=hub.url,
            token=False,
            local_files_only=offline,
        )
    assert not hub.downloads
    report = huggingface_hub.scan_cache_dir(client.cache)
    assert not report.warnings
    assert [(repo.nb_files, list(repo.refs)) for repo in report.repos] == [(7, ["main"])]


@pytest.mark.tier("test")
def test_we_reuse_the_download_of_huggingface_hub(client, hub):
    import huggingface_hub

    path = huggingface_hub.hf_hub_download(
        REPO, MODEL, cache_dir=client.cache, endpoint=hub.url, token=False
    )
    assert client.pull() == Path(path)
    assert downloaded(hub) == [MODEL]


def test_serve_uses_a_complete_copy_without_the_network(client, hub):
    path = client.pull()
    hub.authorizations.clear()
    assert f"{path} is not a GGUF file" in client.serve()
    assert not hub.authorizations


def test_serve_completes_a_partial_copy(client, hub):
    hub.files = sharded_folder()
    (client.pull() / SHARDS[1]).resolve().unlink()
    hub.downloads.clear()
    assert "config.json: invalid JSON" in client.serve()
    assert downloaded(hub) == [SHARDS[1]]


def test_update_fetches_only_changes_and_moves_the_ref_last(client, hub):
    hub.files = sharded_folder()
    old = client.pull()
    hub.commit, hub.files[SHARDS[1]], hub.faults, hub.downloads = "b" * 40, b"new", [404], []
    client.refusal()
    assert (client.folder / "refs/main").read_text() == old.name
    assert (client.pull() / SHARDS[1]).read_bytes() == b"new"
    assert (client.folder / "refs/main").read_text() == hub.commit
    assert set(downloaded(hub)) == {SHARDS[1]}


def test_pull_repairs_a_truncated_blob(client, hub):
    os.truncate(client.pull(), 10)
    assert client.pull().read_bytes() == hub.files[MODEL]


def test_two_pulls_at_once_download_once(client, hub):
    hub.faults = ["hold"]
    first = client.start("pull", REPO)
    assert hub.holding.wait(10)
    second = client.start("pull", REPO)
    assert "waiting for another download" in second.stderr.readline()
    hub.released.set()
    assert client.finish(first) == client.finish(second)
    assert downloaded(hub) == [MODEL]


@pytest.mark.parametrize(
    "change",
    [
        {"path": "../../../m.gguf"},
        {"path": "/m.gguf"},
        {"path": "a/../../m.gguf"},
        {"lfs": {"oid": "../" * 21 + "x"}},
        {"size": -1},
    ],
)
def test_names_from_the_hub_stay_in_the_cache(client, hub, change):
    hub.entry_changes = change
    assert "with an invalid name, hash or size" in client.refusal()
    hub.commit = "../" * 13 + "x"
    assert "no valid commit" in client.refusal()
    assert not list(client.home.iterdir())


# ---- Faults ----


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut", "cut"], [0, 1000, 2000]),
        (["cut", "ignore range"], [0, 1000]),
        ([503, 429], [0, 0, 0]),
        (["stall"], [0, 0]),
    ],
)
def test_download_survives_passing_faults(client, hub, faults, starts):
    hub.faults = faults
    client.environment["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"
    assert client.pull().read_bytes() == hub.files[MODEL]
    assert [start for _, start in hub.downloads] == starts


@pytest.mark.parametrize(
    ("size", "sound", "starts"),
    [(700, True, [700]), (5000, True, []), (700, False, [700, 0]), (6000, False, [0])],
)
def test_earlier_run_is_resumed_unless_it_left_rubbish(client, hub, size, sound, starts):
    data = hub.files[MODEL]
    client.leave_partial(MODEL, data, data[:size] if sound else bytes(size))
    assert client.pull().read_bytes() == data
    assert [start for _, start in hub.downloads] == starts


@pytest.mark.parametrize("files", [contents(MODEL), sharded_folder()])
@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "checksum"), ("overlong", "more bytes")])
def test_wrong_bytes_never_enter_the_cache(client, hub, files, fault, cause):
    hub.files, hub.faults = files, [fault]
    assert cause in client.refusal()
    assert all(blob.suffix == ".incomplete" for blob in (client.folder / "blobs").iterdir())
    client.pull()


@pytest.mark.parametrize(
    ("status", "cause"),
    [(401, "needs HF_TOKEN"), (403, "access is denied"), (404, "does not exist"), (500, "500")],
)
def test_refusal_by_the_hub_is_explained(client, hub, status, cause):
    hub.status = status
    assert cause in client.refusal()


def test_gated_repository_is_explained(client, hub):
    hub.entry_changes = {"lfs": {"oid": "*" * 64}}
    assert f"access is denied: ask for it at {hub.url}/{REPO}" in client.refusal()


def test_hub_out_of_reach_is_explained(client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = client.environment["HF_ENDPOINT"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert f"the connection to {url} failed" in client.refusal()


def test_file_too_large_for_the_disk_is_not_started(client, hub):
    hub.entry_changes = {"size": 10**18}
    assert "it needs 1.0 EB, but the disk" in client.refusal()
    assert not hub.downloads


def test_failed_write_is_explained_and_resumed(client, hub):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    assert "File too large" in client.refusal(preexec_fn=limit_file_size)
    client.pull()
    assert hub.downloads == [(MODEL, 0), (MODEL, 3000)]


# ---- Tokens and progress ----


def test_token_goes_to_the_hub_and_not_where_it_redirects(client, hub):
    client.environment["HF_TOKEN"] = "hf_test"
    with MockHub(hub.files) as storage:
        hub.redirect_url = storage.url
        client.pull()
    assert set(hub.authorizations) == {"Bearer hf_test"}
    assert storage.authorizations == [None]


def test_token_file_is_read_as_people_save_it(client, hub):
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_test\r\n")
    client.pull()
    assert set(hub.authorizations) == {"Bearer hf_test"}


def test_token_cannot_add_a_header(client):
    client.environment["HF_TOKEN"] = "hf_test\r\nX-Other: 1"
    assert "token holds a space or a special character" in client.refusal()


def test_bar_is_drawn_only_on_a_terminal(client, hub):
    hub.files = contents(MODEL, "m-Q8_0.gguf")
    log = client.start("pull", REPO + ":Q8_0").communicate(timeout=30)[1]
    assert log == "pagoda: downloading m-Q8_0.gguf (5.0 kB)\n"
    screen, terminal = pty.openpty()
    client.finish(client.start("pull", REPO, stderr=terminal))
    assert b"====] 100% of 5.0 kB" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
