"""Writes whisper.cpp's files."""

import json
import re
import struct

import gguf
import numpy as np

F32, F16 = gguf.GGMLQuantizationType.F32, gguf.GGMLQuantizationType.F16
FILE_TYPES = {"F32": 0, "F16": 1, "Q4_0": 2, "Q4_1": 3, "Q8_0": 7, "Q5_0": 8, "Q5_1": 9}
BLOCK_VERSION = 2
FILTER_WIDTH = 201
# From a folder's names, in this order.
RENAMES = {
    r"^model\.": "",
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "layers": "blocks",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}
SMALL_CONFIG = {
    "vocab_size": 51865,
    "d_model": 32,
    "num_mel_bins": 2,
    "max_source_positions": 1500,
    "max_target_positions": 448,
    "encoder_attention_heads": 1,
    "decoder_attention_heads": 1,
    "encoder_layers": 1,
    "decoder_layers": 1,
}
BYTE_TOKENS = [bytes([byte]) for byte in range(256)]


def numbers(*values):
    return struct.pack(f"<{len(values)}I", *values)


def head_bytes(config, tokens, kind="F16", version=BLOCK_VERSION):
    """All that comes before the tensors. pagoda does not read the filters, so they are ones."""
    width, mel_count = config["d_model"], config["num_mel_bins"]
    parts = [b"lmgg", numbers(config["vocab_size"])]
    for stack, positions in ("encoder", "source"), ("decoder", "target"):
        parts.append(numbers(config[f"max_{positions}_positions"], width))
        parts.append(numbers(config[f"{stack}_attention_heads"], config[f"{stack}_layers"]))
    file_type = FILE_TYPES[kind] + (1000 * version if kind.startswith("Q") else 0)
    parts.append(numbers(mel_count, file_type, mel_count, FILTER_WIDTH))
    parts += [np.ones((mel_count, FILTER_WIDTH), np.float32).tobytes(), numbers(len(tokens))]
    return b"".join(parts + [numbers(len(token)) + token for token in tokens])


def tensor_bytes(name, values, kind="F16"):
    """`name` is a folder's. As in whisper.cpp, only the matrices of products are quantized."""
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    form = gguf.GGMLQuantizationType[kind]
    if values.ndim == 1 or "positional" in name:
        form = F32
    elif values.ndim == 3 and form != F32:
        form = F16
    if re.fullmatch(r"encoder\.conv.\.bias", name):
        values = values[:, None]
    header = numbers(values.ndim, len(name), form, *reversed(values.shape)) + name.encode()
    return header + gguf.quantize(values.astype(np.float32), form).tobytes()


def small_file(seed=0, tokens=BYTE_TOKENS, kind="F16", version=BLOCK_VERSION, **config):
    """Well formed, but with too few tensors for a model."""
    values = np.random.default_rng(seed).normal(size=(4, 32))
    names = "model.encoder.layers.0.fc1.weight", "model.decoder.embed_positions.weight"
    tensors = [tensor_bytes(name, values, kind) for name in names]
    return b"".join([head_bytes(SMALL_CONFIG | config, tokens, kind, version), *tensors])


def folder_tokens(folder):
    byte_of = {character: byte for byte, character in gguf.vocab.bytes_to_unicode().items()}
    vocab = json.loads((folder / "vocab.json").read_text())
    return [bytes(map(byte_of.get, token)) for token in sorted(vocab, key=vocab.get)]


def convert(folder, path, kind="F16"):
    from safetensors.numpy import load_file  # the quick tests do without it

    config = json.loads((folder / "config.json").read_text())
    with path.open("wb") as file:
        file.write(head_bytes(config, folder_tokens(folder), kind))
        for name, values in load_file(folder / "model.safetensors").items():
            file.write(tensor_bytes(name, values, kind))
    return path
