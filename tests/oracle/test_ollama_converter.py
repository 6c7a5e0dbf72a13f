"""The blobs that Ollama's own converter makes of small folders, against transformers."""

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.accuracy import Oracle, Pagoda, compare
from support.families import FAMILIES
from support.families.latent import deepseek3
from support.families.usual import SHAPE, gemma3
from support.gguf_forms import ollama
from support.ollama_converter import as_published, running_ollama
from support.random_models import PROMPT, edit_config, llama_config, write_folder
from support.seeing_models import write_seeing_folder

TOKENS = PROMPT[:200]
NAMES = """ministral3 phi3 phi3-long gemma2 olmo3 qwen3-next glm4.7-flash lfm2 lfm2-moe nemotron-h
nemotron-latent-moe""".split()  # noqa: SIM905
# The converter takes no YaRN for Qwen2, and drops Gemma's linear scaling and DeepSeek's groups.
# pagoda knows those of the published sizes.
CONFIGS = {name: FAMILIES[name] for name in NAMES} | {
    "llama": llama_config(),
    "qwen2": transformers.Qwen2Config(**SHAPE),
    "gemma3": gemma3(max_position_embeddings=131072),
    "deepseek3": deepseek3(n_group=1, topk_group=1),
}


@pytest.fixture(scope="module")
def blob_of(tmp_path_factory):
    with running_ollama(tmp_path_factory.mktemp("home")) as create:
        yield lambda folder: create(as_published(folder, folder.with_name("published")))


@pytest.mark.parametrize("name", CONFIGS)
def test_blob_agrees(build, blob_of, tmp_path, name):
    folder = write_folder(tmp_path / "folder", CONFIGS[name], torch.float16)
    pagoda = Pagoda(build, blob_of(folder), quantize="f32", context_size=256)
    distance, tolerance = compare(pagoda, Oracle(folder), TOKENS, 0)
    assert distance.within(tolerance)


def test_gpt_oss_has_the_bits_of_its_folder(build, blob_of, tmp_path):
    """The converter takes its experts only in MXFP4."""
    folder = write_folder(tmp_path / "folder", FAMILIES["gpt-oss"], torch.float16)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        count, width, row_count = tensors.pop(name).shape
        shape = count, row_count, width // 32
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(120, 123, shape, dtype=torch.uint8)
    save_file(tensors, folder / "model.safetensors")
    edit_config(folder, quantization_config={"quant_method": "mxfp4"})
    models = (Pagoda(build, model, quantize="f32") for model in (folder, blob_of(folder)))
    assert np.array_equal(*(model.logits(TOKENS, 0)[1] for model in models))


@pytest.mark.parametrize(
    "name",
    [
        "gemma3",
        "gemma4-small",
        "gemma4-large",
        "qwen3-vl",
        "qwen3-vl-moe",
        "qwen3.5",
        "mistral-small",
    ],
)
def test_tower_is_stored_as_the_other_tests_write_it(build, blob_of, tmp_path, name):
    folder = write_seeing_folder(tmp_path / "folder", name)
    files = blob_of(folder), ollama.write_with_tower(tmp_path / "ours", folder, name)
    Pagoda(build, files[0], context_size=16).logits([1, 2], 0)  # it loads
    theirs, ours = map(gguf.GGUFReader, files)
    real, written = (
        {
            tensor.name: tensor.data
            for tensor in file.tensors
            if tensor.name.startswith(("v.", "mm."))
        }
        for file in (theirs, ours)
    )
    assert real.keys() == written.keys()
    for key, values in real.items():
        assert np.array_equal(values, written[key].astype(values.dtype)), key
    architecture = theirs.fields["general.architecture"].contents()
    for key, value in ollama.tower_keys(name).items():
        assert not value or theirs.fields[f"{architecture}.{key}"].contents() == pytest.approx(
            value
        )
