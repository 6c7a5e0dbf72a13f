"""A draft model and a 4-bit copy change no answer, and their pages are right wherever they were.

A model that drafts for itself, in the same format, computes the same bits. So each greedy guess has
to hold, and one that does not shows a fault in the drafter's keys and values.
test_draft_heads.py has the heads.
"""

import functools
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.agent_turns import TEMPLATE
from support.draft_requests import GREEDY, PROMPTS, answers, complete
from support.server import Server, failure_of, run_pagoda
from support.tiny_models import (
    VOCABULARY_SIZE,
    WIDTH,
    add_byte_tokenizer,
    llama_tensors,
    write_llama,
)
from support.turns import user

LETTERS = {"logit_bias": {ord(letter): 30 for letter in "cdfghjkmpqvwxyz"}}
FORCED, COPY = ("--spec-draft-n-force", 3), ("--spec-type", "draft-self")
DRAFTED, KEPT = "pagoda_drafted_tokens_total", "pagoda_kept_drafted_tokens_total"


# These two import what needs torch only when they are called: `make check` has no torch.
def write_family(folder, name):
    from support.families import FAMILIES
    from support.random_models import write_folder

    return write_folder(folder, FAMILIES[name])


def convert(path, folder):
    from support.gguf_forms import write_gguf

    return write_gguf(path, folder, add_byte_tokenizer)


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        if name == "llama":
            return write_llama(folder / "m.gguf", chat_template=TEMPLATE)
        source = write_family(folder / "f", name)
        return convert(folder / "m.gguf", source)

    return write


def check_answers(build, flags, drafter):
    """Alone, and in a crowd with short steps and too few pages. Returns the share that held."""
    flags = *flags, "-c", 208, "-t", 1
    with Server(build, *flags, "--no-speculation") as server:
        expected = answers(server)
    with Server(build, *flags, *drafter, *FORCED, "-np", 1) as server:
        assert answers(server) == expected
        alone = server.wait_until_idle()
        pool_bytes = server.json("/status")["slots"][0]["plan"]["pool_bytes"]
    tight = "-b", 19, "--kv-memory", pool_bytes, "--kv-host-memory", "64M"
    with Server(build, *flags, *drafter, *FORCED, *tight) as server, ThreadPoolExecutor(6) as pool:
        assert answers(server, pool.map) == expected
        server.json("/sleep?level=2", {})
        assert answers(server, pool.map) == expected
    assert alone[DRAFTED] > 50
    return alone[KEPT] / alone[DRAFTED]


# The reference device, like a GPU, has two batches under way.
@pytest.mark.memory
@pytest.mark.parametrize(
    "name, flags",
    [
        pytest.param("llama", (), marks=[pytest.mark.tier("check"), pytest.mark.threads]),
        ("llama", ("--device", "reference")),
        ("gemma4-moe", ("--kv-type", "q8")),
        ("phi3-long", ()),
        ("deepseek3", ()),
        ("qwen3.5", ()),
        ("granite-hybrid", ()),
    ],
)
def test_copy_changes_no_answer(build, model_of, name, flags):
    assert 0 < check_answers(build, ("-m", model_of(name), *flags), COPY) < 1


@pytest.mark.memory
@pytest.mark.parametrize(
    "name, drafter, flags",
    [
        pytest.param("llama", "llama", (), marks=[pytest.mark.tier("check"), pytest.mark.threads]),
        ("llama", "gemma4", ("--device", "reference")),
        ("phi3", "glm4.7-flash", ("--kv-type", "q4")),
        ("phi3-long", "qwen3-moe", ()),
        ("qwen3.5", "gemma3", ()),
        ("lfm2", "phi3-long", ()),
    ],
)
def test_draft_model_changes_no_answer(build, model_of, name, drafter, flags):
    assert 0 < check_answers(build, ("-m", model_of(name), *flags), ("-md", model_of(drafter))) < 1


