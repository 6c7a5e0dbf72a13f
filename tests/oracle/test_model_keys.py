"""A key or tensor that changes a model's arithmetic is honoured or refused by name, and those that
published files have beside them are not in the way."""

import functools
import json
import math
import random
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.accuracy import Oracle, Pagoda, compare
from support.families import FAMILIES
from support.families.usual import GRANITE, SHAPE, WINDOW, YARN, gemma3
from support.gguf_forms import write_gguf
from support.random_models import VOCABULARY_SIZE, edit_config, llama_config, write_folder

PROMPT = random.Random(0).choices(range(VOCABULARY_SIZE), k=WINDOW + 20)
USUAL_MAGNITUDE = 1 + 0.1 * math.log(YARN["factor"])
PLAIN_GEMMA_ROPE = {
    "full_attention": {"rope_type": "default", "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20000.0},
}
CONFIGS = FAMILIES | {
    "llama": llama_config(),
    "gemma3-unscaled": gemma3(rope_parameters=PLAIN_GEMMA_ROPE),
    "gemma3-128k": gemma3(max_position_embeddings=131072, rms_norm_eps=1e-6),
    "mistral-window": transformers.MistralConfig(**SHAPE, sliding_window=WINDOW),
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda name: write_folder(tmp_path_factory.mktemp(name), CONFIGS[name]))


@pytest.fixture
def edited(folder_of, tmp_path_factory):
    def edit(name, **changes):
        folder = shutil.copytree(folder_of(name), tmp_path_factory.mktemp(name) / "edited")
        edit_config(folder, **changes)
        return folder

    return edit


@pytest.fixture
def gguf_of(folder_of, tmp_path_factory):
    """Keys go without the architecture's name, and one that is None is taken out. `tensors` adds
    arrays, or gives tensors another name. `renamed` replaces parts of all names."""

    def write(name, keys=None, tensors=None, renamed=None):
        def edit(writer):
            for key, value in (keys or {}).items():
                writer.kv_data[0].pop(f"{writer.arch}.{key}", None)
                if value is not None:
                    kind = gguf.GGUFValueType.get_type(value)
                    writer.add_key_value(f"{writer.arch}.{key}", value, kind)
            for tensor, change in (tensors or {}).items():
                if isinstance(change, str):
                    writer.tensors[0][change] = writer.tensors[0].pop(tensor)
                else:
                    writer.add_tensor(tensor, change)
            for old, new in (renamed or {}).items():
                for table in writer.kv_data, writer.tensors:
                    table[0] = {key.replace(old, new): value for key, value in table[0].items()}
                if old == writer.arch:
                    writer.kv_data[0]["general.architecture"].value = new

        return write_gguf(tmp_path_factory.mktemp(name) / "m.gguf", folder_of(name), edit)

    return write


@pytest.fixture
def logits_of(build):
    return lambda model: Pagoda(build, model, context_size=128).logits(PROMPT, 0)[1]


def agrees(build, model, folder):
    distance, tolerance = compare(Pagoda(build, model, context_size=128), Oracle(folder), PROMPT, 0)
    return distance.within(tolerance)


def add_tensors(folder, **tensors):
    path = folder / "model.safetensors"
    save_file(load_file(path) | tensors, path, {"format": "pt"})
    return folder


# ---- Ollama's files ----

OLLAMA_ROPE = {"rope.freq_base": None, "rope.freq_base_swa": None, "rope.local.freq_base": 20000.0}
NO_SCALING = {"rope.scaling.type": None, "rope.scaling.factor": None}


@pytest.mark.parametrize(
    "name, keys, tensors",
    [
        ("gemma3-unscaled", OLLAMA_ROPE | {"rope.global.freq_base": 1e6}, {}),
        (
            "gemma3-unscaled",
            OLLAMA_ROPE | {"rope.global.freq_base": 1e6, "final_logit_softcapping": 0.5},
            {},
        ),
        (
            "gemma3-128k",
            OLLAMA_ROPE
            | NO_SCALING
            | {"attention.layer_norm_rms_epsilon": None, "mm.tokens_per_image": 256}
            | {"vision.attention.layer_norm_epsilon": 1e-6},
            {"v.post_layernorm.weight": np.ones(8, "f4")},
        ),
        (
            "mistral",
            {"rope.scaling.type": "default", "rope.scaling.factor": 0.0}
            | {"rope.scaling.yarn_beta_fast": 0.0, "rope.scaling_beta": 0.0},
            {},
        ),
        (
            "qwen3.5",
            {"attention.head_count_kv": [0, 2, 0, 2], "ssm.v_head_reordered": True}
            | {"rope.mrope_interleaved": True, "mrope_sections": [2, 1, 1]},
            {"blk.0.ssm_dt.bias": "blk.0.ssm_dt", "mtp.norm.weight": np.ones(8, "f4")},
        ),
        ("gemma4-moe", {}, {"blk.1.ffn_down_exps.scale": "blk.1.ffn_gate_inp.per_expert_scale"}),
        ("qwen3.5-moe", {"feed_forward_length": 0}, {}),
        ("mistral", {"attention.key_length": 0, "attention.value_length": 0}, {}),
        ("qwen3-moe", {"norm_top_k_prob": True, "expert_gating_func": 1}, {}),
        (
            "qwen3.5",
            {"attention.recurrent_layers": [True, False] * 2, "full_attention_interval": 4},
            {},
        ),
    ],
)
def test_other_spelling_gives_the_same_bits(gguf_of, logits_of, name, keys, tensors):
    assert np.array_equal(logits_of(gguf_of(name, keys, tensors)), logits_of(gguf_of(name)))


@pytest.mark.parametrize(
    "name, keys, renamed",
    [
        (
            "gpt-oss",
            {"rope.scaling.type": None, "expert_feed_forward_length": None},
            {"gpt-oss": "gptoss", "attn_output": "attn_out", "sinks.weight": "sinks"}
            | {"post_attention_norm": "ffn_norm"},
        ),
        (
            "glm4.7-flash",
            {"attention.key_length": 32 + 16, "attention.key_length_mla": 64 + 16}
            | {"attention.value_length": 48, "attention.value_length_mla": 64}
            | {"attention.head_count_kv": SHAPE["num_attention_heads"], "expert_gating_func": 2},
            {"deepseek2": "glm4moelite"},
        ),
        (
            "nemotron-latent-moe",
            {"moe_latent_size": None},
            {"latent_down": "latent_in", "latent_up": "latent_out"},
        ),
        ("lfm2", {"feed_forward_length": 12288}, {"token_embd_norm": "output_norm"}),
    ],
)
def test_ollamas_names_give_the_same_bits(gguf_of, logits_of, name, keys, renamed):
    ollamas = gguf_of(name, keys, renamed=renamed)
    assert np.array_equal(logits_of(ollamas), logits_of(gguf_of(name)))


def test_gemma3_base_that_is_not_the_usual_one_counts(gguf_of, logits_of):
    ours = gguf_of("gemma3", OLLAMA_ROPE | {"rope.global.freq_base": 500.0})
    assert np.array_equal(logits_of(ours), logits_of(gguf_of("gemma3", {"rope.freq_base": 500.0})))


@pytest.mark.parametrize("key", ["norm_top_k_prob", "expert_weights_norm"])
def test_gguf_may_leave_the_experts_shares_unnormed(build, gguf_of, edited, key):
    model = gguf_of("qwen3-moe", {key: False})
    assert agrees(build, model, edited("qwen3-moe", norm_topk_prob=False))


# ---- YaRN ----


@pytest.mark.parametrize(
    "in_transformers, in_folder, in_gguf",
    [
        (
            {"attention_factor": 1.0},
            {"attn_factor": 1 / USUAL_MAGNITUDE},
            {"yarn_attn_factor": 1 / USUAL_MAGNITUDE},
        ),
        ({}, {"attention_factor": USUAL_MAGNITUDE}, {"yarn_attn_factor": USUAL_MAGNITUDE}),
        ({}, {"attn_factor": 1, "extrapolation_factor": 1}, {"yarn_ext_factor": 1.0}),
        ({"attention_factor": 1.0}, {"apply_yarn_scaling": False}, {"yarn_log_multiplier": 1.0}),
        ({"mscale": 2.0, "mscale_all_dim": 0.5}, None, {"mscale": 2.0, "mscale_all_dim": 0.5}),
        ({"beta_fast": 8.0, "beta_slow": 2.0}, None, {"beta_fast": 8.0, "beta_slow": 2.0}),
        ({"beta_fast": 8.0}, None, {"yarn_beta_fast": 8.0}),
        ({"truncate": False}, None, {"yarn_truncate": False}),
    ],
)
def test_yarn_agrees_in_each_spelling(build, edited, gguf_of, in_transformers, in_folder, in_gguf):
    right = edited("qwen2", rope_parameters=YARN | in_transformers)
    folder = edited("qwen2", rope_parameters=YARN | in_folder) if in_folder else right
    assert agrees(build, folder, right)
    keys = {f"rope.scaling.{key}": value for key, value in in_gguf.items()}
    assert agrees(build, gguf_of("qwen2", keys), right)


def test_scaling_that_is_added_beside_rope_parameters_keeps_their_base(edited, logits_of):
    scaling = {key: value for key, value in YARN.items() if key != "rope_theta"}
    plain = {"rope_type": "default", "rope_theta": YARN["rope_theta"]}
    added = edited("qwen2", rope_parameters=plain, rope_scaling=scaling)
    assert np.array_equal(logits_of(added), logits_of(edited("qwen2")))


def test_mistral_has_its_window_only_in_the_layers_that_are_listed(build, edited):
    types = ["full_attention", "sliding_attention"]
    folder = edited("mistral-window", layer_types=types)
    right = edited("mistral-window", layer_types=types, model_type="ministral")
    assert agrees(build, folder, right)


def test_output_matrix_counts_though_the_config_calls_it_tied(edited, folder_of, logits_of):
    folder = edited("llama", tie_word_embeddings=True)
    assert np.array_equal(logits_of(folder), logits_of(folder_of("llama")))


# ---- Refusals ----


@pytest.mark.parametrize(
    "name, key, value",
    [
        ("mistral", "rope.scaling_beta", 0.1),
        ("mistral", "attention.temperature_scale", 0.1),
        ("mistral", "attention.scale", 1.0),
        ("mistral", "attention.max_alibi_bias", 8.0),
        ("mistral", "attention.clamp_kqv", 8.0),
        ("mistral", "attention.sliding_window", WINDOW),
        ("mistral", "attention.rope_pattern", [True, False]),
        ("mistral", "rope.freq_base", [1e4, 1e6]),
        ("mistral", "rope.of_the_future", 2),
        ("mistral", "embedding_scale", 12.0),
        ("mistral", "residual_scale", 0.22),
        ("mistral", "logit_scale", 8.0),
        ("mistral", "use_parallel_residual", True),
        ("qwen2", "rope.scaling.yarn_ext_factor", 0.5),
        ("qwen2", "attention.sliding_window", WINDOW),
        ("gpt-oss", "rope.freq_base_swa", 500.0),
        ("qwen3-moe", "expert_weights_scale", 2.5),
        ("qwen3-moe", "expert_gating_func", 2),
        ("qwen3.5", "ssm.v_head_reordered", False),
    ],
)
def test_gguf_key_is_refused_by_name(build, gguf_of, name, key, value):
    assert f'"{key}" is not supported' in Pagoda(build, gguf_of(name, {key: value})).refusal()


@pytest.mark.parametrize(
    "name, key, value",
    [
        ("llama", "attention_multiplier", 1),
        ("llama", "embedding_multiplier", 12),
        ("llama", "residual_multiplier", 0.22),
        ("llama", "logits_scaling", 8),
        ("llama", "final_logit_softcapping", 30),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "no_rope_layers", [1, 0]),
        ("llama", "rope_interleaved", True),
        ("llama", "use_rope", False),
        ("llama", "use_qk_norm", True),
        ("llama", "clip_qkv", 8),
        ("llama", "alibi", True),
        ("llama", "sliding_window", WINDOW),
        ("llama", "query_pre_attn_scalar", 64),
        ("qwen2", "dual_chunk_attention_config", {"chunk_size": 16}),
        ("qwen3-moe", "use_qk_norm", False),
        ("mixtral", "scoring_func", "sigmoid"),
        ("mixtral", "norm_topk_prob", False),
        ("qwen3.5", "attn_output_gate", False),
    ],
)
def test_folders_key_is_refused_by_name(build, edited, name, key, value):
    assert (
        f'"{key}" is not supported'
        in Pagoda(build, edited(name, **{key: value}), context_size=128).refusal()
    )


