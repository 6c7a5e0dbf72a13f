"""Whole models against transformers in float32. docs/accuracy.md has the method."""

import functools
import random
import shutil
from types import SimpleNamespace

import pytest
import torch
import transformers
from support import random_models
from support.accuracy import TEXT, Oracle, Pagoda, compare, windows_of
from support.gguf_forms import write_gguf
from support.random_models import edit_config, gpt2_config, llama_config, write_folder
from support.rounding_oracles import BfloatOracle
from support.tokenizer_driver import TokenizerDriver

# With a head of 24, this keeps 3 frequencies, blends 1 and slows 8.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 20000.0, "factor": 4.0}
SMALL_MODELS = {
    "llama": (llama_config(), torch.float32),
    "llama-tied": (llama_config(tie_word_embeddings=True), torch.float32),
    "llama-grouped-query": (
        llama_config(num_attention_heads=6, num_key_value_heads=2),
        torch.float32,
    ),
    "llama-wide-heads": (llama_config(head_dim=40, num_key_value_heads=1), torch.float32),
    "llama-biases": (llama_config(attention_bias=True, mlp_bias=True), torch.float32),
    "llama-gelu": (llama_config(hidden_act="gelu_pytorch_tanh"), torch.float32),
    "llama-3-rope": (llama_config(rope_parameters=LLAMA3_ROPE), torch.float32),
    "llama-linear-rope": (llama_config(rope_parameters=LINEAR_ROPE), torch.float32),
    "llama-f16": (llama_config(attention_bias=True), torch.float16),
    "llama-bf16": (llama_config(tie_word_embeddings=True, mlp_bias=True), torch.bfloat16),
    "gpt2": (gpt2_config(), torch.float32),
    "gpt2-untied": (gpt2_config(tie_word_embeddings=False, n_inner=100), torch.float32),
    "gpt2-f16": (gpt2_config(layer_norm_epsilon=1e-4), torch.float16),
    "gpt2-bf16": (gpt2_config(), torch.bfloat16),
}
# The prompt takes more than one step and more than one span of attention.
PROMPT = random.Random(0).choices(range(random_models.VOCABULARY_SIZE), k=600)
NEW_TOKEN_COUNT = 32


@pytest.fixture(scope="module")
def small_folder(tmp_path_factory):
    @functools.cache
    def write(name):
        return write_folder(tmp_path_factory.mktemp(name), *SMALL_MODELS[name])

    return write


def assert_agree(pagoda, oracle, prompt=PROMPT):
    distance, tolerance = compare(pagoda, oracle, prompt, NEW_TOKEN_COUNT)
    assert distance.within(tolerance)


def oracle_for(folder, name, device):
    rounds_inputs = device == "cpu" and SMALL_MODELS[name][1] == torch.bfloat16
    return BfloatOracle(folder) if rounds_inputs else Oracle(folder)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_folder_agrees(build, small_folder, name, device):
    folder = small_folder(name)
    assert_agree(Pagoda(build, folder, device), oracle_for(folder, name, device))


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", [name for name in SMALL_MODELS if name != "llama-gelu"])
def test_gguf_agrees(build, small_folder, tmp_path, name, device):
    folder = small_folder(name)
    file = write_gguf(tmp_path / "m.gguf", folder)
    assert_agree(Pagoda(build, file, device), oracle_for(folder, name, device))


@pytest.mark.parametrize("name", ["llama-3-rope", "gpt2"])
def test_shards_and_parts_agree(build, tmp_path, name):
    folder = write_folder(tmp_path / "folder", *SMALL_MODELS[name], max_shard_size="100KB")
    last_part = write_gguf(tmp_path / "m.gguf", folder, split_max_tensors=5)
    assert len(list(folder.glob("*.safetensors"))) > 2 and len(list(tmp_path.glob("*.gguf"))) > 2
    assert_agree(Pagoda(build, folder), Oracle(folder))
    assert_agree(Pagoda(build, last_part), Oracle(folder))


@pytest.mark.parametrize("type_key", ["rope_type", "type"])
@pytest.mark.parametrize("name", ["llama-3-rope", "llama-linear-rope"])
def test_rope_scaling_as_transformers_4_wrote_it(build, small_folder, tmp_path, name, type_key):
    folder = shutil.copytree(small_folder(name), tmp_path / "old")
    scaling = dict(SMALL_MODELS[name][0].rope_parameters)
    base, scaling[type_key] = scaling.pop("rope_theta"), scaling.pop("rope_type")
    edit_config(folder, rope_parameters=None, rope_theta=base, rope_scaling=scaling)
    assert_agree(Pagoda(build, folder), Oracle(small_folder(name)))


