"""Which drafter a model gets, from flags, folders and the hub, and how that is reported."""

import json
import re
import shutil
import signal

import gguf
import pytest
from support.fleet import COMPLETIONS, STORY, Fleet, text_of
from support.pulling import MODEL, REPO, SIDE_FILES, contents, downloaded, files_of, sharded_folder
from support.server import failure_of, run_pagoda, wait_until
from support.tiny_models import llama_tensors, write_llama, write_llama_folder

pytestmark = pytest.mark.tier("check")

HEAD = "mtp-m-Q8_0.gguf"
DRAFTS = "other/drafts"
FORCED = "--spec-draft-n-force", 2, "--spec-draft-n-max", 2


def drafters_in(log):
    return re.findall(r"the drafter is (.*)", log)


def plan_of(build, *flags, **variables):
    """The plan and the log of a dry run."""
    result = run_pagoda(build, "-t", 1, "--dry-run", *flags, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout, result.stderr


def with_type(files, model_type):
    return files | {"config.json": json.dumps({"model_type": model_type}).encode()}


# ---- Flags ----


def test_draft_model_is_reported_and_changes_no_answer(build, tiny):
    with Fleet(build, "-m", tiny, "-md", "nowhere.gguf", "--no-speculation") as server:
        plain = server.json(COMPLETIONS, STORY)
        assert "draft_n" not in plain["timings"] and "drafter" not in server.json("/props")["plan"]
    with Fleet(build, "-m", tiny, "-md", tiny, *FORCED) as server:
        reply = server.json(COMPLETIONS, STORY)
        assert text_of(reply) == text_of(plain)
        drafted, kept = reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]
        assert 0 < kept <= drafted
        server.wait_for_metrics(drafted_tokens_total=drafted, kept_drafted_tokens_total=kept)
        plan = server.json("/status")["slots"][0]["plan"]
        assert plan["drafter"] == "draft model"
        assert 0 < plan["drafter_bytes"] < plan["weight_bytes"]
        assert re.search(r"drafter +[\d.]+  of those: draft model", server.log)
        assert drafters_in(server.log) == [str(tiny)]


def test_draft_model_needs_the_models_tokens(build, tmp_path):
    def write(name, *tokens):
        more = [(spelling, gguf.TokenType[kind]) for spelling, kind in tokens]
        return write_llama(tmp_path / f"{name}.gguf", more_tokens=more)

    model = write("model", ("<think>", "CONTROL"), ("cat", "NORMAL"))
    for alike in (
        write("padded", ("<spare>", "CONTROL"), ("[PAD260]", "UNUSED")),
        write_llama_folder(tmp_path / "shorter"),
    ):
        assert "of those: draft model" in plan_of(build, "-m", model, "-md", alike)[0]
    other = write("other", ("<think>", "CONTROL"), ("dog", "NORMAL"))
    assert failure_of(build, "-m", model, "-md", other).endswith(
        f'{other} has another tokenizer: its token 260 is "dog", and the model\'s is "cat"'
    )


def test_drafter_that_is_asked_for_must_be_there(build, tiny):
    assert "nowhere.gguf" in failure_of(build, "-m", tiny, "-md", "nowhere.gguf")
    assert "drafter" in failure_of(build, "-m", tiny, "--spec-type", "draft-simple")
    flags = "-m", tiny, "-md", tiny, "--spec-type", "draft-self"
    assert '"draft model", which --spec-type leaves out' in failure_of(build, *flags)


def test_drafters_that_only_llama_server_has_are_left_out(build, tiny, tmp_path):
    dflash = write_llama(tmp_path / "d.gguf", architecture="dflash")
    for flags, warning in [
        (["-md", dflash], "is not used: pagoda has no DFlash"),
        (["-md", "nowhere.gguf", "--spec-type", "draft-dspark"], "has no draft-dflash or draft-ds"),
    ]:
        plan, log = plan_of(build, "-m", tiny, *flags)
        assert "draft model" not in plan and log.count(warning) == 1


# ---- Folders ----


def test_found_drafter_that_is_unusable_is_left_out_unless_asked_for(build, tiny, tmp_path):
    shutil.copy(tiny, tmp_path / MODEL)
    (tmp_path / HEAD).write_bytes(b"noise")
    _, log = plan_of(build, "-m", tmp_path)
    assert log.count(f"{tmp_path / HEAD} is not used: ") == 1 and not drafters_in(log)
    assert HEAD in failure_of(build, "-m", tmp_path, "--spec-type", "draft-mtp")


def test_found_drafter_that_does_not_fit_is_left_out(build, tiny, tmp_path):
    shutil.copy(tiny, tmp_path / MODEL)
    shutil.copy(tiny, tmp_path / HEAD)
    flags = "-m", tmp_path, "-c", 4096, "--kv-memory", "1.5M"
    assert drafters_in(plan_of(build, "-m", tmp_path)[1])
    plan, log = plan_of(build, *flags)
    assert "draft model" not in plan and log.count("warning") == 1
    failure_of(build, *flags, "-md", tmp_path / HEAD)