@pytest.mark.parametrize(
    "key, changes",
    [
        ("llama_4_scaling_beta", {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.1}}),
        ("extrapolation_factor", {"rope_scaling": YARN | {"extrapolation_factor": 0.5}}),
        ("mscale_all_dim", {"rope_parameters": YARN | {"mscale_all_dim": 1}}),
        ("alpha", {"rope_parameters": {"full_attention": YARN | {"alpha": 1000}}}),
        ("factor", {"rope_parameters": {"rope_type": "default", "factor": 4}}),
        ("partial_rotary_factor", {"rope_parameters": {"partial_rotary_factor": 0.5}}),
        ("rms_norm_eps", {"per_layer_config": {"1": {"rms_norm_eps": 1}}}),
        ("chunked_attention", {"layer_types": ["chunked_attention"] * 2}),
    ],
)
def test_nested_key_is_refused_by_name(build, edited, key, changes):
    assert f'"{key}" is not supported' in Pagoda(build, edited("llama", **changes)).refusal()


@pytest.mark.parametrize(
    "tensor",
    [
        "model.layers.1.self_attn.q_norm.weight",
        "model.layers.0.self_attn.sinks",
        "model.layers.0.mlp.up_proj.weight_scale",
        "model.embed_positions.weight",
    ],
)
def test_folders_unused_tensor_is_refused_by_name(build, edited, tensor):
    folder = add_tensors(edited("llama"), **{tensor: torch.ones(24)})
    assert f"{tensor} is not supported" in Pagoda(build, folder).refusal()