def test_keys_left_out_of_config_have_the_defaults_of_transformers(build, small_folder, tmp_path):
    optional_keys = {
        "llama": "rope_parameters rms_norm_eps head_dim num_key_value_heads hidden_act",
        "gpt2": "layer_norm_epsilon n_inner activation_function scale_attn_weights",
    }
    for name, keys in optional_keys.items():
        folder = shutil.copytree(small_folder(name), tmp_path / name)
        edit_config(folder, tie_word_embeddings=None, **dict.fromkeys(keys.split()))
        assert_agree(Pagoda(build, folder), Oracle(folder))


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("llama", {"rms_norm_eps": 1e-6}),
        ("llama", {"rope_parameters": {"rope_theta": 10100.0}}),
        ("llama", {"hidden_act": "gelu_new"}),
        ("llama-3-rope", {"rope_parameters": LLAMA3_ROPE | {"high_freq_factor": 5.0}}),
        ("llama-linear-rope", {"rope_parameters": LINEAR_ROPE | {"factor": 4.01}}),
        ("gpt2", {"layer_norm_epsilon": 1e-6}),
    ],
)
def test_a_small_mistake_exceeds_the_tolerance(build, small_folder, tmp_path, name, mistake):
    folder = shutil.copytree(small_folder(name), tmp_path / "wrong")
    edit_config(folder, **mistake)
    distance, tolerance = compare(Pagoda(build, folder), Oracle(small_folder(name)), PROMPT, 1)
    assert distance.rms > tolerance.rms


@pytest.fixture(
    scope="module", params=["smollm", pytest.param("gpt2", marks=pytest.mark.tier("full"))]
)
def real(request):
    folder = request.getfixturevalue(request.param)
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)
    oracle, windows = Oracle(folder), windows_of(tokens)
    return SimpleNamespace(
        folder=folder,
        tokens=tokens,
        windows=windows,
        oracle=oracle,
        perplexity=oracle.perplexity(windows),
    )


def test_real_model_has_the_same_token_ids(build, real, tmp_path):
    driver = TokenizerDriver(build, tmp_path)
    assert driver.encode(real.folder, [TEXT], add_special=True) == [real.tokens]


def test_real_model_has_the_same_logits(build, real):
    pagoda = Pagoda(build, real.folder, quantize="f32")
    assert_agree(pagoda, real.oracle, real.tokens[: len(PROMPT)])


def test_real_model_loses_less_in_bf16_than_transformers(build, smollm):
    prompt = transformers.AutoTokenizer.from_pretrained(smollm).encode(TEXT)[:40]
    assert_agree(Pagoda(build, smollm), BfloatOracle(smollm), prompt)


def test_real_model_has_the_same_greedy_continuation(build, real):
    prompt = real.tokens[:40]
    tokens, _ = Pagoda(build, real.folder, quantize="f32").logits(prompt, NEW_TOKEN_COUNT)
    # If each new token is the oracle's choice after those before it, so is the whole continuation.
    choices = real.oracle.logits(tokens).argmax(axis=1).tolist()
    assert tokens[len(prompt) :] == choices[len(prompt) - 1 :]


@pytest.mark.parametrize(
    ("quantize", "share"),
    [pytest.param(None, 0.001, marks=pytest.mark.tier("full")), ("q8_0", 0.01)],
)
def test_real_model_has_the_same_perplexity(build, real, quantize, share):
    perplexity = Pagoda(build, real.folder, quantize=quantize).perplexity(real.windows)
    assert perplexity == pytest.approx(real.perplexity, rel=share)


def test_passing_over_a_real_models_rope_base_exceeds_the_tolerance(build, smollm, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(smollm / "model.safetensors")
    shutil.copyfile(smollm / "config.json", tmp_path / "config.json")
    edit_config(tmp_path, rope_theta=None)
    prompt = transformers.AutoTokenizer.from_pretrained(smollm).encode(TEXT)[:100]
    distance, tolerance = compare(
        Pagoda(build, tmp_path, quantize="f32"), Oracle(smollm), prompt, 1
    )
    assert distance.rms > tolerance.rms
