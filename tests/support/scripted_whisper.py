"""A tiny Whisper for English that hears "Hi" in every window, whatever the sound."""

import numpy as np
from support.whisper_cpp_files import BYTE_TOKENS, SMALL_CONFIG, head_bytes, tensor_bytes

WIDTH, MELS = 64, 80
END, FIRST_TIMESTAMP = 256, 363
SIZES = {"d_model": WIDTH, "num_mel_bins": MELS, "vocab_size": FIRST_TIMESTAMP + 1501}
CONFIG = SMALL_CONFIG | SIZES | {"decoder_layers": 2}
# What it draws after the start token, if it is asked for timestamps.
SCRIPT = [FIRST_TIMESTAMP, ord("H"), ord("i"), FIRST_TIMESTAMP + 50, END]


def shapes():
    """Of all tensors but the embeddings."""
    found = {"encoder.conv1": (WIDTH, MELS, 3), "encoder.conv2": (WIDTH, WIDTH, 3)}
    for stack, index in ("encoder", 0), ("decoder", 0), ("decoder", 1):
        layer = f"{stack}.layers.{index}"
        found |= {f"{layer}.fc1": (4 * WIDTH, WIDTH), f"{layer}.fc2": (WIDTH, 4 * WIDTH)}
        found |= {f"{stack}.layer_norm": (WIDTH,), f"{layer}.final_layer_norm": (WIDTH,)}
        for kind in ["self", "encoder"] if stack == "decoder" else ["self"]:
            found[f"{layer}.{kind}_attn_layer_norm"] = (WIDTH,)
            for part in "q", "k", "v", "out":
                found[f"{layer}.{kind}_attn.{part}_proj"] = WIDTH, WIDTH
    return found


def write_whisper(path, sureness=4):
    """In whisper.cpp's format. Each position's embedding is that of the token to draw there."""
    random = np.random.default_rng(0)
    tokens, positions = np.zeros((CONFIG["vocab_size"], WIDTH)), np.zeros((448, WIDTH))
    for step, token in enumerate(SCRIPT):
        tokens[token, step], positions[step, step] = sureness, 100
    positions[SCRIPT.index(END) - 1, SCRIPT.index(END)] = 60  # where no timestamp may come
    tensors = {
        "encoder.embed_positions.weight": random.normal(size=(1500, WIDTH)),
        "decoder.embed_positions.weight": positions,
        "decoder.embed_tokens.weight": tokens,
    }
    for name, shape in shapes().items():
        is_norm = len(shape) == 1
        tensors[f"{name}.weight"] = np.ones(shape) if is_norm else random.normal(0, 0.02, shape)
        if "k_proj" not in name:
            tensors[f"{name}.bias"] = np.zeros(shape[0])
    parts = [tensor_bytes(f"model.{name}", values) for name, values in tensors.items()]
    path.write_bytes(b"".join([head_bytes(CONFIG, BYTE_TOKENS), *parts]))
    return path