@pytest.mark.parametrize(
    "tensor", ["blk.1.attn_k_norm.weight", "blk.0.attn_q.scale", "token_embd_norm.weight"]
)
def test_ggufs_unused_tensor_is_refused_by_name(build, gguf_of, tensor):
    model = gguf_of("llama", tensors={tensor: np.ones(24, "f4")})
    assert f"{tensor} is not supported" in Pagoda(build, model).refusal()


# ---- What published folders have ----


@pytest.mark.parametrize(
    "name, changes",
    [
        (
            "llama",
            {"rope_interleaved": False, "is_llama_config": True, "_flash_attn_2_enabled": True}
            | {"qk_layer_norms": False, "_attn_implementation_autoset": True, "temperature": 0.7}
            | {"sliding_window": 131072, "partial_rotary_factor": 1.0, "logits_scaling": 1.0},
        ),
        ("llama", {"sliding_window": WINDOW, "use_sliding_window": False, "max_window_layers": 1}),
        ("qwen2", {"use_mrope": False, "rope_scaling": YARN | {"type": "yarn", "finetuned": True}}),
        ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 160, "local_size": 32}}),
        (
            "qwen3-moe",
            {"use_qk_norm": True, "qkv_bias": False, "shared_expert_intermediate_size": 0},
        ),
        ("phi3", {"full_attn_mod": 1, "interpolate_factor": 1, "attention_bias": False}),
        ("gemma3", {"cache_implementation": "hybrid", "sliding_window_pattern": 6}),
        ("gpt-oss", {"experts_per_token": 2, "initial_context_length": 4096}),
        (
            "qwen3.5",
            {"attn_output_gate": True, "output_gate_type": "swish", "mamba_ssm_dtype": "float32"}
            | {"mtp_num_hidden_layers": 1, "mlp_only_layers": []},
        ),
        ("gemma4", {"use_bidirectional_attention": "vision", "sliding_window_pattern": 3}),
    ],
)
def test_key_that_changes_nothing_is_let_through(edited, folder_of, logits_of, name, changes):
    assert np.array_equal(logits_of(edited(name, **changes)), logits_of(folder_of(name)))


