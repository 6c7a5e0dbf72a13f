"""Small random models that transformers makes, as Hugging Face folders and as GGUF files."""

import json
import math

import gguf
import torch
import transformers
from safetensors.torch import load_file
from support.tiny_models import finish

# No size is a multiple of a kernel's tile, unless a test asks for that.
VOCABULARY_SIZE, CONTEXT_SIZE = 1001, 640
TOKENS = {"vocab_size": VOCABULARY_SIZE, "bos_token_id": 0, "eos_token_id": 0}
LLAMA = {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": CONTEXT_SIZE,
    "rms_norm_eps": 1e-5,
}
GPT2 = {"n_embd": 72, "n_layer": 2, "n_head": 3, "n_positions": CONTEXT_SIZE}


def llama_config(**settings):
    return transformers.LlamaConfig(**TOKENS | LLAMA | settings)


def gpt2_config(**settings):
    return transformers.GPT2Config(**TOKENS | GPT2 | settings)


@torch.no_grad()
def write_folder(folder, config, dtype=torch.float32, **save_options):
    """A new model has norms of 1, biases of 0 and nearly even attention, which all hide mistakes,
    so every parameter is drawn again. Embeddings stay small, so that the norm's epsilon counts."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if isinstance(module, torch.nn.Embedding):
                parameter.normal_(0, 0.02)
            elif parameter.ndim == 2:
                parameter.normal_(0, config.hidden_size**-0.5)
            else:
                parameter.normal_(1 if name == "weight" else 0, 0.3)
    model.to(dtype).save_pretrained(folder, **save_options)
    return folder


def edit_config(folder, **changes):
    """A key that is set to None is taken out."""
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))


def interleave_halves(rows, head_size):
    """transformers rotates channel i of a head with i + size / 2, and GGUF with its neighbour."""
    order = torch.arange(len(rows)).reshape(-1, 2, head_size // 2).transpose(1, 2)
    return rows[order.flatten()]


def head_size_of(config):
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
    if kind == "llama3":
        plain = rope["rope_theta"] ** (-torch.arange(0, size, 2) / size)
        scaled = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding(config).inv_freq
        writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())


def add_llama_keys(writer, config):
    """And those of the families that descend from it."""
    rope, size = config.rope_parameters, head_size_of(config)
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    if writer.arch in ("phi3", "gemma3"):
        writer.add_sliding_window(config.sliding_window or 0)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(int(size * rope.get("partial_rotary_factor", 1)))
    writer.add_rope_freq_base(rope["rope_theta"])
    add_rope_scaling(writer, config, rope)


def add_gpt2_keys(writer, config):
    writer.add_feed_forward_length(config.n_inner or 4 * config.n_embd)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)


def write_gguf(path, folder, edit=None, **writer_options):
    """The folder's model with the names and layouts of llama.cpp's converter, but no tokenizer.
    `edit` may change the writer before it writes. Returns the file, or the last of its parts."""
    config = transformers.AutoConfig.from_pretrained(folder)
    family = {"mistral": "llama", "gemma3_text": "gemma3"}.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, family, **writer_options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    (add_gpt2_keys if family == "gpt2" else add_llama_keys)(writer, config)

    names = gguf.TensorNameMap(gguf.MODEL_ARCH[family.upper()], config.num_hidden_layers)
    for shard in sorted(folder.glob("*.safetensors")):
        for name, tensor in load_file(shard).items():
            if family == "gemma3" and "norm" in name:
                tensor = tensor + 1
            if family == "llama" and ("q_proj" in name or "k_proj" in name):
                tensor = interleave_halves(tensor, config.head_dim)
            if ".c_" in name:  # GPT-2's layers hold one row for each input
                tensor = tensor.t()
            stored = {torch.float16: "F16", torch.bfloat16: "BF16"}.get(tensor.dtype, "F32")
            kind = gguf.GGMLQuantizationType[stored if tensor.ndim == 2 else "F32"]
            values = gguf.quantize(tensor.float().contiguous().numpy(), kind)
            writer.add_tensor(names.get_name(name, (".weight", ".bias")), values, raw_dtype=kind)
    if edit:
        edit(writer)
    finish(writer)
    return writer.format_shard_names(path)[-1]
