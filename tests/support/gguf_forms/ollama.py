"""Models as Ollama's converter stores them, where that is more than a key or a name.

tests/oracle/test_ollama_converter.py holds the towers to what that converter itself writes.
"""

import re

import gguf
import numpy as np
import torch
from support.gguf_forms import folder_tensors
from support.gguf_forms.towers import TOWER_WORDS, tower_tensors, write_text_model
from support.seeing_models import SEEING

TYPES = gguf.GGMLQuantizationType


def rename(writer, changes):
    """Each pattern is replaced in all keys and tensors' names."""
    for old, new in changes.items():
        for table in writer.kv_data, writer.tensors:
            table[0] = {re.sub(old, new, key): value for key, value in table[0].items()}
        if old == writer.arch:
            writer.arch = writer.kv_data[0]["general.architecture"].value = new


def set_keys(writer, keys):
    """They go without the architecture's name. One that is None is taken out."""
    for key, value in keys.items():
        writer.kv_data[0].pop(f"{writer.arch}.{key}", None)
        if value is not None:
            writer.add_key_value(f"{writer.arch}.{key}", value, gguf.GGUFValueType.get_type(value))


def take(writer, name):
    return writer.tensors[0].pop(name).tensor


# ---- gpt-oss ----


def quantize_experts(writer):
    """As in all published files of gpt-oss: MXFP4, and biases that fit BF16."""
    for name in [name for name in writer.tensors[0] if "_exps." in name]:
        if name.endswith("weight"):
            blocks = gguf.quantize(take(writer, name), TYPES.MXFP4)
            writer.add_tensor(name, blocks, raw_dtype=TYPES.MXFP4)
        else:
            writer.add_tensor(name, torch.tensor(take(writer, name)).bfloat16().float().numpy())


def add_as_type_4(writer, name, rows):
    """Byte i of a block has its weights 2i and 2i + 1, and not i and i + 16."""
    blocks = rows.reshape(-1, 17).copy()
    levels = np.concatenate([blocks[:, 1:] & 15, blocks[:, 1:] >> 4], 1)
    blocks[:, 1:] = levels[:, 0::2] | levels[:, 1::2] << 4
    writer.add_tensor(name, blocks.reshape(rows.shape), raw_dtype=TYPES.MXFP4)
    writer.tensors[0][name].dtype = 4


