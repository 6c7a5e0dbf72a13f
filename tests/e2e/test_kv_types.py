"""KV pages in few bits: choosing them, what they hold, and `pagoda bench --quality`."""

import json
import re

import numpy as np
import pytest
from support.accuracy import TEXT, Pagoda
from support.gpus import ask
from support.server import Server, failure_of, run_pagoda
from support.tiny_models import llama_tensors, write_llama

STORY = "Tell me about pagodas. " * 4
PLAIN_TEXT = "One line of text.\n\nThen others, of other lengths.\n" * 4  # a token for each byte


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Heads of 32 channels. The second layer attends sharply, and so depends on its keys."""
    tensors = llama_tensors()
    tensors["blk.0.attn_output.weight"] /= 20
    tensors["blk.1.attn_q.weight"] *= 12
    return write_llama(tmp_path_factory.mktemp("wide") / "m.gguf", tensors, head_size=32)


def pool_of(server):
    pages, bits = re.search(r"(\d+) pages at ([\d.]+) bits", server.log).groups()
    return int(pages), float(bits)


@pytest.mark.parametrize(
    "flags, bits",
    [
        ("", 16),
        ("--kv-type q8", 8.5),
        ("--kv-type Q6", 6.5),
        ("--kv-type q4", 4.5),
        ("-ctk q8_0 -ctv q4_0", 6.5),
        ("--cache-type-k bf16 --kv-type q8 --cache-type-v q5_1", 11.25),
        ("--kv-type q4 --kv-layers 1=f16", 10.25),
        ("--kv-type q4 --kv-layers 0-1=q8/q4,1=q4", 5.5),
    ],
)
def test_pool_holds_more_tokens_with_fewer_bits(build, model, flags, bits):
    with Server(build, "-m", model, "--kv-memory", "8M", *flags.split()) as server:
        page_bytes = 2 * 2 * 16 * 32 * bits / 8  # layers, keys and values, tokens, channels
        assert pool_of(server) == ((8 << 20) // page_bytes, pytest.approx(bits, abs=0.06))
        assert "ignored" not in server.log


def test_settings_file_gives_each_name_its_types(build, model, tmp_path):
    text = f"[a]\nmodel = {model}\nctk = Q8_0\nkv-layers = 0 = F16 , 1 = q4 / q6,\npinned = 1\n"
    (tmp_path / "ini").write_bytes(text.replace("\n", "\r\n").encode())
    with Server(build, "--config", tmp_path / "ini") as server:
        assert pool_of(server)[1] == pytest.approx(10.75, abs=0.06)


def test_mistakes_are_refused_by_name(build, model, tiny):
    cause = "the KV type q4 needs a head size that is a multiple of 32, and layer 0 has 16"
    assert cause in failure_of(build, "-m", tiny, "-ctv", "q4_0")
    cause = "--kv-layers: there is no layer 2; the model has 0 to 1"
    assert cause in failure_of(build, "-m", model, "--kv-layers", "1-2=q8")


def test_stores_keep_pages_compressed_and_apart(build, model, tmp_path):
    answers, sizes = {}, {}
    for has_run in (False, True):
        for name in ("f16", "q4"):
            with Server(build, "-m", model, "--kv-type", name, "--kv-dir", tmp_path) as server:
                tokens, cached = ask(server, STORY)
                assert (tokens, bool(cached)) == (answers.setdefault(name, tokens), has_run)
                assert server.request("POST", "/sleep?level=2").status == 200
                sizes[name] = server.metrics()["pagoda_kv_host_bytes"]
                assert ask(server, STORY) == (tokens, 96)
    assert answers["f16"] != answers["q4"]
    assert sizes["f16"] > 3.2 * sizes["q4"] > 0  # each page has its key too


@pytest.fixture
def quality(build, tmp_path):
    def run(model, text, *flags):
        (tmp_path / "text").write_bytes(text.encode())
        return run_pagoda(build, "bench", "-m", model, "--quality", tmp_path / "text", *flags)

    return run


def report_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_figures_are_those_of_the_logits(build, model, quality):
    report = report_of(quality(model, PLAIN_TEXT, "-c", 64, "--json"))
    assert (report["scored_tokens"], report["window_tokens"]) == (3 * 31, 64)
    windows = np.frombuffer(PLAIN_TEXT.encode(), np.uint8)[: 3 * 64].reshape(3, 64)

    def logprobs(name):
        pagoda = Pagoda(build, model, kv_type=name)
        logits = np.concatenate([pagoda.logits(list(each), 0)[1][32:] for each in windows])
        return logits - np.log(np.exp(logits.astype(float)).sum(1, keepdims=True))

    exact = logprobs("f16")
    for name in ("f16", "q8", "q6", "q4"):
        own, row = logprobs(name), report["types"][name]
        chosen = own[np.arange(len(own)), windows[:, 33:].ravel()]
        assert row["perplexity"] == pytest.approx(np.exp(-chosen.mean()), rel=1e-5)
        divergence = (np.exp(exact) * (exact - own)).sum(1).mean()
        assert row["kl_divergence"] == pytest.approx(divergence, rel=0.01, abs=1e-6)
        assert row["top1_agreement"] == pytest.approx((own.argmax(1) == exact.argmax(1)).mean())


def test_suggestion_widens_the_fragile_keys_and_can_be_pasted(model, quality):
    report = report_of(quality(model, PLAIN_TEXT, "--kv-type", "q4", "--json"))
    assert list(report["types"]) == ["f16", "chosen", "suggested"]
    assert report["suggestion"] == "--kv-type q4 --kv-layers 1=q6/q4"
    assert (
        report["types"]["suggested"]["kl_divergence"] < report["types"]["chosen"]["kl_divergence"]
    )
    again = report_of(quality(model, PLAIN_TEXT, *report["suggestion"].split(), "--json"))
    assert again["types"]["chosen"] == report["types"]["suggested"]
    assert report["suggestion"] in quality(model, PLAIN_TEXT).stdout


def test_text_saved_on_windows_gives_the_same_report(model, quality):
    saved = "\ufeff" + PLAIN_TEXT.replace("\n", "\r\n")
    assert report_of(quality(model, saved, "--json")) == report_of(
        quality(model, PLAIN_TEXT, "--json")
    )


def test_quality_refuses_what_it_cannot_measure(build, model, tiny, quality):
    assert "needs at least 32 tokens" in quality(model, "Too short.").stderr
    assert "needs at least 32 tokens" in quality(model, "").stderr
    assert "needs a head size" in quality(tiny, PLAIN_TEXT).stderr
    assert (
        "needs a real model" in run_pagoda(build, "bench", "--shape", "1B", "--quality", "t").stderr
    )
    assert "missing" in run_pagoda(build, "bench", "-m", model, "--quality", "missing").stderr


def test_real_model_loses_little(build, smollm, tmp_path):
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(smollm).encode(TEXT)[:300]
    names = ("f16", "q8", "q6", "q4")
    exact, *others = (
        Pagoda(build, smollm, quantize="f32", kv_type=name).logits(tokens, 0)[1] for name in names
    )
    errors = [np.std(logits - exact - (logits - exact).mean(1, keepdims=True)) for logits in others]
    # Two bits fewer make steps four times as large. At 8 bits the queries' rounding adds as much.
    assert errors[0] * 2 < errors[1] < errors[2] / 2 < errors[0] * 12
    assert errors[2] < np.std(exact - exact.mean(1, keepdims=True)) / 8
