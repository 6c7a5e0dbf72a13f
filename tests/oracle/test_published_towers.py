"""Towers with published keys, names and widths, from tests/published/towers.

A file there has a folder's "vision_config" or a projector's keys as "gguf", the "processor" that
belongs to it, and the type and shape of its "tensors" up to the first layer. A size of "text" is
the decoder's width. Each tower gets that one layer, even weights and a small decoder.
"""

import json
import math
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from support.gguf_forms.towers import TOWER_WORDS, write_text_model
from support.pictures import CHAT, asking, showing
from support.seeing_models import SEEING
from support.server import Server
from support.tiny_models import finish

FILES = sorted((Path(__file__).parents[1] / "published/towers").glob("*.json"))
DECODERS = {
    "gemma3-early-projector": "gemma3",
    "gemma4-e4b-folder": "gemma4-small",
    "gemma4-projector": "gemma4-large",
    "gemma4-unified-folder": "gemma4-unified",
    "gemma4-unified-projector": "gemma4-unified",
    "mistral-projector": "mistral-small",
    "qwen3-vl-folder": "qwen3-vl",
    "qwen3.5-projector": "qwen3.5",
}
ONE_LAYER = {
    "depth": 1,
    "num_hidden_layers": 1,
    "deepstack_visual_indexes": [0],
    "clip.vision.block_count": 1,
    "clip.vision.is_deepstack_layers": [False],
}
USABLE_BYTE = 0x3C  # a modest number in each type; zeros would pass for an unfinished download
SIZES = (50, 30), (640, 480), (300, 1700)


def with_one_layer(settings):
    return {key: value and ONE_LAYER.get(key, value) for key, value in settings.items()}


def tensors_of(published, decoder):
    width = SEEING[decoder].config.text_config.hidden_size
    for name, (kind, shape) in published["tensors"].items():
        yield name, kind, [width if size == "text" else size for size in shape]


def write_folder(folder, small_folder, published, decoder):
    shutil.copytree(small_folder, folder)
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"] = with_one_layer(published["vision_config"])
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(published["processor"]))
    small = load_file(small_folder / "model.safetensors")
    tensors = {name: values for name, values in small.items() if not TOWER_WORDS.search(name)}
    for name, _, shape in tensors_of(published, decoder):
        tensors[name] = torch.full(shape, 0.01, dtype=torch.bfloat16)
    save_file(tensors, folder / "model.safetensors")
    return folder


def write_projector(path, published, decoder):
    writer = gguf.GGUFWriter(path, "clip")
    for key, value in with_one_layer(published["gguf"]).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, kind, shape in tensors_of(published, decoder):
        kind = gguf.GGMLQuantizationType[kind]
        values = np.full(gguf.quant_shape_to_byte_shape(shape, kind), USABLE_BYTE, np.uint8)
        writer.add_tensor(name, values, raw_dtype=kind)
    finish(writer)
    return path


def processor_tokens(settings, picture):
    """The tokens that transformers puts between a picture's fixed ones."""
    kind = settings["image_processor_type"].removesuffix("Fast")
    processor = getattr(transformers, kind + "Pil")(**settings)
    match kind.removesuffix("ImageProcessor"):
        case "Gemma3":
            return processor.image_seq_length
        case "Gemma4":
            return processor(picture)["num_soft_tokens_per_image"][0]
        case "Qwen2VL":
            return math.prod(processor(picture)["image_grid_thw"][0]) // processor.merge_size**2
        case "Pixtral":
            side = 2 * settings["patch_size"]
            height, width = processor(picture, patch_size=side)["image_sizes"][0]
            return height // side * (width // side + 1)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_tower_is_taken_and_lays_out_as_its_processor(build, seeing, tmp_path, path):
    published, decoder = json.loads(path.read_text()), DECODERS[path.stem]
    assert published["source"]
    if "gguf" in published:
        projector = write_projector(tmp_path / "mmproj.gguf", published, decoder)
        flags = "-m", write_text_model(tmp_path / "m.gguf", decoder), "--mmproj", projector
    else:
        flags = "-m", write_folder(tmp_path / "m", seeing(decoder), published, decoder)
    with Server(build, *flags) as server:
        assert "reads only text" not in server.log
        fixed_count = len(server.json("/tokenize", asking(showing("")))["tokens"])
        fixed_count += {"gemma3": 6, "mistral-small": 0}.get(decoder, 2)  # around a picture
        for picture in (Image.new("RGB", size) for size in SIZES):
            count = len(server.json("/tokenize", asking(showing(picture)))["tokens"])
            assert count - fixed_count == processor_tokens(published["processor"], picture)
        body = asking(showing(Image.new("RGB", SIZES[0]), detail="low"), max_tokens=1)
        assert server.json(CHAT, body)["usage"]["completion_tokens"] == 1