@pytest.mark.memory
@pytest.mark.parametrize("larger", ["model", "drafter"])
def test_vocabularies_may_be_padded_to_different_sizes(build, model_of, tmp_path, larger):
    tensors = llama_tensors()
    for name in ("token_embd.weight", "output.weight"):
        more = np.random.default_rng(1).standard_normal((512 - VOCABULARY_SIZE, WIDTH)) / 8
        tensors[name] = np.concatenate([tensors[name], more.astype(np.float32)])
    pair = [write_llama(tmp_path / "padded.gguf", tensors), model_of("llama")]
    model, drafter = pair[:: 1 if larger == "model" else -1]
    assert 0 < check_answers(build, ("-m", model), ("-md", drafter)) < 1


def twins(model):
    return "-m", model, "--quantize", "q8_0", "-md", model, "--spec-type", "draft-simple", *FORCED


def check_all_held(reply):
    """The token that fills an answer needs no row, so it is never drafted."""
    timings = reply["timings"]
    assert timings.get("draft_n") == timings.get("draft_n_accepted")
    return timings["cache_n"], timings.get("draft_n", 0)


@pytest.mark.parametrize(
    "name, device", [("llama", "cpu"), ("llama", "reference"), ("gemma3", "cpu")]
)
def test_draft_models_pages_are_right_in_a_crowd(build, model_of, name, device):
    """Steps with prompts have no drafts, so there the draft model falls behind."""
    flags = *twins(model_of(name)), "--device", device, "-t", 1, "-c", 400, "-b", 13
    with Server(build, *flags) as server, ThreadPoolExecutor(6) as pool:
        ask = functools.partial(complete, server, fields=GREEDY | {"max_tokens": 150})
        assert sum(check_all_held(reply)[1] for reply in pool.map(ask, PROMPTS * 2)) > 300


@pytest.mark.tier("check")
def test_draft_models_pages_are_cached_and_sleep(build, model_of, tmp_path):
    flags = *twins(model_of("llama")), "-t", 1, "--kv-dir", tmp_path
    with Server(build, *flags) as server:
        text = complete(server, PROMPTS[0], GREEDY | LETTERS)["choices"][0]["text"]
        longer = PROMPTS[0] + list(text.encode())
        for level in (1, 2):
            server.json(f"/sleep?level={level}", {})
            cached_count, drafted_count = check_all_held(complete(server, longer, GREEDY))
            assert cached_count == 112 and drafted_count > 30
    with Server(build, *flags) as server:
        cached_count, drafted_count = check_all_held(complete(server, longer, GREEDY))
        assert cached_count == 112 and drafted_count > 30


def test_draft_model_follows_a_forecast(build, model_of):
    with Server(build, *twins(model_of("llama")), "-t", 1) as server:
        body = GREEDY | LETTERS | {"max_tokens": 90, "reasoning_budget": 20}
        messages = [user("Hello")]
        answer = server.json("/v1/chat/completions", body | {"messages": messages})
        server.wait_until_idle()
        assert server.wait_for_metrics(forecasts_waiting=0)["pagoda_precomputed_tokens_total"]
        messages += [answer["choices"][0]["message"], user("Go on")]
        body = GREEDY | LETTERS | {"max_tokens": 40, "messages": messages}
        cached_count, drafted_count = check_all_held(server.json("/v1/chat/completions", body))
        assert cached_count >= 64 and drafted_count > 20


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_copy_carries_a_recurrent_state_along_its_draft(build, tmp_path, device):
    """With weights that 4 bits hold, the copy differs only in how it rounds its inputs."""
    source = write_family(tmp_path / "f", "granite-hybrid")
    kind, tensors = gguf.GGMLQuantizationType.Q4_0, load_file(source / "model.safetensors")
    for name, tensor in tensors.items():
        if tensor.ndim == 2 and tensor.shape[1] % 256 == 0:  # the copy is Q4_K
            tensors[name] = np.sign(tensor) * tensor.std()
        elif tensor.ndim == 2 and tensor.shape[1] % 32 == 0:
            tensors[name] = gguf.dequantize(gguf.quantize(tensor, kind), kind)
    save_file(tensors, source / "model.safetensors")
    model = convert(tmp_path / "m.gguf", source)
    three = *FORCED, "--spec-draft-n-max", 3
    with Server(build, "-m", model, "-c", 400, "-t", 1, "-dev", device, *COPY, *three) as server:
        body = GREEDY | {"max_tokens": 200, "frequency_penalty": 0.01}
        timings = complete(server, PROMPTS[0], body)["timings"]
    assert timings["draft_n_accepted"] > 0.8 * timings["draft_n"] > 100


