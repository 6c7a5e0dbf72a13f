"""A model with a tower as llama.cpp's converter stores it: a text model, and a projector."""

import re

import gguf
import torch
from safetensors.torch import save_file
from support.gguf_forms import folder_tensors, write_gguf
from support.gguf_forms.usual import interleave_halves
from support.seeing_models import MARKS, SEEING, random_model, template_of
from support.tiny_models import add_byte_tokenizer, finish

KINDS = {
    "idefics3": "idefics3",
    "gemma3": "gemma3",
    "gemma4": "gemma4v",
    "gemma4_unified": "gemma4uv",
    "mistral3": "pixtral",
}
TOWER_WORDS = re.compile("vision|visual|connector|projector")
# The names of a folder, in the order in which they are tried. Each layer's number stays.
NAMES = {
    r".*(?:layers|blocks)\.(\d+)\.": r"v.blk.\1.",
    r"\.linear\.": ".",
    r"(layer_norm1|norm1|input_layernorm|attention_norm)": "ln1",
    r"(layer_norm2|norm2|pre_feedforward_layernorm|ffn_norm)": "ln2",
    "post_attention_layernorm": "attn_post_norm",
    "post_feedforward_layernorm": "ffn_post_norm",
    r"(self_attn|attention)\.(o|out)_proj|attn\.proj": "attn_out",
    r"(?:self_attn|attention|attn)\.(qkv|[qkv]_norm|[qkv])(?:_proj)?": r"attn_\1",
    r"mlp\.(linear_)?fc1": "ffn_up",
    r"mlp\.(linear_)?fc2": "ffn_down",
    r"(?:mlp|feed_forward)\.(\w+)_proj": r"ffn_\1",
    r".*(patch_embedding|patch_embed\.proj|patch_conv|input_proj|patch_dense)\.": "v.patch_embd.",
    r".*(position_embedding(_table|\.weight)|pos_embed(ding|\.weight))": "v.position_embd.weight",
    r".*(post_layernorm|\.merger\.norm)": "v.post_ln",
    ".*ln_pre": "v.pre_ln",
    r".*patch_ln(\d)": r"v.patch_norm.\1",
    ".*pos_norm": "v.patch_norm.3",
    r".*\.std_": "v.std_",
    r".*modality_projection\.proj": "mm.model.fc",
    r".*\.merger\.linear_fc1": "mm.0",
    r".*(\.merger\.linear_fc2|projector\.linear_2)": "mm.2",
    r".*projector\.linear_1": "mm.1",
    r".*projector\.norm": "mm.input_norm",
    ".*merging_layer": "mm.patch_merger",
    ".*mm_soft_emb_norm": "mm.soft_emb_norm",
    r".*(mm_input_projection_|embedding_projection\.)weight": "mm.input_projection.weight",
}


def write_text_model(path, name, edit=None):
    model, folder = random_model(name), path.with_suffix(".text")
    config = model.config.text_config
    if name == "gemma4-unified":
        config = type(SEEING["gemma4-large"].config.text_config)(
            **config.to_dict() | {"model_type": "gemma4_text", "hidden_size_per_layer_input": 0}
        )
    config.save_pretrained(folder)
    tensors = {
        re.sub(r"(language|text)_model\.", "", key): values.clone()
        for key, values in model.state_dict().items()
        if not TOWER_WORDS.search(key)
    }
    for key in [key for key in tensors if key.endswith("experts.gate_up_proj")]:
        for part, values in zip(("gate", "up"), tensors.pop(key).chunk(2, 1), strict=True):
            tensors[key.replace("gate_up", part)] = values.contiguous()
    save_file(tensors, folder / "model.safetensors")

    def add_rest(writer):
        add_byte_tokenizer(writer, template_of(name), [(m, gguf.TokenType.CONTROL) for m in MARKS])
        if name.startswith("qwen3-vl"):
            writer.add_rope_dimension_sections([*config.rope_parameters["mrope_section"], 0])
        if edit:
            edit(writer)

    return write_gguf(path, folder, add_rest)


def tower_tensors(folder, kind, vision):
    for name, values in folder_tensors(folder).items():
        if not TOWER_WORDS.search(name):
            continue
        if tap := re.fullmatch(r".*deepstack_merger_list\.(\d+)\.(?:linear_)?(.*)", name):
            name = f"v.deepstack.{vision.deepstack_visual_indexes[int(tap[1])]}.{tap[2]}"
        for pattern, replacement in NAMES.items():
            name = re.sub(pattern, replacement, name)
        if values.ndim == 5:
            yield name + ".1", values[:, :, 1]
            values = values[:, :, 0]
        elif kind == "gemma4v" and name == "v.patch_embd.weight":
            values = values.unflatten(1, (vision.patch_size, -1, 3)).permute(0, 3, 1, 2)
        elif kind == "gemma4uv" and re.match(r"v.patch_(embd.weight|norm.1)", name):
            values = values.unflatten(-1, (-1, 3)).mT.flatten(-2)
        elif kind == "gemma4uv" and "position" in name:
            values = values.transpose(0, 1)
        elif kind == "pixtral" and re.search("attn_[qk]", name):
            values = interleave_halves(values, vision.head_dim)
        yield name, torch.atleast_1d(values + ("soft_emb_norm" in name))


def write_projector(path, folder, name, rename=str):
    config, pictures = SEEING[name].config, SEEING[name].pictures
    vision, kind = config.vision_config, KINDS.get(config.model_type, "qwen3vl_merger")
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string(f"clip.{'vision.' * kind.startswith('gemma4')}projector_type", kind)
    sizes = {
        "embedding_length": "hidden_size|mm_embed_dim",
        "feed_forward_length": "intermediate_size",
        "block_count": "num_hidden_layers",
        "attention.head_count": "num_attention_heads",
        "patch_size": "patch_size",
        "image_size": "image_size",
        "spatial_merge_size": "spatial_merge_size",
    }
    for key, names in sizes.items():
        found = (getattr(holder, n, 0) for holder in (vision, config) for n in names.split("|"))
        if size := next(filter(None, found), 0):
            writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_vision_attention_layernorm_eps(1e-5 if kind == "pixtral" else 1e-6)
    writer.add_vision_use_silu(kind == "pixtral")
    writer.add_vision_image_mean(list(map(float, pictures.image_mean)))
    writer.add_vision_image_std(list(map(float, pictures.image_std)))
    if kind in ("idefics3", "gemma3"):
        writer.add_vision_projector_scale_factor(2)
        writer.add_vision_preproc_image_size(144)
    if taps := getattr(vision, "deepstack_visual_indexes", None):
        writer.add_vision_is_deepstack_layers([layer in taps for layer in range(vision.depth)])
    for key, values in tower_tensors(folder, kind, vision):
        writer.add_tensor(rename(key), values.float().contiguous().numpy())
    finish(writer)
    return path


def limit_flags(name):
    """What a projector does not state of these small models' processors."""
    return ["--image-max-tokens", {"qwen3": 90, "gemma": 70}.get(name[:5], 0)]
