"""Prompts with pictures, and their logits, against transformers."""

import copy
import importlib.util
import json
import re
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from support.accuracy import Distance
from support.converter import convert
from support.gguf_forms.towers import limit_flags, write_projector, write_text_model
from support.pictures import CHAT, asking, drawn_chart, drawn_word, fingerprint, noise, showing
from support.seeing_models import (
    SEEING,
    greedy,
    inputs_of,
    random_model,
    with_worst_rounding,
    write_seeing_folder,
)
from support.server import Server, failure_of

# One shrinks and one grows, in both orientations. Neither is below Qwen's least in a GGUF file.
ITEMS = "Look: ", noise(1, (230, 133)), noise(2, (101, 260)), " and tell."
ODD_ITEMS = noise(3, (1, 1)), "x", noise(4, (400, 9)), noise(5, (23, 37)), noise(6, (48, 48))
TOP_COUNT = 20


def answer_of(server, items, count):
    """The prompt's tokens, the answer's text, and the likeliest log probabilities at each step."""
    body = asking(showing(*items), max_tokens=count, top_logprobs=TOP_COUNT)
    choice = server.json(CHAT, body)["choices"][0]
    steps = [
        [top["logprob"] for top in step["top_logprobs"]] for step in choice["logprobs"]["content"]
    ]
    return server.json("/tokenize", body)["tokens"], choice["message"]["content"], np.array(steps)


def top_of(logprobs):
    return logprobs.topk(TOP_COUNT).values.numpy()


def assert_agrees(server, name, items=ITEMS, dtype=torch.float32):
    """Within what f16 keys and values may cost or, with 16-bit weights, what transformers loses."""
    model, inputs = random_model(name).to(dtype).float(), inputs_of(name, items)
    tokens, right = greedy(model, inputs, 4)
    with with_worst_rounding():
        _, worst = greedy(model.to(dtype), inputs, len(tokens), tokens)
    prompt, _, found = answer_of(server, items, len(tokens))
    assert prompt == inputs["input_ids"][0].tolist()
    distance = Distance.between(found, top_of(right)[: len(found)])
    assert len(found) >= len(tokens) - 1
    assert distance.within(Distance.between(right.numpy(), worst.numpy()))


def serve(build, *flags):
    return Server(build, *flags, "-t", 1, "--repeat-penalty", 1)


@pytest.mark.parametrize("name", SEEING)
def test_folder_agrees(build, seeing, name):
    with serve(build, "-m", seeing(name)) as server:
        assert_agrees(server, name)
        assert_agrees(server, name, ODD_ITEMS)


@pytest.mark.parametrize("name", SEEING)
def test_gguf_agrees(build, seeing, tmp_path, name):
    projector = write_projector(tmp_path / "mmproj.gguf", seeing(name), name)
    text = write_text_model(tmp_path / "m.gguf", name)
    with serve(build, "-m", text, "--mmproj", projector, *limit_flags(name)) as server:
        assert_agrees(server, name)


def name_as_published(tensors):
    """transformers no longer saves SigLIP's tensors under the names that Gemma 3 came with."""
    for key in [
        key for key in tensors if re.match(r"vision_tower\.(embeddings|encoder|post)", key)
    ]:
        tensors[key.replace(".", ".vision_model.", 1)] = tensors.pop(key)


