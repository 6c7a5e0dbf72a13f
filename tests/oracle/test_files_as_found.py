"""Model files as downloaders, converters and Python leave them."""

import json
import math
import os
import random
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.random_models import edit_config
from support.server import Server, failure_of, run_pagoda
from support.tiny_models import WIDTH, finish, llama_tensors, write_llama, write_llama_folder

COMPLETION = {"prompt": "a", "max_tokens": 1}
INCOMPLETE = "is incomplete"


def write_zeros(path, start, end):
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(bytes(end - start))


def write_index(folder, weight_map):
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def split(folder):
    """Makes two shards of a folder's weights."""
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = [folder / f"m-{i}-of-2.safetensors" for i in (1, 2)]
    homes = {name: shards[".layers.1." in name] for name in tensors}
    for shard in shards:
        save_file({name: tensors[name] for name in tensors if homes[name] == shard}, shard)
    write_index(folder, {name: shard.name for name, shard in homes.items()})
    return shards


def write_model(folder, kind, tensors=None):
    """Returns the path to open, and that of one of its weight files."""
    if kind in ("F32", "F16", "Q8_0"):
        return (write_llama(folder / "m.gguf", tensors, matrix_type=kind),) * 2
    model = write_llama_folder(folder / "m", tensors)
    return model, model / "model.safetensors" if kind == "folder" else split(model)[int(kind[-1])]


def assert_answers(build, path):
    with Server(build, "-m", path, "-t", 1) as server:
        assert server.request("POST", "/v1/completions", COMPLETION).status == 200


def refusal_while_loading(build, path):
    result = run_pagoda(build, "serve", "--port", 0, "-m", path, "-t", 1)
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


# ---- Unfinished downloads ----

