"""A server finds models where other programs keep them, and gives each a context of use."""

import shutil

import pytest
from support.fleet import STORY, Fleet
from support.server import run_pagoda
from support.tiny_models import llama_tensors, write_llama, write_llama_folder

pytestmark = pytest.mark.tier("check")


def test_aliases_answer_from_one_model_that_loads_at_the_start(build, tiny):
    with Fleet(build, "-m", tiny, "-a", "chat,code") as server:
        assert server.statuses() == {name: {"value": "loaded"} for name in ("chat", "code")}
        assert server.ask("chat") == server.ask("code") == server.ask("any other")
        assert server.json("/v1/completions", STORY | {"model": "code"})["model"] == "code"
        assert server.json("/props")["model_alias"] == "chat"
        assert server.log.count("the plan for") == 1


def test_models_of_lm_studio_and_of_the_hugging_face_cache_answer(build, tmp_path):
    repository = tmp_path / "models" / "publisher" / "repo-GGUF"
    repository.mkdir(parents=True)
    for seed, quant in enumerate(["Q4_K_M", "Q8_0"]):
        write_llama(repository / f"repo-{quant}.gguf", llama_tensors(seed))
    write_llama(repository / "repo-helper-F16.gguf", architecture="gemma4-assistant")
    cached = tmp_path / "models" / "hub" / "models--owner--name"
    snapshot = cached / "snapshots" / "c0ffee"
    snapshot.mkdir(parents=True)
    for blob in write_llama_folder(cached / "blobs", llama_tensors(2)).iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    names = ["owner/name", "publisher/repo-GGUF:Q4_K_M", "publisher/repo-GGUF:Q8_0"]
    with Fleet(build, "--models-dir", tmp_path / "models") as server:
        assert list(server.statuses()) == names
        assert len(set(map(server.ask, names))) == 3
        assert server.json(f"/v1/models/{names[1]}")["id"] == names[1]


def test_models_take_a_useful_context_from_the_host_tier(build, tiny, tmp_path):
    """A host tier of this size leaves the models no budget of their own."""
    for name in "ab":
        shutil.copy(tiny, tmp_path / f"{name}.gguf")
    (tmp_path / "p.ini").write_text("models-dir = .\n[a]\npinned = true\n")
    with Fleet(build, "--config", tmp_path / "p.ini", "--kv-host-memory", "100000G") as server:
        assert server.ask("a") == server.ask("b") and server.awake() == "ab"
        assert server.log.count("a context of 4096 tokens") == 2
        assert "a context of only" not in server.log


def test_short_context_gets_a_warning_unless_it_was_asked_for(build, tiny):
    command = "serve", "--dry-run", "-m", tiny, "--kv-memory", "256K"
    assert "a context of only 1024 tokens" in run_pagoda(build, *command).stderr
    assert "warning" not in run_pagoda(build, *command, "-c", 512).stderr