def test_drafter_sleeps_and_is_read_anew_once_it_has_changed(build, tiny, tmp_path):
    drafter = shutil.copy(tiny, tmp_path / "drafter.gguf")
    with Fleet(build, "-m", tiny, "-md", drafter, "--spec-type", "draft-simple", *FORCED) as server:

        def ask():
            reply = server.json(COMPLETIONS, STORY | {"temperature": 0})
            server.order("/sleep?level=2")
            return text_of(reply), reply["timings"]["draft_n_accepted"]

        text, kept = ask()
        assert kept > 0 and ask() == (text, kept)
        drafter.touch()
        assert ask() == (text, kept)
        write_llama(drafter, llama_tensors(seed=1), context_size=4096)
        later_text, later_kept = ask()
        assert later_text == text and later_kept < kept


def test_reload_reopens_a_model_whose_drafter_is_new(build, tiny, tmp_path):
    shutil.copy(tiny, tmp_path / "m.gguf")
    with Fleet(build, "--models-dir", tmp_path) as server:
        answer = server.ask("m")
        shutil.copy(tiny, tmp_path / HEAD)
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("reloaded, with")
        assert server.ask("m") == answer
        wait_until(lambda: drafters_in(server.log), [str(tmp_path / HEAD)])


# ---- The hub ----


@pytest.fixture
def start(build, client):
    """Serves a model until it has answered, and returns the log."""

    def start(*flags, **variables):
        with Fleet(build, *flags, **client.environment, **variables) as server:
            server.ask(REPO)
            return server.log

    return start


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ([], ["mtp-m-Q4_0.gguf"]),
        (["--spec-type", "draft-eagle3"], ["eagle3-m.gguf"]),
        (["--spec-type", "ngram"], []),
        (["--no-speculation"], []),
        (["-hfd", f"{REPO}:Q8_0"], [HEAD]),
        (["-hfd", f"{REPO}:eagle3-m.gguf"], ["eagle3-m.gguf"]),
        (["-hfd", f"{REPO}:Q8_0", "--spec-type", "draft-simple"], ["m-Q8_0.gguf"]),
        (["-hfd", f"{REPO}:Q8_0", "--no-speculation"], []),
    ],
)
def test_pull_takes_the_drafter_that_serve_would_use(client, hub, flags, wanted):
    heads = "mtp-m-Q4_0.gguf", HEAD, "eagle3-m.gguf", "dflash-m.gguf"
    hub.files = contents(MODEL, "m-Q8_0.gguf", *heads)
    assert client.finish(client.start("pull", REPO, *flags)).name == MODEL
    assert downloaded(hub) == sorted([MODEL, *wanted])


def test_copy_without_its_head_starts_anyhow_and_is_completed(build, client, hub, tiny, start):
    other = write_llama(client.home / HEAD, llama_tensors(seed=1))
    hub.files = {MODEL: tiny.read_bytes(), HEAD: other.read_bytes()}
    head = client.finish(client.start("pull", REPO, "--no-speculation")).with_name(HEAD)
    hub.faults = [404]
    log = start("-hf", REPO)
    assert "starts without its drafter" in log and not drafters_in(log)
    assert drafters_in(start("-hf", REPO)) == [str(head)]
    hub.authorizations.clear()
    assert drafters_in(start("-hf", REPO)) == [str(head)]
    assert drafters_in(plan_of(build, "-hf", REPO, **client.environment)[1]) == [str(head)]
    assert not hub.authorizations


def test_draft_model_comes_from_the_hub_and_then_the_cache(
    build, client, hub, tiny, start, tmp_path
):
    flags = "-m", tiny, "-hfd", DRAFTS
    hub.repositories[DRAFTS] = None
    assert f"cannot fetch {DRAFTS}" in failure_of(build, *flags, **client.environment)
    hub.repositories[DRAFTS] = files_of(write_llama_folder(tmp_path / "folder"))
    snapshot = [str(client.cache / "models--other--drafts/snapshots" / hub.commit)]
    assert drafters_in(start(*flags)) == snapshot
    hub.authorizations.clear()
    assert drafters_in(start(*flags)) == drafters_in(start(*flags, HF_HUB_OFFLINE="1")) == snapshot
    assert not hub.authorizations


def test_head_needs_no_tokenizer_and_no_architecture_of_a_model(client, hub):
    hub.repositories[DRAFTS] = with_type(contents("model.safetensors"), "a_head")
    client.finish(client.start("pull", REPO, "-hfd", DRAFTS))
    assert downloaded(hub) == ["config.json", MODEL, "model.safetensors"]


def test_folder_gets_its_mtp_file_from_outside_the_index(client, hub):
    hub.files = sharded_folder() | contents("mtp.safetensors")
    assert files_of(client.pull()) == hub.files


@pytest.mark.parametrize(
    ("model_type", "is_taken"), [("gemma4_assistant", True), ("gemma4", False), (None, False)]
)
def test_gemma_gets_the_assistant_of_its_name_and_nothing_else(client, hub, model_type, is_taken):
    hub.files = with_type(contents(*SIDE_FILES, "model.safetensors"), "gemma4")
    assistant = with_type({"model.safetensors": b"weights"}, model_type)
    hub.repositories[f"{REPO}-assistant"] = model_type and assistant
    process = client.start("pull", REPO)
    _, log = process.communicate(timeout=30)
    assert process.returncode == 0 and "warning" not in log
    weights = client.cache.glob("models--owner--repo-assistant/snapshots/*/model.safetensors")
    assert [path.read_bytes() for path in weights] == [b"weights"] * is_taken
    hub.authorizations.clear()
    client.serve()
    assert not hub.authorizations