def test_tensor_that_changes_nothing_is_let_through(edited, folder_of, logits_of):
    names = (
        "model.layers.0.self_attn.rotary_emb.inv_freq",
        "model.layers.0.self_attn.k_scale",
        "model.layers.2.input_layernorm.weight",
        "model.embed_vision.weight",
        "score.weight",
    )
    folder = add_tensors(edited("llama"), **{name: torch.ones(4) for name in names})
    assert np.array_equal(logits_of(folder), logits_of(folder_of("llama")))


# ---- The text part of a model that also takes images ----


def wrap(folder, prefix, part="text_config", left_out=(), **outer):
    text = json.loads((folder / "config.json").read_text())
    text = {key: value for key, value in text.items() if key not in left_out}
    (folder / "config.json").write_text(json.dumps(outer | {part: text}))
    tensors = load_file(folder / "model.safetensors")
    tensors = {name.replace("model.", prefix, 1): tensor for name, tensor in tensors.items()}
    tensors["model.vision_model.post_layernorm.weight"] = torch.ones(4)
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    "name, prefix, options",
    [
        ("llama", "model.text_model.", {"model_type": "idefics3", "scale_factor": 4}),
        ("llama", "model.text_model.", {"model_type": "smolvlm", "left_out": ["model_type"]}),
        ("qwen2", "language_model.model.", {"model_type": "internvl_chat", "part": "llm_config"}),
        ("gemma3", "model.language_model.", {"model_type": "gemma3", "left_out": ["model_type"]}),
    ],
)
def test_text_part_loads(edited, folder_of, logits_of, name, prefix, options):
    whole = wrap(edited(name), prefix, **options)
    assert np.array_equal(logits_of(whole), logits_of(folder_of(name)))