KINDS = ["F32", "F16", "Q8_0", "folder", "shard 0", "shard 1"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_file_whose_second_half_is_zeros_is_refused(build, tmp_path, kind, is_sparse):
    model, file = write_model(tmp_path, kind)
    size = file.stat().st_size
    if is_sparse:
        os.truncate(file, size // 2)
        os.truncate(file, size)
    else:
        write_zeros(file, size // 2, size)
    assert f"{file} {INCOMPLETE}" in failure_of(build, "-m", model, "-t", 1)
    assert INCOMPLETE in run_pagoda(build, "--dry-run", "-m", model).stderr


@pytest.mark.parametrize("kind", KINDS)
def test_hole_anywhere_is_found(tool, tmp_path, kind):
    model, file = write_model(tmp_path, kind)
    whole, chance = file.read_bytes(), random.Random(kind)
    for _ in range(20):
        start = chance.randrange(8192, len(whole) - 10_000)
        file.write_bytes(whole)
        write_zeros(file, start, chance.randrange(start + 10_000, len(whole) + 1))
        assert INCOMPLETE in tool.refusal(model), start


def test_zeros_that_start_between_two_tensors_are_found(tool, tmp_path):
    path = write_llama(tmp_path / "m.gguf")
    starts = {tensor.name: tensor.data_offset for tensor in gguf.GGUFReader(path).tensors}
    write_zeros(path, starts["blk.1.attn_q.weight"], path.stat().st_size)
    assert INCOMPLETE in tool.refusal(path)


def test_shard_of_which_only_the_header_came_is_refused(build, tmp_path):
    model, file = write_model(tmp_path, "shard 1")
    write_zeros(file, 8 + int.from_bytes(file.read_bytes()[:8], "little"), file.stat().st_size)
    assert f"{file} {INCOMPLETE}" in refusal_while_loading(build, model)


@pytest.mark.parametrize("dtype", ["F32", "F8_E4M3"])
def test_hole_between_the_samples_is_found_as_it_is_read(tool, tmp_path, dtype):
    weights = np.random.default_rng(0).integers(1, 100, (1024, 4096), np.uint8)
    shape = [1024, 1024 if dtype == "F32" else 4096]
    header = {
        "t": {"dtype": dtype, "shape": shape, "data_offsets": [4, 4 + weights.size]},
        "t_scale": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
    }
    text = json.dumps(header).encode().ljust(992)
    file = tmp_path / "model.safetensors"
    file.write_bytes(len(text).to_bytes(8, "little") + text + b"\0\0\x80?" + weights.tobytes())
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    write_zeros(file, 16384, 32768)
    assert "t" in tool.describe(tmp_path)["tensors"]
    assert f"{INCOMPLETE}: at byte 16384 " in tool.refusal(tmp_path, "t", "F32")


@pytest.mark.parametrize("end_mib", [2, None])
def test_missing_pieces_are_found_where_they_happen_to_be_whole_rows(tool, tmp_path, end_mib):
    path = tmp_path / "m.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(4096)
    writer.add_tensor("t", np.full((1024, 1024), 0.1, np.float32))
    finish(writer)
    write_zeros(path, 1 << 20, end_mib << 20 if end_mib else path.stat().st_size)
    assert INCOMPLETE in tool.refusal(path)


def with_zeros_of_its_own():
    tensors = llama_tensors()
    for name in "token_embd.weight", "output.weight":  # reserved tokens, and padding
        tensors[name][:1] = tensors[name][20:150] = tensors[name][160:] = 0
    for name in "attn_output", "ffn_down":  # a layer that was added, and not yet trained
        tensors[f"blk.1.{name}.weight"][:] = 0
    for name in "ffn_gate", "ffn_up", "ffn_down":  # as an expert that was pruned
        tensors[f"blk.0.{name}.weight"][:] = 0
    for name in "ffn_gate", "ffn_up":  # widened both ways
        tensors[f"blk.1.{name}.weight"][40:] = tensors[f"blk.1.{name}.weight"][:, 56:] = 0
    return tensors | {"blk.0.attn_q.bias": np.zeros(WIDTH, np.float32)}


@pytest.mark.parametrize("kind", KINDS[:5])
def test_zeros_of_a_models_own_are_no_gap(build, tmp_path, kind):
    assert_answers(build, write_model(tmp_path, kind, with_zeros_of_its_own())[0])


def test_adapter_of_zeros_is_no_gap(build, tmp_path):
    model, adapter = write_llama_folder(tmp_path / "m"), tmp_path / "a"
    adapter.mkdir()
    config = {"peft_type": "LORA", "r": 64, "lora_alpha": 64}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    names = [
        f"base_model.model.model.layers.{layer}.self_attn.q_proj.lora_{half}.weight"
        for layer in (0, 1)
        for half in "AB"
    ]
    matrices = {name: np.zeros((WIDTH, WIDTH), np.float32) for name in names}
    save_file(matrices, adapter / "adapter_model.safetensors")
    with Server(build, "-m", model, "--lora", f"a={adapter}", "-t", 1) as server:
        assert server.request("POST", "/v1/completions", COMPLETION).status == 200


def test_mebibyte_missing_from_a_real_model_is_found(build, minilm, tmp_path):
    folder = shutil.copytree(minilm, tmp_path / "m")
    write_zeros(folder / "model.safetensors", 70 << 20, 71 << 20)
    assert INCOMPLETE in refusal_while_loading(build, folder)


# ---- Numbers that are not finite ----


def test_model_loads_with_pythons_words_for_numbers_in_any_file(build, tmp_path):
    folder = write_llama_folder(tmp_path / "m")
    split(folder)
    for path in folder.glob("*.json"):
        extra = {"time_step_limit": [0.0, math.inf], "notes": {"a": -math.inf, "b": math.nan}}
        path.write_text(json.dumps(extra | json.loads(path.read_text())))
    with Server(build, "-m", folder, "-t", 1) as server:
        assert server.request("POST", "/v1/completions", COMPLETION).status == 200
        for number in math.inf, -math.inf, math.nan:
            reply = server.request("POST", "/v1/completions", COMPLETION | {"unused": number})
            assert reply.status == 400 and b"invalid JSON" in reply.body


@pytest.mark.parametrize("number", [math.inf, -math.inf, math.nan])
def test_size_that_is_not_finite_is_refused_by_name(build, tmp_path, number):
    folder = write_llama_folder(tmp_path / "m")
    edit_config(folder, hidden_size=number)
    assert "hidden_size is not a positive number" in failure_of(build, "-m", folder)


def test_words_leave_their_neighbours_alone(tool, tmp_path):
    folder = write_llama_folder(tmp_path / "m")
    (folder / "config.json").write_text('{"NaN":[1,NaN,-2,-Infinity,"Infinity",Infinity,3]}')
    assert tool.describe(folder)["metadata"] == {"NaN": [1, None, -2, None, "Infinity", None, 3]}
    for word in "1Infinity", "NaN1", "-NaN", "nan", "Inf", "+Infinity", "NaNNaN", "Infinity.0":
        (folder / "config.json").write_text(f'{{"a": {word}}}')
        assert "invalid JSON" in tool.refusal(folder), word


# ---- Stale copies ----


@pytest.mark.parametrize("home", range(3))
def test_index_decides_between_copies_of_a_tensor(tool, tmp_path, home):
    (tmp_path / "config.json").write_text("{}")
    shards = [f"m-{i}-of-3.safetensors" for i in range(3)]
    for i, shard in enumerate(shards):
        copy = np.full(2 + i, i, np.float32)
        save_file({"t": copy, f"own{i}": copy, f"unlisted{i}": copy}, tmp_path / shard)
    own = {f"own{i}": shard for i, shard in enumerate(shards)}
    write_index(tmp_path, own | {"t": shards[home]})
    assert list(tool.values(tmp_path, "t")) == [home] * (2 + home)
    assert len(tool.describe(tmp_path)["tensors"]) == 7
    write_index(tmp_path, own)
    assert "repeats the tensor t" in tool.refusal(tmp_path)


# ---- Drafters ----


def test_folder_opens_as_its_model_beside_drafters(tool, tmp_path):
    write_llama(tmp_path / "m-MTP-Q8_0.gguf", context_size=123)
    for prefix in "mtp", "Eagle3", "dflash", "dspark":
        write_llama(tmp_path / f"{prefix}-m-Q4_0.gguf")
    write_llama(tmp_path / "m-assistant.gguf", architecture="gemma4-assistant")
    assert tool.describe(tmp_path)["metadata"]["llama.context_length"] == 123
