"""A tower in a running server: its loading and sleeping, and the work beside it."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.torch import load_file, save_file
from support.adapters import write_adapter
from support.gguf_forms.towers import write_projector, write_text_model
from support.ollama_store import write_model
from support.pictures import CHAT, asking, fingerprint, noise, saved, showing, work_of
from support.seeing_models import random_model
from support.server import Server, reply_of, run_pagoda

FIRST, SECOND = saved(noise(1, (150, 110))), saved(noise(2, (150, 110)))
ONE, TWO = showing(FIRST, "What is this?"), showing(SECOND, FIRST)


def test_stream_flows_while_one_view_is_encoded(build, smolvlm):
    """Counted in tokens: one whole view at a time would let one or two through."""
    with Server(build, "-m", smolvlm) as server:
        fingerprint(server, showing(SECOND, detail="low"))
        stream = server.send(
            CHAT, asking(showing("Hi"), max_tokens=2000, ignore_eos=True, stream=True)
        )
        server.wait_for_metrics(requests_running=1)
        seen = server.send(CHAT, asking(showing(FIRST), max_tokens=1))
        counts = {}
        while (metrics := server.metrics())["pagoda_picture_views_total"] < 6:
            counts[metrics["pagoda_picture_views_total"]] = metrics["pagoda_generated_tokens_total"]
        assert all(counts[view + 1] - counts[view] >= 4 for view in (2, 3, 4)), counts
        stream.close(), seen.close()
        server.wait_until_idle()


@pytest.mark.memory
@pytest.mark.threads
def test_requests_may_leave_and_the_model_may_sleep_at_any_point(build, seeing):
    with Server(build, "-m", seeing("smolvlm-shape"), "-t", 2) as server:
        right = fingerprint(server, TWO, cache_salt="first")
        for index in range(12):
            body = asking(TWO, cache_salt=str(index))
            leaving, staying = server.send(CHAT, body), server.send(CHAT, body)
            for _ in range(index):
                server.metrics()
            leaving.close()
            server.json(f"/sleep?level={1 + index % 2}", {})
            assert reply_of(staying)["choices"][0]["logprobs"]["content"] == right
        server.wait_until_idle()


def test_tower_loads_at_the_first_picture_sleeps_and_counts_in_the_plan(build, smolvlm):
    def weight_mebibytes(server):
        return server.json("/props")["plan"]["shares"][0]["weight_bytes"] / 2**20

    with Server(build, "-m", smolvlm, "--no-mmproj") as server:
        assert not server.json("/props")["modalities"]["vision"]
        fingerprint(server, showing("Hi"))
        planned, resident = weight_mebibytes(server), server.mebibytes("RssAnon")
    with Server(build, "-m", smolvlm) as server:
        assert server.json("/props")["modalities"]["vision"]
        fingerprint(server, showing("Hi"))
        tower = weight_mebibytes(server) - planned
        assert tower == pytest.approx(178, rel=0.05)  # 93 million weights of two bytes
        assert server.mebibytes("RssAnon") < resident + tower / 10
        fingerprint(server, showing(FIRST, detail="low"))
        assert server.mebibytes("RssAnon") > resident + tower * 0.9
        server.json("/sleep?level=2", {})
        assert server.mebibytes("RssAnon") < tower / 2


def test_tower_that_crowds_out_the_context_is_left_out_unless_one_is_given(build, smolvlm):
    def log_of(*flags):
        result = run_pagoda(build, "serve", "-m", smolvlm, "--dry-run", "--models-memory", *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    assert re.search(
        "(?s)a context of 8192.*reads only text: the model does not fit", log_of("560M")
    )
    assert re.search("(?s)a context of 8192.*reads only text: its tower would", log_of("660M"))
    assert "reads only text" not in log_of("660M", "-c", 1024)


def test_pictures_that_no_tier_keeps_get_through_short_turns(build, seeing, tiny, tmp_path):
    (tmp_path / "seer").symlink_to(seeing("smolvlm-shape"))
    (tmp_path / "other.gguf").symlink_to(tiny)
    flags = "--models-dir", tmp_path, "--models-max", 1, "--models-turn", 1, "-t", 1
    with Server(build, *flags) as server, ThreadPoolExecutor() as pool:
        fields = {"model": "seer", "cache_prompt": False, "ignore_eos": True}
        right = fingerprint(server, TWO, **fields)
        rival = server.send(
            CHAT, asking(showing("Hi"), model="other", max_tokens=4000, ignore_eos=True)
        )
        server.wait_for_metrics(requests_running=1)
        assert pool.submit(fingerprint, server, TWO, **fields).result() == right
        assert server.metrics()["pagoda_generated_tokens_total"] < 2000
        rival.close()


def test_picture_far_ahead_in_a_prompt_holds_up_no_other(build, smolvlm):
    with Server(build, "-m", smolvlm, "--image-max-tokens", 64) as server:
        far = [server.send(CHAT, asking(showing(f"{n} " * 3500, noise(n)))) for n in range(2)]
        server.wait_for_metrics(requests_running=2)
        fingerprint(server, showing(FIRST), max_tokens=1)
        assert work_of(server)[1] == 1
        for connection in far:
            connection.close()


def test_adapter_applies_beside_pictures_unless_it_changes_the_tower(build, seeing, tmp_path):
    for name, targets in {"text": ["q_proj"], "both": ["q_proj", "qkv"]}.items():
        write_adapter(tmp_path / name, random_model("qwen3-vl"), targets=targets)
    with Server(
        build, "-m", seeing(), "--lora", f"text={tmp_path}/text,both={tmp_path}/both"
    ) as server:
        answer = fingerprint(server, ONE, model="text")
        assert answer != fingerprint(server, ONE, model="qwen3-vl")
        assert work_of(server)[1] == 1 and fingerprint(server, showing("Hi"), model="both")
        error = server.json(CHAT, asking(ONE, model="both"), 400)["error"]
        assert "changes the tower" in error["message"]


def test_tower_outlasts_a_touch_and_is_never_read_from_other_weights(build, seeing, tmp_path):
    folder = shutil.copytree(seeing(), tmp_path / "m")
    weights = folder / "model.safetensors"
    with Server(build, "-m", folder) as server:
        weights.touch()
        (folder / "generation_config.json").write_text("{}")
        right = fingerprint(server, ONE)
    with Server(build, "-m", folder) as server:
        tensors = {
            key: values * (1 + ("visual" in key)) for key, values in load_file(weights).items()
        }
        save_file(tensors, weights, {"format": "pt"})
        error = server.json(CHAT, asking(ONE), 503)["error"]
        assert "no pictures until it has been unloaded" in error["message"]
        assert fingerprint(server, showing("Hi"))
        server.json("/sleep?level=2", {})
        assert fingerprint(server, ONE) != right


def test_projector_layer_of_an_ollama_model_is_used(build, seeing, tmp_path):
    model = write_text_model(tmp_path / "m.gguf", "qwen3-vl")
    projector = write_projector(tmp_path / "mmproj.gguf", seeing(), "qwen3-vl")
    write_model(tmp_path / "store", "seeing", model, projector=projector)
    with Server(build, "-m", model, "-mm", projector) as server:
        expected = fingerprint(server, ONE)
    with Server(build, "--models-dir", tmp_path / "store") as server:
        assert fingerprint(server, ONE) == expected


def test_replaced_projector_is_taken_after_a_sleep(build, seeing, tmp_path):
    projector = write_projector(tmp_path / "mmproj.gguf", seeing(), "qwen3-vl")
    with Server(
        build, "-m", write_text_model(tmp_path / "m.gguf", "qwen3-vl"), "-mm", projector
    ) as server:
        first = fingerprint(server, ONE)
        write_projector(
            projector,
            seeing(),
            "qwen3-vl",
            lambda key: re.sub(r"ln(\d)", lambda n: f"ln{3 - int(n[1])}", key),
        )
        server.json("/sleep?level=2", {})
        assert fingerprint(server, ONE) != first