def test_copy_shares_the_models_stored_pages(build, model_of, tmp_path):
    flags = "-m", model_of("llama"), "-t", 1, "--kv-dir", tmp_path
    with Server(build, *flags, *COPY, *FORCED) as server:
        expected = complete(server, PROMPTS[0], {})["choices"]
    with Server(build, *flags, "--no-speculation") as server:
        reply = complete(server, PROMPTS[0], {})
    assert (reply["choices"], reply["timings"]["cache_n"]) == (expected, 64)


def test_drafter_draws_with_the_samplers_random_numbers(build, model_of):
    """Random weights spread a token's chance so widely that two draws agree once in a hundred."""
    with Server(
        build, "-m", model_of("llama"), "-t", 1, *COPY, "--spec-draft-n-force", 1
    ) as server:
        timings = complete(server, PROMPTS[0], {"temperature": 1, "max_tokens": 300})["timings"]
    assert timings["draft_n_accepted"] > 30


def test_drafter_that_never_hits_is_left_alone(build, model_of, tmp_path):
    stranger = write_llama(tmp_path / "stranger.gguf", llama_tensors(1))
    flags = "-m", model_of("llama"), "-md", stranger, "--spec-type", "draft-simple", "-t", 1
    with Server(build, *flags) as server:
        complete(server, PROMPTS[0], {"max_tokens": 200})
        assert complete(server, PROMPTS[1], {"max_tokens": 500})["timings"].get("draft_n", 0) < 50


def test_recurrent_draft_model_is_left_out(build, model_of):
    with Server(build, "-m", model_of("llama"), "-md", model_of("lfm2"), "-t", 1) as server:
        assert "drafter" not in server.json("/props")["plan"]
        assert "a recurrent model cannot draft" in server.log


def test_draft_model_with_too_few_positions_is_left_out(build, model_of, gpt2):
    plan = functools.partial(run_pagoda, build, "serve", "--dry-run", "-md", gpt2, "-m")
    assert "draft model" in plan(gpt2).stdout
    longer = plan(model_of("llama"))
    assert "it has only 1024 positions" in longer.stderr and "draft model" not in longer.stdout


def test_embedder_and_models_that_wake_often_get_no_copy(build, smollm, gpt2):
    plan = functools.partial(run_pagoda, build, "serve", "--dry-run", "-m", smollm)
    assert "4-bit copy" in plan().stdout
    embedder = plan("--pooling", "last")
    sleeper = plan("--sleep-idle-seconds", 60)
    in_turns = plan("-m", gpt2, "--models-max", 1)
    for result in embedder, sleeper, in_turns:
        assert result.returncode == 0 and "4-bit copy" not in result.stdout
    assert "4-bit copy" in plan("--sleep-idle-seconds", 60, *COPY).stdout


def test_copy_needs_float_weights(build, model_of):
    assert "no float" in failure_of(build, "-m", model_of("llama"), "--quantize", "q8_0", *COPY)


def test_real_float_model_gets_a_copy_only_where_there_is_room(build, smollm):
    question = {"messages": [user("Explain why the sky is blue.")], "max_tokens": 40, "seed": 1}
    question |= {"temperature": 0.7, "logprobs": True}
    flags = "-m", smollm, "-c", 512, "-np", 1
    with Server(build, *flags, *FORCED) as server:
        plan = server.json("/props")["plan"]
        reply = server.json("/v1/chat/completions", question)
    assert plan["drafter"] == "4-bit copy" and plan["drafter_bytes"] < plan["weight_bytes"] / 3
    assert reply["timings"]["draft_n_accepted"] > 12
    room = (
        plan["weight_bytes"] + plan["batch_bytes"] + plan["pool_bytes"] - plan["drafter_bytes"] // 2
    )
    with Server(build, *flags, "--models-memory", room) as server:
        assert "drafter" not in server.json("/props")["plan"]
        assert server.json("/v1/chat/completions", question)["choices"] == reply["choices"]