def test_text_part_has_the_sizes_that_its_class_takes_for_granted(build, tmp_path):
    """As LLaVA's does. Mistral has 32 heads over 8 KV heads."""
    sizes = {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072}
    right = write_folder(tmp_path / "right", transformers.MistralConfig(**SHAPE | sizes))
    whole = shutil.copytree(right, tmp_path / "whole")
    wrap(whole, "language_model.model.", left_out=[*sizes, "head_dim"], model_type="llava")
    assert agrees(build, whole, right)


def test_granite_as_a_text_part_has_the_32_heads_of_its_class(build, tmp_path):
    config = transformers.GraniteConfig(**GRANITE | {"num_attention_heads": 32})
    right = write_folder(tmp_path / "right", config)
    whole = shutil.copytree(right, tmp_path / "whole")
    wrap(whole, "language_model.model.", left_out=["num_attention_heads"], model_type="llava_next")
    assert agrees(build, whole, right)


def test_key_in_or_beside_the_text_part_is_refused_by_name(build, edited):
    inside = wrap(edited("llama", logit_scale=4), "model.text_model.", model_type="idefics3")
    assert '"logit_scale" is not supported' in Pagoda(build, inside).refusal()
    beside = wrap(edited("llama"), "model.text_model.", model_type="idefics3", rope_scaling=YARN)
    assert '"rope_scaling" is not supported' in Pagoda(build, beside).refusal()


def test_real_smolvlm_has_the_same_logits(build, smolvlm):
    oracle = Oracle(smolvlm, transformers.AutoModelForImageTextToText)
    pagoda = Pagoda(build, smolvlm, quantize="f32", context_size=128)
    distance, tolerance = compare(pagoda, oracle, PROMPT[:30], 0)
    assert distance.within(tolerance)