def as_first_gpt_oss(writer):
    """The files of August 2025, which keep the matrices of OpenAI's own format."""
    quantize_experts(writer)
    for layer in {name.rpartition("attn_q.")[0] for name in writer.tensors[0]} - {""}:
        for part, add in {
            "weight": add_as_type_4,
            "bias": lambda writer, name, rows: writer.add_tensor(
                name, gguf.quantize(rows, TYPES.BF16), raw_dtype=TYPES.BF16
            ),
        }.items():
            qkv = [take(writer, f"{layer}attn_{letter}.{part}") for letter in "qkv"]
            writer.add_tensor(f"{layer}attn_qkv.{part}", np.concatenate(qkv))
            gate, up, down = (
                take(writer, f"{layer}ffn_{kind}_exps.{part}") for kind in ("gate", "up", "down")
            )
            both = np.stack([gate, up], 2).reshape(len(gate), -1, *gate.shape[2:])
            add(writer, f"{layer}ffn_gate_up_exps.{part}", both)
            add(writer, f"{layer}ffn_down_exps.{part}", down)
    set_keys(writer, {"rope.scaling.type": None, "expert_feed_forward_length": None})
    names = {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention_norm": "ffn_norm"}
    rename(writer, {"gpt-oss": "gptoss"} | names)


# ---- Qwen3.5's MTP layer ----

MTP_NORMS = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden"}
MTP_NORMS["shared_head_norm"] = "norm"


def with_mtp_apart(writer, folder):
    """From a standard file with an MTP layer, which `folder` has too."""
    count = writer.kv_data[0][f"{writer.arch}.block_count"].value - 1
    set_keys(writer, {"block_count": count, "nextn_predict_layers": None})
    layer, originals = f"blk.{count}.", folder_tensors(folder)
    for name, own in MTP_NORMS.items():
        take(writer, f"{layer}nextn.{name}.weight")
        writer.add_tensor(f"mtp.{own}.weight", originals[f"mtp.{own}.weight"].numpy())
    for part in ("gate", "up", "down") if writer.arch.endswith("moe") else ():
        for index, matrix in enumerate(take(writer, f"{layer}ffn_{part}_exps.weight")):
            writer.add_tensor(f"{layer}mlp.experts.{index}.{part}_proj.weight", matrix)
    rename(writer, {f"{layer}nextn.eh_proj": "mtp.fc", layer: "mtp.layers.0.", "dt.bias": "dt"})


# ---- Towers in the model's file ----

# From a folder's names, in the order in which they are tried.
TOWER_NAMES = {
    r"^(model\.)?(vision_tower|visual)\.(vision_model\.)?(embeddings\.)?": "v.",
    r"^(model\.)?multi_modal_projector": "mm",
    r"(encoder|transformer)\.layers|blocks": "blk",
    r"(self_attn|attention)\.([qkv])_proj": r"attn_\2",
    r"(self_attn|attention)\.(o|out)_proj": "attn_output",
    r"attn\.proj": "attn_out",
    r"feed_forward\.(\w+)_proj": r"ffn_\1",
    "attention_norm": "attn_norm",
    "ln_pre": "encoder_norm",
    "projection_weight": "projection.weight",
    r"patch_embed\.proj": "patch_embed",
    "merger_list": "merger",
}


def own_tower_tensors(folder, config):
    if config.model_type == "gemma4":
        yield from tower_tensors(folder, "gemma4v", config.vision_config)
        return
    for name, values in folder_tensors(folder).items():
        if not TOWER_WORDS.search(name):
            continue
        name = name.replace("language_model.", "")
        for pattern, replacement in TOWER_NAMES.items():
            name = re.sub(pattern, replacement, name)
        if "attn.qkv" in name:
            for letter, part in zip("qkv", values.chunk(3), strict=True):
                yield name.replace("attn.qkv", f"attn_{letter}"), part
        else:
            yield name, values.flatten(0, 1) if values.ndim == 5 else values + ("emb_norm" in name)


def tower_keys(name):
    config, pictures = SEEING[name].config, SEEING[name].pictures
    vision = config.vision_config
    keys = {"embedding_length": vision.hidden_size, "patch_size": vision.patch_size}
    if name.startswith("qwen"):
        keys |= {"block_count": vision.depth, "attention.head_count": vision.num_heads}
        keys |= {"spatial_merge_size": vision.spatial_merge_size}
        keys |= {"image_mean": list(pictures.image_mean), "image_std": list(pictures.image_std)}
        keys |= {"deepstack_visual_indexes": vision.deepstack_visual_indexes or None}
    else:
        keys |= {"block_count": vision.num_hidden_layers}
        keys |= {"attention.head_count": vision.num_attention_heads}
        keys |= {"feed_forward_length": vision.intermediate_size}
        keys |= {"image_size": getattr(vision, "image_size", None)}
    keys = {f"vision.{key}": value for key, value in keys.items()}
    match config.model_type:
        case "gemma3":
            keys["mm.tokens_per_image"] = config.mm_tokens_per_image
        case "gemma4":
            keys["vision.projector.scale_factor"] = vision.pooling_kernel_size
        case "mistral3":
            keys |= {"spatial_merge_size": config.spatial_merge_size}
            keys |= {"vision.attention.key_length": vision.head_dim, "vision.rope.freq_base": 1e4}
    return keys


def write_with_tower(path, folder, name, edit=None):
    def add_tower(writer):
        if name == "mistral-small":
            rename(writer, {"llama": "mistral3"})
        if name.startswith("qwen3-vl"):
            sections = SEEING[name].config.text_config.rope_parameters["mrope_section"]
            set_keys(writer, {"expert_feed_forward_length": None})
            set_keys(writer, {"rope.dimension_sections": None, "rope.mrope_section": sections})
        set_keys(writer, tower_keys(name))
        for key, values in own_tower_tensors(folder, SEEING[name].config):
            writer.add_tensor(key, values.float().contiguous().numpy())
        if edit:
            edit(writer)

    return write_text_model(path, name, add_tower)
