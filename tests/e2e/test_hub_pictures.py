"""The files that a model needs for pictures: which are downloaded, and which it is opened with."""

import re
import shutil
import signal

import gguf
import pytest
from support.fleet import Fleet
from support.pulling import MODEL, REPO, SIDE_FILES, contents, downloaded
from support.server import failure_of, run_pagoda, wait_until
from support.tiny_models import finish

pytestmark = pytest.mark.tier("check")

PROJECTOR = "mmproj-F16.gguf"
PROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json"]


def projectors_in(log):
    return re.findall(r"the projector is (.*)", log)


@pytest.fixture
def start(build, client, hub, tiny):
    """Serves the hub's model until it is ready, and returns the log."""
    hub.files = {MODEL: tiny.read_bytes()} | contents(PROJECTOR)

    def start(*flags, **variables):
        with Fleet(build, "-hf", REPO, *flags, **client.environment, **variables) as server:
            assert server.ask(REPO) is not None
            return server.log

    return start


def pull_text_only(client):
    """Leaves the cache as a program does that knows nothing of pictures."""
    path = client.finish(client.start("pull", REPO, "--no-mmproj"))
    shutil.rmtree(client.folder / ".no_exist", ignore_errors=True)
    for name in PROCESSOR_FILES if path.is_dir() else ():
        (path / name).resolve().unlink(missing_ok=True)
        (path / name).unlink(missing_ok=True)
    return path


@pytest.mark.parametrize(
    ("model", "chosen", "others"),
    [
        (MODEL, PROJECTOR, ["mmproj-BF16.gguf", "mmproj-F32.gguf", "mmproj-Q8_0.gguf"]),
        (MODEL, "mmproj-m-bf16.gguf", ["mmproj-m-f32.gguf", "mmproj-m-Q8_0.gguf"]),
        (MODEL, "m-mmproj-f32.gguf", ["m-mmproj-q8_0.gguf"]),
        (MODEL, "m.mmproj-Q8_0.gguf", ["m.mmproj-Q4_0.gguf", "mmproj.gguf"]),
        (MODEL, "mmproj.gguf", ["mmproj-F16.gguf.sha256", "Q8_0/mmproj-F16.gguf"]),
        (MODEL, "mmproj-model-f16.gguf", ["mmproj-m-Q8_0.gguf"]),
        (f"Q4_K_M/{MODEL}", PROJECTOR, ["Q4_K_M/mmproj-Q8_0.gguf"]),
        (f"Q4_K_M/{MODEL}", f"Q4_K_M/{PROJECTOR}", [PROJECTOR, f"Q8_0/{PROJECTOR}"]),
        (MODEL, "mmproj-m-f32.gguf", ["n-Q8_0.gguf", "mmproj-n-f16.gguf", PROJECTOR]),
        (MODEL, PROJECTOR, ["m-MTP-Q8_0.gguf"]),
        (MODEL, None, ["n-Q8_0.gguf", "mmproj-n-f16.gguf"]),
    ],
)
def test_pull_takes_the_best_projector_of_its_model(client, hub, model, chosen, others):
    wanted = sorted(filter(None, [model, chosen]))
    hub.files = contents(*others, *wanted)
    assert client.pull() == client.folder / "snapshots" / hub.commit / model
    assert downloaded(hub) == wanted


def test_downloaded_projector_is_found_without_the_network(build, client, hub, start):
    path = str(client.folder / "snapshots" / hub.commit / PROJECTOR)
    assert projectors_in(start()) == [path]
    hub.authorizations.clear()
    assert projectors_in(start()) == projectors_in(start(HF_HUB_OFFLINE="1")) == [path]
    result = run_pagoda(build, "-hf", REPO, "-t", 1, "--dry-run", **client.environment)
    assert (result.returncode, projectors_in(result.stderr)) == (0, [path])
    assert not projectors_in(start("--no-mmproj"))
    assert not hub.authorizations


def test_no_mmproj_spares_the_download(client, hub, start):
    assert not projectors_in(start("--no-mmproj"))
    pull_text_only(client)
    assert set(downloaded(hub)) == {MODEL}


def test_named_projector_spares_the_download(client, hub):
    hub.files = contents(MODEL, PROJECTOR)
    client.finish(client.start("serve", "-hf", REPO, "--port", "0", "-mm", "own.gguf"), status=1)
    assert downloaded(hub) == [MODEL]


def test_copy_without_its_projector_starts_anyhow_and_is_completed(client, hub, start):
    snapshot = pull_text_only(client).parent
    hub.authorizations.clear()
    assert not projectors_in(start(HF_HUB_OFFLINE="1")) and not hub.authorizations
    hub.status = 503
    assert "starts without any files for pictures" in (log := start())
    assert not projectors_in(log) and len(hub.authorizations) == 1
    hub.status, hub.faults = 200, [404]
    assert not projectors_in(start())
    hub.commit, hub.downloads = "b" * 40, []  # the copy stays at its own commit
    assert projectors_in(start()) == [str(snapshot / PROJECTOR)]
    assert downloaded(hub) == [PROJECTOR]


def test_copy_from_an_older_commit_has_its_own_projector(client, hub, start):
    snapshot = client.pull().parent
    (client.folder / "refs/main").write_text("b" * 40)
    hub.commit, hub.faults = "b" * 40, [404]
    hub.files |= {MODEL: b"newer"}
    assert projectors_in(start()) == [str(snapshot / PROJECTOR)]


@pytest.mark.parametrize("names", [[MODEL], [*SIDE_FILES, "model.safetensors"]])
def test_hub_is_asked_only_once_for_what_it_lacks(client, hub, names):
    hub.files = contents(*names)
    pull_text_only(client)
    for is_asked in True, False:
        hub.authorizations.clear()
        client.serve()
        assert bool(hub.authorizations) == is_asked


def test_folder_gets_its_processor_files_also_later(client, hub):
    hub.files = contents(*SIDE_FILES, "chat_template.json", "model.safetensors", *PROCESSOR_FILES)
    assert {path.name: path.read_bytes() for path in client.pull().iterdir()} == hub.files
    snapshot = pull_text_only(client)
    hub.downloads.clear()
    client.serve()
    assert downloaded(hub) == PROCESSOR_FILES
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == hub.files


def test_reload_reopens_a_model_whose_projector_is_new_or_changed(build, tiny, tmp_path):
    (tmp_path / "a").mkdir()
    shutil.copy(tiny, tmp_path / "a" / MODEL)
    projector = tmp_path / "a" / PROJECTOR
    with Fleet(build, "--models-dir", tmp_path) as server:
        server.ask("a")
        for reloads, (data, count) in enumerate([(b"1", 1), (None, 1), (b"22", 2)], 1):
            if data:
                projector.write_bytes(data)
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: server.log.count("reloaded, with"), reloads)
            server.ask("a")
            wait_until(lambda: projectors_in(server.log), [str(projector)] * count)


def test_projector_given_as_the_model_is_explained(build, tmp_path):
    finish(gguf.GGUFWriter(tmp_path / PROJECTOR, "clip"))
    cause = "is a projector: give it to --mmproj, beside its model"
    assert cause in failure_of(build, "-m", tmp_path / PROJECTOR)
