"""What the converter does to Llama, GPT-2 and the families of support.families.usual."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import gguf
import torch
import transformers

FAMILY_NAMES = {
    "mistral": "llama",
    "mixtral": "llama",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "granitemoehybrid": "granite",
    "gpt_oss": "gpt-oss",
    "qwen3_moe": "qwen3moe",
    "qwen3_vl_text": "qwen3vl",
    "qwen3_vl_moe_text": "qwen3vlmoe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
}
PAIRS_ADJACENT = "llama", "mistral3", "smollm3", "granite"
RENAMED = {
    r"(sinks|layer_scalar|experts\.\w+_proj)$": r"\1.weight",
    r"_proj_bias$": "_proj.bias",
    r"dt_bias$": "dt_proj.bias",
    r"router\.scale$": "router.proj.scale",
    r"router\.per_expert_scale$": "experts.down_proj.scale",
}


def interleave_halves(rows, head_size):
    """transformers rotates channel i of a head with i + size / 2, and GGUF with its neighbour."""
    order = torch.arange(len(rows)).reshape(-1, 2, head_size // 2).transpose(1, 2)
    return rows[order.flatten()]


def head_size_of(config):
    config = config.per_layer_config[-1]
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def add_rope_scaling(writer, config, rope):
    kind, size = rope["rope_type"], head_size_of(config)
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(original := rope["original_max_position_embeddings"])
    if kind == "longrope":
        stretch = config.max_position_embeddings / original
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(stretch, original)))
        for table in ("long", "short"):
            writer.add_tensor(
                f"rope_factors_{table}.weight", torch.tensor(rope[f"{table}_factor"]).numpy()
            )
    if kind == "proportional":
        turns = torch.arange(size // 2) < int(size * rope["partial_rotary_factor"] / 2)
        writer.add_tensor("rope_freqs.weight", torch.where(turns, 1.0, 1e30).numpy())
    if kind == "llama3":
        plain = rope["rope_theta"] ** (-torch.arange(0, size, 2) / size)
        scaled = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding(config).inv_freq
        writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())


def add_expert_keys(writer, config):
    if not getattr(config, "num_experts", None):
        return
    writer.add_expert_count(config.num_experts)
    writer.add_expert_used_count(getattr(config, "top_k_experts", 0) or config.num_experts_per_tok)
    if writer.arch != "llama":
        width = getattr(config, "moe_intermediate_size", 0) or config.intermediate_size
        writer.add_expert_feed_forward_length(width)
    if writer.arch == "qwen35moe":
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)


def add_recurrence_keys(writer, config):
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_value_head_dim * config.linear_num_value_heads)
    writer.add_full_attention_interval(config.layer_types.index("full_attention") + 1)
    writer.add_rope_dimension_sections([2, 1, 1, 0])


def add_gemma4_keys(writer, config):
    windowed = [kind == "sliding_attention" for kind in config.layer_types]
    size = config.per_layer_config[windowed.index(True)].head_dim
    writer.add_sliding_window_pattern(windowed)
    writer.add_key_length_swa(size)
    writer.add_value_length_swa(size)
    writer.add_rope_dimension_count_swa(size)
    writer.add_shared_kv_layers(config.num_kv_shared_layers)
    writer.add_embedding_length_per_layer_input(config.hidden_size_per_layer_input)
    if config.final_logit_softcapping:
        writer.add_final_logit_softcapping(config.final_logit_softcapping)


def add_granite_keys(writer, config):
    writer.add_embedding_scale(config.embedding_multiplier)
    writer.add_residual_scale(config.residual_multiplier)
    writer.add_attention_scale(config.attention_multiplier)
    writer.add_logit_scale(config.logits_scaling)
    if config.model_type == "granitemoehybrid":
        writer.add_rope_scaling_finetuned(config.position_embedding_type == "rope")
        writer.add_ssm_conv_kernel(config.mamba_d_conv)
        writer.add_ssm_state_size(config.mamba_d_state)
        writer.add_ssm_group_count(config.mamba_n_groups)
        writer.add_ssm_inner_size(config.mamba_expand * config.hidden_size)
        writer.add_ssm_time_step_rank(config.mamba_n_heads)


def one_or_each(values):
    return values if len(set(values)) > 1 else values[0]


def add_llama_keys(writer, config):
    """And those of the families that descend from it."""
    rope, size = config.rope_parameters, head_size_of(config)
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    if writer.arch in ("phi3", "gemma3", "gemma4", "gpt-oss"):
        writer.add_sliding_window(config.sliding_window or 0)
    layers = [config.per_layer_config[i] for i in range(config.num_hidden_layers)]
    widths = [getattr(config, "intermediate_size", 0)] * len(layers)
    if getattr(config, "use_double_wide_mlp", False):
        count = config.num_kv_shared_layers
        widths[-count:] = [2 * config.intermediate_size] * count
    if widths[0]:
        writer.add_feed_forward_length(one_or_each(widths))
    writer.add_head_count_kv(one_or_each([layer.num_key_value_heads for layer in layers]))
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    share = 1 if writer.arch == "gemma4" else rope.get("partial_rotary_factor", 1)
    writer.add_rope_dimension_count(int(size * share))
    writer.add_rope_freq_base(rope["rope_theta"])
    add_rope_scaling(writer, config, rope)
    add_expert_keys(writer, config)
    if writer.arch.startswith("qwen35"):
        add_recurrence_keys(writer, config)
    if writer.arch == "gemma4":
        add_gemma4_keys(writer, config)
    if writer.arch == "granite":
        add_granite_keys(writer, config)


def add_gpt2_keys(writer, config):
    writer.add_feed_forward_length(config.n_inner or 4 * config.n_embd)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)


def stack_experts(tensors):
    for first in [name for name in tensors if ".experts.0." in name]:
        count = 0
        while first.replace(".experts.0.", f".experts.{count}.") in tensors:
            count += 1
        each = [tensors.pop(first.replace(".experts.0.", f".experts.{i}.")) for i in range(count)]
        name = first.replace(".experts.0.", ".experts.")
        if "block_sparse_moe" in name:
            name = name.replace("block_sparse_moe", "feed_forward").removeprefix("model.")
        tensors[name] = torch.stack(each)


def part_gpt_oss_experts(tensors):
    for name in [name for name in tensors if ".experts." in name]:
        if tensors[name].ndim == 3:
            tensors[name] = tensors[name].mT
        if "gate_up" in name:
            both = tensors.pop(name)
            tensors[name.replace("gate_up", "gate")] = both[:, 0::2]
            tensors[name.replace("gate_up", "up")] = both[:, 1::2]


def part_granite_gates(tensors):
    for name in [name for name in tensors if "shared_mlp" in name]:
        whole = tensors.pop(name)
        parts = ["gate", "up"] if "input_linear" in name else ["down"]
        for part, rows in zip(parts, whole.chunk(len(parts)), strict=True):
            own_name = re.sub(r"shared_mlp\.\w+", f"mlp.{part}_proj", name)
            tensors[own_name] = whole if "lora_A" in name else rows


def convert_recurrent(name, tensor, config):
    """Value heads that share a key head are neighbours in a folder, and apart in GGUF."""
    if name.endswith("norm.weight"):
        return tensor if "linear_attn" in name else tensor + 1
    if "linear_attn" not in name:
        return tensor
    heads = config.linear_num_value_heads
    size = 1 if tensor.shape[0] == heads else config.linear_value_head_dim
    order = torch.arange(heads * size).reshape(config.linear_num_key_heads, -1, size)
    order = order.transpose(0, 1).flatten()
    if "out_proj" in name:
        return tensor[:, order]
    if "A_log" in name:
        tensor = -tensor.exp()
    return torch.cat([tensor[: -len(order)], tensor[-len(order) :][order]]).squeeze()


def convert_tensors(tensors, family, config):
    stack_experts(tensors)
    part_granite_gates(tensors)
    if family == "gpt-oss":
        part_gpt_oss_experts(tensors)
    for name, tensor in tensors.items():
        if family in ("gemma2", "gemma3") and "norm" in name:
            tensor = tensor + 1
        if family in PAIRS_ADJACENT and ("q_proj" in name or "k_proj" in name):
            tensor = interleave_halves(tensor, head_size_of(config))
        if family.startswith("qwen35"):
            tensor = convert_recurrent(name, tensor, config)
        if ".c_" in name:  # GPT-2's layers hold one row for each input
            tensor = tensor.t()
        name = name.replace("model.language_model.", "model.")
        for pattern, replacement in RENAMED.items():
            name = re.sub(pattern, replacement, name)
        yield name, tensor


class Form(NamedTuple):
    """How GGUF stores one model_type."""

    family: str
    add_keys: Callable = add_llama_keys  # beyond the four sizes that all have
    convert: Callable = convert_tensors  # yields each tensor under a name that `gguf` can map


FORMS = {"gpt2": Form("gpt2", add_gpt2_keys)} | {
    model_type: Form(family) for model_type, family in FAMILY_NAMES.items()
}
