"""Each family against transformers: as a folder, as GGUF, and on the GPU modules."""

import functools
import json
import random
import shutil

import pytest
import transformers
from safetensors.torch import load_file, save_file
from support.accuracy import Oracle, Pagoda, compare
from support.families import FAMILIES, FOLDERS_ONLY, WINDOW
from support.random_models import VOCABULARY_SIZE, edit_config, write_folder, write_gguf

PROMPT = random.Random(0).choices(range(VOCABULARY_SIZE), k=600)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    configs = FAMILIES | FOLDERS_ONLY
    return functools.cache(lambda name: write_folder(tmp_path_factory.mktemp(name), configs[name]))


def agree(pagoda, folder, prompt=PROMPT):
    distance, tolerance = compare(pagoda, Oracle(folder), prompt, 8)
    return distance.within(tolerance)


@pytest.mark.parametrize("name", FAMILIES | FOLDERS_ONLY)
def test_folder_agrees(build, folder_of, name):
    assert agree(Pagoda(build, folder_of(name)), folder_of(name))


@pytest.mark.parametrize("name", FAMILIES)
def test_gguf_agrees_on_the_reference(build, folder_of, tmp_path, name):
    model = write_gguf(tmp_path / "m.gguf", folder_of(name))
    assert agree(Pagoda(build, model, "reference"), folder_of(name))


@pytest.mark.parametrize("name", ["phi3-long", "gemma3"])
def test_cuda_agrees(build, emulator, monkeypatch, folder_of, name):
    for variable, value in emulator.items():
        monkeypatch.setenv(variable, value)
    assert agree(Pagoda(build, folder_of(name), "cuda"), folder_of(name), PROMPT[:170])


def test_longrope_takes_its_short_table_for_a_short_context(build, folder_of):
    folder = folder_of("phi3-long")
    assert agree(Pagoda(build, folder, context_size=160), folder, PROMPT[:100])
    assert not agree(Pagoda(build, folder), folder, PROMPT[:100])


@pytest.mark.parametrize(
    "name, changes",
    [
        ("qwen2", {"sliding_window": WINDOW, "use_sliding_window": False, "max_window_layers": 0}),
        ("qwen2-window", {}),
        (
            "gemma3",
            {
                "rope_parameters": None,
                "rope_local_base_freq": 20000,
                "rope_scaling": {"rope_type": "linear", "factor": 8},
            },
        ),
    ],
)
def test_config_as_transformers_4_wrote_it(build, folder_of, tmp_path, name, changes):
    folder = shutil.copytree(folder_of(name), tmp_path / "old")
    edit_config(folder, layer_types=None, tie_word_embeddings=None, **changes)
    assert agree(Pagoda(build, folder), folder_of(name))


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_model_that_also_takes_images_loads_its_text_part(build, folder_of, tmp_path, prefix):
    folder = folder_of("gemma3")
    text = json.loads((folder / "config.json").read_text())
    transformers.Gemma3Config(text_config=text).save_pretrained(tmp_path)
    tensors = load_file(folder / "model.safetensors")
    renamed = {name.replace("model.", prefix, 1): tensor for name, tensor in tensors.items()}
    renamed["vision_tower.norm.weight"] = tensors["model.norm.weight"].clone()
    save_file(renamed, tmp_path / "model.safetensors")
    assert agree(Pagoda(build, tmp_path), folder)


@pytest.mark.parametrize(
    "name, changes, cause",
    [
        ("gemma3", {"final_logit_softcapping": 30}, '"final_logit_softcapping" is not supported'),
        ("gemma3", {"layer_types": ["full_attention"]}, "does not list its 7 layers"),
        ("gemma3", {"layer_types": ["linear_attention"] * 7}, 'layer type "linear_attention"'),
        ("qwen3", {"head_dim": 12}, "head size is 12, and its norms need a multiple of 8"),
        ("phi3", {"sliding_window": -1}, "sliding_window is not a positive number"),
        ("phi3-long", {"rope_scaling": {"type": "su", "long_factor": [1]}}, "long_factor is not"),
    ],
)
def test_what_would_go_wrong_is_refused(build, folder_of, tmp_path, name, changes, cause):
    folder = shutil.copytree(folder_of(name), tmp_path / "wrong")
    edit_config(folder, **changes)
    assert cause in Pagoda(build, folder).refusal()
