"""Tiny models with a byte tokenizer and a ChatML template: random ones, and scripted ones."""

import json
import re

import gguf
import numpy as np
from safetensors.numpy import save_file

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


def add_byte_tokenizer(writer, chat_template=CHAT_TEMPLATE, more_tokens=()):
    """`more_tokens` are pairs of a spelling and a gguf.TokenType."""
    tokens = [(spelling, gguf.TokenType.NORMAL) for spelling in (*byte_spellings(), "ab")]
    tokens += [(spelling, gguf.TokenType.CONTROL) for spelling in ("<|im_start|>", "<|im_end|>")]
    tokens += more_tokens
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([spelling for spelling, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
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


def write_llama(
    path,
    tensors=None,
    *,
    architecture="llama",
    context_size=2048,
    chat_template=CHAT_TEMPLATE,
    matrix_type="F32",
    more_tokens=(),
    metadata=None,
    head_size=WIDTH // HEAD_COUNT,
):
    """`metadata` maps further keys to floats, ints, bools, strings or lists."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (metadata or {}).items():
        add = {float: writer.add_float32, int: writer.add_uint32, bool: writer.add_bool}
        add |= {str: writer.add_string, list: writer.add_array}
        add[type(value)](key, value)
    writer.add_block_count(LAYER_COUNT)
    writer.add_context_length(context_size)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN_WIDTH)
    writer.add_head_count(WIDTH // head_size)
    writer.add_head_count_kv(WIDTH // head_size * KV_HEAD_COUNT // HEAD_COUNT)
    writer.add_layer_norm_rms_eps(1e-5)
    add_byte_tokenizer(writer, chat_template, more_tokens)
    for name, value in (tensors or llama_tensors()).items():
        kind = gguf.GGMLQuantizationType[matrix_type if value.ndim == 2 else "F32"]
        stored = value.astype("f8") if kind.name == "F64" else gguf.quantize(value, kind)
        writer.add_tensor(name, stored, raw_dtype=kind)
    finish(writer)
    return path


FOLDER_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}


def write_tokenizer_files(folder):
    vocabulary = {spelling: id for id, spelling in enumerate((*byte_spellings(), "ab"))}
    control = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    control["special"] = True
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    files = {
        "generation_config": {"eos_token_id": IM_END, "temperature": 0.5},
        "tokenizer": {
            "model": {"type": "BPE", "vocab": vocabulary, "merges": ["a b"]},
            "added_tokens": [
                {"id": IM_START, "content": "<|im_start|>"} | control,
                {"id": IM_END, "content": "<|im_end|>"} | control,
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
        },
        "tokenizer_config": {"eos_token": "<|im_end|>"},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return folder


def write_llama_folder(folder, tensors=None):
    """A model of write_llama's shape and tokenizer, as a Hugging Face folder."""
    folder.mkdir()
    renamed = {
        ".".join(FOLDER_NAMES.get(part, part) for part in name.split(".")): value
        for name, value in (tensors or llama_tensors()).items()
    }
    save_file(renamed, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY_SIZE,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN_WIDTH,
        "num_hidden_layers": LAYER_COUNT,
        "num_attention_heads": HEAD_COUNT,
        "num_key_value_heads": KV_HEAD_COUNT,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return write_tokenizer_files(folder)


def write_llama_adapter(folder, rank=4):
    """A LoRA adapter for the first layer's queries, in the form that peft writes."""
    folder.mkdir()
    random = np.random.default_rng(0)
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    tensors = {
        f"{module}.lora_{half}.weight": random.normal(0, 0.1, shape).astype(np.float32)
        for half, shape in {"A": (rank, WIDTH), "B": (WIDTH, rank)}.items()
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


# A scripted model's hidden state: two ones that number a step of a script (0 outside of any), a
# constant one, a one for a script's last step, and a one for the cue that attention has found.
STEP_BASE, CONSTANT, LAST_STEP, FIRST_CUE = 23, 46, 47, 48
HEAD_WIDTH = WIDTH // HEAD_COUNT


def step_code(step):
    assert step < STEP_BASE**2, "the scripts have too many tokens"
    code = np.zeros(WIDTH, np.float32)
    code[[step % STEP_BASE, STEP_BASE + step // STEP_BASE]] = 1
    return code


def script_pieces(script, control):
    if not isinstance(script, str):
        return script
    marks = "|".join(map(re.escape, control)) or "(?!)"
    return re.findall(rf"{marks}|(?:(?!{marks}).){{1,3}}", script, re.DOTALL)


def scripted_tensors(scripts, cue_tokens, vocabulary_size):
    """The first of the lists of tokens is the default, and each other has its cue."""
    tensors = {name: np.zeros_like(value) for name, value in llama_tensors().items()}
    tensors["output_norm.weight"][:] = tensors["blk.0.attn_norm.weight"][:] = 1
    embedding = tensors["token_embd.weight"] = np.tile(step_code(0), (vocabulary_size, 1))
    output = tensors["output.weight"] = np.zeros_like(embedding)
    step = 0
    for number, script in enumerate(scripts):
        output[script[0]] = step_code(0)
        if number:
            output[script[0], [CONSTANT, FIRST_CUE + number - 1]] = -0.25, 0.5
        for token, following in zip(script, script[1:], strict=False):
            step += 1
            embedding[token] = step_code(step)
            if following == IM_END:
                embedding[token, LAST_STEP] = 1
            else:
                output[following] = step_code(step)
    output[IM_END, LAST_STEP] = 3
    output *= 40
    embedding[:, CONSTANT] = 1
    # One head looks for the cues, in the part of its width that RoPE hardly turns.
    tensors["blk.0.attn_q.weight"][HEAD_WIDTH - 1, CONSTANT] = 1
    for rank, token in enumerate(cue_tokens):
        embedding[token, FIRST_CUE + rank] = 1
        tensors["blk.0.attn_k.weight"][HEAD_WIDTH - 1, FIRST_CUE + rank] = 8 * (rank + 1)
        tensors["blk.0.attn_v.weight"][rank, FIRST_CUE + rank] = 0.25
        tensors["blk.0.attn_output.weight"][FIRST_CUE + rank, rank] = 1
    return tensors


def write_scripted(path, script, cues=None, *, control=(), metadata=None, **options):
    """Writes a model that says `script` and ends its turn, at any usual temperature.

    A script is a string, which is cut every three characters, or a list of strings and bytes with
    one for each token. `cues` maps up to 16 words to other scripts: a prompt that holds such a word
    gets that script, and one that holds several gets the last of them in `cues`. `control` spells
    further control tokens, each of which the scripts may say once in all. The remaining options
    are those of write_llama.
    """
    cues = cues or {}
    assert len(cues) <= HEAD_WIDTH
    more_tokens = [(word, gguf.TokenType.USER_DEFINED) for word in cues]
    more_tokens += [(spelling, gguf.TokenType.CONTROL) for spelling in control]
    unsaid = {mark: VOCABULARY_SIZE + len(cues) + i for i, mark in enumerate(control)}
    spellings = byte_spellings()

    def token_of(piece):
        if piece in control:
            return unsaid.pop(piece)
        data = piece.encode() if isinstance(piece, str) else piece
        more_tokens.append(("".join(spellings[byte] for byte in data), gguf.TokenType.NORMAL))
        return VOCABULARY_SIZE + len(more_tokens) - 1

    scripts = [
        [*map(token_of, script_pieces(one, control)), IM_END] for one in (script, *cues.values())
    ]
    cue_tokens = range(VOCABULARY_SIZE, VOCABULARY_SIZE + len(cues))
    tensors = scripted_tensors(scripts, cue_tokens, VOCABULARY_SIZE + len(more_tokens))
    metadata = {"llama.rope.freq_base": 1e9} | (metadata or {})
    return write_llama(path, tensors, more_tokens=more_tokens, metadata=metadata, **options)
