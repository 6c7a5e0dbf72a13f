"""Whole quantized models against transformers, which gets their weights as floats."""

import random
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers
from bench.make_model import random_matrix
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file
from support.accuracy import Distance, Oracle, Pagoda, WorstRoundingCache, compare
from support.gguf_forms import write_gguf
from support.random_models import LLAMA, TOKENS, VOCABULARY_SIZE, edit_config, write_folder

# GGUF keeps the order of Qwen2's rows, so a matrix is the same in both kinds of file.
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
CONFIG = transformers.Qwen2Config(**TOKENS | LLAMA | SIZES, num_key_value_heads=2)
PROMPT = random.Random(0).choices(range(VOCABULARY_SIZE), k=40)


class Int8Oracle(Oracle):
    """Its tolerance also moves each matrix's input, up or down, by the most that int8 could."""

    def __init__(self, folder, block_width):
        super().__init__(folder)
        self.block_width, self.generator = block_width, torch.Generator().manual_seed(0)

    def disturb(self, _, inputs):
        blocks = inputs[0].reshape(-1, self.block_width)
        signs = 2 * torch.randint(2, blocks.shape, generator=self.generator) - 1
        return (blocks + signs * blocks.abs().amax(1, keepdim=True) / 254).view_as(inputs[0])

    def expect(self, tokens):
        exact = self.logits(tokens)
        matrices = [m for m in self.model.modules() if isinstance(m, torch.nn.Linear)]
        hooks = [matrix.register_forward_pre_hook(self.disturb) for matrix in matrices]
        worst = self.logits(tokens, WorstRoundingCache(self.model.config))
        for hook in hooks:
            hook.remove()
        return exact, Distance.between(exact, worst)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("original"), CONFIG)


def copy_with(original, folder, tensors):
    shutil.copytree(original, folder)
    save_file(load_file(original / "model.safetensors") | tensors, folder / "model.safetensors")
    return folder


def agrees(pagoda, oracle):
    distance, tolerance = compare(pagoda, oracle, PROMPT, 4)
    return distance.within(tolerance)


@pytest.mark.parametrize("name", ["MXFP4", "Q4_1", "Q5_1", "IQ4_NL", "IQ4_XS", "Q2_K", "Q3_K"])
def test_gguf_agrees(build, original, tmp_path, name):
    kind, rng = Type[name], np.random.default_rng(0)
    tensors = load_file(original / "model.safetensors")
    blocks = {key: random_matrix(rng, *t.shape, kind) for key, t in tensors.items() if t.ndim == 2}
    floats = {key: torch.from_numpy(gguf.dequantize(b, kind)) for key, b in blocks.items()}
    folder = copy_with(original, tmp_path / "floats", floats)

    def put_blocks(writer):
        names = gguf.TensorNameMap(gguf.MODEL_ARCH.QWEN2, CONFIG.num_hidden_layers)
        for key, matrix in blocks.items():
            gguf_name = names.get_name(key, (".weight",))
            del writer.tensors[0][gguf_name]
            writer.add_tensor(gguf_name, matrix, raw_dtype=kind)

    path = write_gguf(tmp_path / "m.gguf", folder, put_blocks)
    oracle = Int8Oracle(folder, gguf.GGML_QUANT_SIZES[kind][0])
    assert agrees(Pagoda(build, path), oracle)
    assert agrees(Pagoda(build, path, "reference"), oracle)


def test_fp8_folder_becomes_q8_0_unless_another_format_is_asked_for(build, original, tmp_path):
    sides, stored, floats, rounded = (96, 160), {}, {}, {}  # which leave ragged edges
    for key, matrix in load_file(original / "model.safetensors").items():
        if not key.endswith("proj.weight"):
            continue
        rows, columns = (
            torch.arange(n) // side for n, side in zip(matrix.shape, sides, strict=True)
        )
        scales = (1 + 3 * torch.rand(rows[-1] + 1, columns[-1] + 1)) / 1000
        spread = scales[rows][:, columns]
        stored |= {key: (matrix / spread).to(torch.float8_e4m3fn), f"{key}_scale_inv": scales}
        floats[key] = stored[key].float() * spread
        blocks = gguf.quantize(floats[key].numpy(), Type.Q8_0)
        rounded[key] = torch.from_numpy(gguf.dequantize(blocks, Type.Q8_0))
    folder = copy_with(original, tmp_path / "fp8", stored)
    edit_config(folder, quantization_config={"quant_method": "fp8", "weight_block_size": sides})

    exact = Oracle(copy_with(original, tmp_path / "floats", floats))
    assert agrees(Pagoda(build, folder, quantize="f32"), exact)
    assert not agrees(Pagoda(build, folder), exact)
    assert agrees(
        Pagoda(build, folder), Int8Oracle(copy_with(original, tmp_path / "q8", rounded), 32)
    )
