"""Runs tests/tools/grammar.c, and writes a small vocabulary that is hard on a grammar engine."""

import json
import random
import subprocess
import tempfile

import gguf
from support.tiny_models import byte_spellings, finish


def awkward_pieces():
    """Every byte, and then tokens that cross JSON's punctuation, split characters, or are long."""
    draw = random.Random(1)
    parts = [*'ab c01-.,:"\\{}[]\n<>/@', "é", "語", "🦙", "true", "\\u", "d83e", "think"]
    pieces = {b"a" * length for length in range(2, 40)} | {"é".encode() * n for n in range(1, 36)}
    while len(pieces) < 500:
        whole = "".join(draw.choices(parts, k=draw.randint(2, 5))).encode()
        piece = whole[draw.randint(0, 1) : len(whole) - draw.randint(0, 1)]
        if len(piece) > 1:
            pieces.add(piece)
    return [bytes([byte]) for byte in range(256)] + sorted(pieces)


PIECES = awkward_pieces()
# After the pieces come an added token that is text, a control token, and the end token.
THINK, CONTROL, END = range(len(PIECES), len(PIECES) + 3)


def write_vocabulary(path):
    letters = byte_spellings()
    spellings = ["".join(letters[byte] for byte in piece) for piece in PIECES]
    kinds = [gguf.TokenType.NORMAL] * THINK
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*spellings, "</think>", "<|tool|>", "<|end|>"])
    writer.add_token_types([*kinds, gguf.TokenType.USER_DEFINED, *[gguf.TokenType.CONTROL] * 2])
    writer.add_token_merges(["a a"])
    writer.add_eos_token_id(END)
    finish(writer)
    return path


def run_grammars(build, model, requests):
    """One reply for each request. Walks come back as bytes, and masks as sets of tokens."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(requests, file)
        file.flush()
        command = [build / "tests/tools/grammar", model, file.name]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    replies = [json.loads(line) for line in output.splitlines()]
    assert len(replies) == len(requests)
    for reply in replies:
        if "error" in reply:
            continue
        reply["walks"] = [bytes.fromhex(walk) for walk in reply.get("walks", [])]
        masks = [bin(int(mask, 16))[::-1] for mask in reply.get("tokens", [])]
        reply["masks"] = [{at for at, bit in enumerate(mask) if bit == "1"} for mask in masks]
    return replies
