"""Ollama's layouts of GGUF give the bits of the standard ones. test_model_keys.py has its keys."""

import subprocess

import gguf
import numpy as np
import pytest
from support.accuracy import Pagoda
from support.draft_heads import write_pair
from support.draft_heads.mtp import write_mtp_gguf
from support.families import FAMILIES
from support.gguf_forms import ollama, write_gguf
from support.gguf_forms.towers import limit_flags, write_projector, write_text_model
from support.pictures import CHAT, asking, noise, showing
from support.random_models import PROMPT, write_folder
from support.seeing_models import HALVES
from support.server import Server
from support.tiny_models import add_byte_tokenizer

BLOB = "sha256-" + "0123456789abcdef" * 4
TOKENS = [token % 256 for token in PROMPT[:70]]


def as_qwen3_5(writer):
    ollama.rename(writer, {"qwen3next": "qwen35moe", "dt.bias": "dt"})


def with_empty_tables(writer):
    for table in "long", "short":
        writer.add_tensor(f"rope_factors_{table}.weight", np.zeros(0, "f4"))


def as_omni(writer):
    ollama.rename(writer, {"nemotron_h_moe": "nemotron_h_omni"})
    ollama.set_keys(writer, {"audio.scale_input": True, "vision.projector.scale_factor": 2})
    for name in "a.blk.0.attn_norm.weight", "v.position_embd", "mm.norm.weight":
        writer.add_tensor(name, np.ones(8, "f4"))


@pytest.mark.parametrize(
    "name, standard, variant",
    [
        ("gpt-oss", ollama.quantize_experts, ollama.as_first_gpt_oss),
        ("qwen3-next", None, as_qwen3_5),
        ("phi3", None, with_empty_tables),
        ("phi3-long", None, lambda writer: ollama.set_keys(writer, {"rope.dimension_count": 32})),
        ("nemotron-latent-moe", None, as_omni),
    ],
)
def test_blob_gives_the_same_bits(build, tmp_path, name, standard, variant):
    folder = write_folder(tmp_path / "folder", FAMILIES[name])
    files = (
        write_gguf(tmp_path / "m.gguf", folder, standard),
        write_gguf(tmp_path / BLOB, folder, variant),
    )
    first, second = (Pagoda(build, file).logits(TOKENS, 0)[1] for file in files)
    assert first.std() > 0.1 and np.array_equal(first, second)


def test_override_may_name_the_architecture_as_the_file_does(build, tmp_path):
    def edit(writer):
        add_byte_tokenizer(writer)
        ollama.as_first_gpt_oss(writer)

    blob = write_gguf(tmp_path / BLOB, write_folder(tmp_path / "f", FAMILIES["gpt-oss"]), edit)
    with Server(
        build, "-m", blob, "-t", 1, "--override-kv", "gptoss.context_length=int:320"
    ) as server:
        assert server.json("/props")["default_generation_settings"]["n_ctx"] == 320


@pytest.mark.parametrize("name", ["qwen3.5", "qwen3.5-moe"])
def test_mtp_layer_under_a_folders_names_drafts_the_same(build, tmp_path, name):
    def drafts(model):
        command = [build / "tests/tools/drafts", "-n", 4, "-o", tmp_path / "logits", model, *TOKENS]
        printed = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True)
        assert printed.stdout.startswith("MTP"), printed.stderr
        return (tmp_path / "logits").read_bytes()

    folder = write_pair(tmp_path, name).model
    blob = write_mtp_gguf(tmp_path / BLOB, folder, then=lambda w: ollama.with_mtp_apart(w, folder))
    assert "mtp.fc.weight" in {tensor.name for tensor in gguf.GGUFReader(blob).tensors}
    assert drafts(blob) == drafts(write_mtp_gguf(tmp_path / "m.gguf", folder))


# ---- Towers ----

PICTURE = asking(showing("Look: ", noise(1, (230, 133))), max_tokens=3, top_logprobs=5)


def answer(build, *flags):
    with Server(build, *flags, "-t", 1) as server:
        return server.json(CHAT, PICTURE)["choices"][0]["logprobs"]["content"]


@pytest.mark.parametrize(
    "name", ["gemma3", "gemma4-small", "qwen3-vl", "qwen3-vl-moe", "qwen3.5", "mistral-small"]
)
def test_tower_in_the_blob_sees_as_a_projector_does(build, seeing, tmp_path, name):
    def add_colours(writer):  # the published Gemma 3 has the usual ones, and this one has not
        ollama.set_keys(writer, {f"vision.{key}": value for key, value in HALVES.items()})

    folder, edit = seeing(name), add_colours if name == "gemma3" else None
    blob = ollama.write_with_tower(tmp_path / BLOB, folder, name, edit)
    projector = write_projector(tmp_path / "mmproj.gguf", folder, name)
    standard = "-m", write_text_model(tmp_path / "m.gguf", name), "--mmproj", projector
    flags = limit_flags(name)
    assert answer(build, "-m", blob, *flags) == answer(build, *standard, *flags)


def test_qwen3_vl_without_sections_has_the_published_ones(build, seeing, tmp_path):
    def write(name, sections):
        def edit(writer):
            ollama.set_keys(writer, {"rope.mrope_section": sections})

        return ollama.write_with_tower(tmp_path / name, seeing("qwen3-vl"), "qwen3-vl", edit)

    assert answer(build, "-m", write("a", None)) == answer(build, "-m", write("b", [24, 20, 20]))


@pytest.mark.parametrize(
    "name, edit, cause",
    [
        ("qwen3.5", lambda w: ollama.take(w, "v.blk.1.attn_k.weight"), "attn_k.weight is missing"),
        ("gemma4-large", lambda w: w.add_tensor("v.clamp_data", np.ones(88, "f4")), "v.clamp_data"),
    ],
)
def test_tower_that_cannot_be_used_leaves_the_text_model(
    build, seeing, tmp_path, name, edit, cause
):
    blob = ollama.write_with_tower(tmp_path / BLOB, seeing(name), name, edit)
    with Server(build, "-m", blob, "-t", 1) as server:
        assert cause in server.log
        assert server.json(CHAT, asking(showing("Hi"), max_tokens=1))["choices"]
