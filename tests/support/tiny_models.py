"""Tiny GGUF models with random weights, a byte tokenizer and a ChatML template."""

import gguf
import numpy as np

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# Token i below 256 is byte i. One merged token follows, "ab", and then the control tokens.
IM_START, IM_END = 257, 258
VOCABULARY_SIZE = 259
WIDTH, HIDDEN_WIDTH, HEAD_COUNT, KV_HEAD_COUNT, LAYER_COUNT = 64, 128, 4, 2, 2


def byte_spellings():
    """How byte-level BPE writes each byte: itself if it prints, or else a letter past U+00FF."""
    stand_ins = iter(range(256, 512))
    prints = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return [chr(byte if byte in prints else next(stand_ins)) for byte in range(256)]


def add_byte_tokenizer(writer, chat_template=CHAT_TEMPLATE):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*byte_spellings(), "ab", "<|im_start|>", "<|im_end|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * IM_START + [gguf.TokenType.CONTROL] * 2)
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(IM_END)
    if chat_template:
        writer.add_chat_template(chat_template)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_tensors(seed=0):
    random = np.random.default_rng(seed)

    def matrix(rows, width):
        return (random.standard_normal((rows, width)) / np.sqrt(width)).astype(np.float32)

    ones = np.ones(WIDTH, np.float32)
    kv_width = WIDTH // HEAD_COUNT * KV_HEAD_COUNT
    tensors = {
        "token_embd.weight": matrix(VOCABULARY_SIZE, WIDTH),
        "output_norm.weight": ones,
        "output.weight": matrix(VOCABULARY_SIZE, WIDTH),
    }
    for layer in range(LAYER_COUNT):
        parts = {
            "attn_norm": ones,
            "attn_q": matrix(WIDTH, WIDTH),
            "attn_k": matrix(kv_width, WIDTH),
            "attn_v": matrix(kv_width, WIDTH),
            "attn_output": matrix(WIDTH, WIDTH),
            "ffn_norm": ones,
            "ffn_gate": matrix(HIDDEN_WIDTH, WIDTH),
            "ffn_up": matrix(HIDDEN_WIDTH, WIDTH),
            "ffn_down": matrix(WIDTH, HIDDEN_WIDTH),
        }
        tensors |= {f"blk.{layer}.{name}.weight": value for name, value in parts.items()}
    return tensors


def scripted_tensors(script):
    """Weights under which each token of `script` is followed by the next, and all others by the
    first. The tokens must differ from each other."""
    tensors = {name: np.zeros_like(value) for name, value in llama_tensors().items()}
    tensors["output_norm.weight"][:] = 1
    tensors["token_embd.weight"][:, 0] = 1
    for step, token in enumerate(script):
        tensors["output.weight"][token, step] = 10
        if step + 1 < len(script):
            tensors["token_embd.weight"][token] = np.eye(WIDTH)[step + 1]
    return tensors


def write_llama(
    path,
    tensors=None,
    *,
    architecture="llama",
    context_size=2048,
    chat_template=CHAT_TEMPLATE,
    matrix_type="F32",
):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(LAYER_COUNT)
    writer.add_context_length(context_size)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN_WIDTH)
    writer.add_head_count(HEAD_COUNT)
    writer.add_head_count_kv(KV_HEAD_COUNT)
    writer.add_layer_norm_rms_eps(1e-5)
    add_byte_tokenizer(writer, chat_template)
    for name, value in (tensors or llama_tensors()).items():
        kind = gguf.GGMLQuantizationType[matrix_type if value.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(value, kind), raw_dtype=kind)
    finish(writer)
    return path