# The converter takes the unified Gemma 4 only with its sound.
@pytest.mark.parametrize("name", [name for name in SEEING if name != "gemma4-unified"])
def test_projector_of_llama_cpps_converter_agrees(build, seeing, tmp_path, name):
    edit = name_as_published if name == "gemma3" else len
    folder = edited_copy(seeing(name), tmp_path / "folder", edit)
    settings = json.loads((folder / "preprocessor_config.json").read_text()) | {
        "image_seq_length": 64
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    convert({folder: tmp_path / "mmproj.gguf"}, "--mmproj")
    text = write_text_model(tmp_path / "m.gguf", name)
    with serve(
        build, "-m", text, "--mmproj", tmp_path / "mmproj.gguf", *limit_flags(name)
    ) as server:
        assert_agrees(server, name)
    files = tmp_path / "mmproj.gguf", write_projector(tmp_path / "ours.gguf", folder, name)
    theirs, ours = ({tensor.name for tensor in gguf.GGUFReader(file).tensors} for file in files)
    assert theirs - {"v.token_embd.img_break"} == ours


@pytest.mark.parametrize("name", ["qwen3-vl", "gemma4-small", "mistral-small"])
def test_16_bit_weights_lose_less_than_in_transformers(build, tmp_path, name):
    with serve(build, "-m", write_seeing_folder(tmp_path, name, torch.bfloat16)) as server:
        assert_agrees(server, name, dtype=torch.bfloat16)


def test_early_projector_with_swapped_names_agrees(build, seeing, tmp_path):
    name, swap = "gemma3", {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    rename = lambda key: re.sub("ffn_(up|down)", lambda found: swap[found[0]], key)  # noqa: E731
    projector = write_projector(tmp_path / "mmproj.gguf", seeing(name), name, rename)
    with serve(
        build, "-m", write_text_model(tmp_path / "m.gguf", name), "-mm", projector
    ) as server:
        assert_agrees(server, name)


def edited_copy(folder, target, edit):
    shutil.copytree(folder, target)
    tensors = load_file(target / "model.safetensors")
    edit(tensors)
    save_file(
        {key: values.contiguous() for key, values in tensors.items()}, target / "model.safetensors"
    )
    return target


def test_gemma3_agrees_under_its_published_names(build, seeing, tmp_path):
    with serve(
        build, "-m", edited_copy(seeing("gemma3"), tmp_path / "m", name_as_published)
    ) as server:
        assert_agrees(server, "gemma3")


def test_experts_of_qwen3_vl_are_read_either_way_round(build, seeing, tmp_path):
    def transpose(tensors):
        tensors |= {key: values.mT for key, values in tensors.items() if ".experts." in key}

    name = "qwen3-vl-moe"
    with serve(build, "-m", edited_copy(seeing(name), tmp_path / "m", transpose)) as server:
        assert_agrees(server, name)


def test_folder_whose_tower_is_not_understood_still_answers_text(build, seeing, tmp_path):
    def add_scale(tensors):
        tensors["model.visual.blocks.1.layer_scale.weight"] = torch.ones(48)

    folder = edited_copy(seeing("qwen3-vl"), tmp_path / "m", add_scale)
    with serve(build, "-m", folder) as server:
        assert re.search("reads only text: .*blocks.1.layer_scale", server.log)
        assert fingerprint(server, showing("Hi"))
        assert (
            "reads only text"
            in server.json(CHAT, asking(showing(noise(0))), 400)["error"]["message"]
        )


def test_projector_of_another_model_is_refused_by_name(build, seeing, tmp_path):
    text = write_text_model(tmp_path / "m.gguf", "mistral-small")
    for name, cause in {"gemma3": "mm.input_projection", "qwen3-vl": "M-RoPE"}.items():
        projector = write_projector(tmp_path / f"{name}.gguf", seeing(name), name)
        assert cause in failure_of(build, "-m", text, "--mmproj", projector)
    assert "not a projector" in failure_of(build, "-m", text, "--mmproj", text)


# ---- Real weights ----


def photo():
    """scikit-learn's, which the test packages bring along."""
    return Image.open(
        Path(importlib.util.find_spec("sklearn").origin).parent / "datasets/images/china.jpg"
    )


REAL_CASES = {
    "word": lambda: [drawn_word("PAGODA"), "What word is this?"],
    "chart": lambda: [drawn_chart(), "Which bar is the tallest?"],
    "photo": lambda: ["Describe this: ", photo()],
    "two": lambda: [photo(), drawn_word("TEMPLE"), "What does the second picture say?"],
}


@pytest.mark.parametrize("edge", [512, pytest.param(2048, marks=pytest.mark.tier("full"))])
def test_smolvlm_agrees(build, smolvlm, edge):
    model = transformers.AutoModelForImageTextToText.from_pretrained(smolvlm, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(smolvlm)
    # The tolerance is what it loses if the layers of its tower give bfloat16. They still compute
    # in float32, since most processors are slow at the other. In F16 the decoder rounds no input.
    halved = copy.deepcopy(model)
    for layer in halved.model.vision_model.modules():
        layer.register_forward_hook(
            lambda _, __, output: output.bfloat16().float() if torch.is_tensor(output) else None
        )
    flags = "--quantize", "f16", "--image-max-tokens", 64 * (edge == 512)
    with serve(build, "-m", smolvlm, *flags) as server:
        for case, make in REAL_CASES.items():
            items = make()
            parts = [
                {"type": "text", "text": item} if isinstance(item, str) else {"type": "image"}
                for item in items
            ]
            text = processor.apply_chat_template(
                [{"role": "user", "content": parts}], add_generation_prompt=True
            )
            pictures = [item for item in items if not isinstance(item, str)]
            inputs = processor(
                text=text, images=pictures, size={"longest_edge": edge}, return_tensors="pt"
            )
            tokens, right = greedy(model, inputs, 16)
            prompt, answer, found = answer_of(server, items, len(tokens))
            assert prompt == inputs["input_ids"][0].tolist()
            assert answer == processor.decode(tokens, skip_special_tokens=True)
            right = top_of(right)[: len(found)]
            lossy = top_of(greedy(halved, inputs, len(tokens), tokens)[1])
            tolerance = Distance.between(lossy[: len(found)], right)
            distance = Distance.between(found, right)
            print(f"{case}: {len(prompt)} tokens, {answer!r}, {distance} within {tolerance}")
            assert distance.within(tolerance)
