"""Load, caching and sleep change no answer of any family, and windows bound their memory."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.families import FAMILIES
from support.fleet import COMPLETIONS
from support.random_models import write_folder, write_gguf
from support.server import Server
from support.tiny_models import add_byte_tokenizer

PROMPTS = [random.Random(size).choices(range(256), k=size) for size in (300, 5, 130, 270)]


def write_model(folder, name):
    return write_gguf(
        folder / "m.gguf", write_folder(folder / "f", FAMILIES[name]), add_byte_tokenizer
    )


def ask(server, prompt):
    body = {"prompt": prompt, "max_tokens": 60, "ignore_eos": True, "seed": 1, "logprobs": 1}
    reply = server.json(COMPLETIONS, body)
    return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("name, kv_type", [*((name, "f16") for name in FAMILIES), ("gemma3", "q4")])
def test_answers_are_exact(build, tmp_path, name, kv_type):
    flags = "-m", write_model(tmp_path, name), "--kv-type", kv_type
    with Server(build, *flags, "-t", 1, "--no-prefix-cache") as server:
        alone = [ask(server, prompt)[0] for prompt in PROMPTS]
    # Room for one longest sequence, but not for all of these.
    memory = {"phi3": "130K", "gemma3": "450K" if kv_type == "f16" else "130K"}.get(name, "330K")
    tight = "-b", 23, "--kv-memory", memory, "--kv-host-memory", "64M"
    with Server(build, *flags, "-t", 3, *tight) as server, ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda prompt: ask(server, prompt)[0], PROMPTS)) == alone
        server.json("/sleep?level=2", {})
        assert ask(server, PROMPTS[0]) == (alone[0], 288)


def test_windowed_layers_need_no_more_memory_for_a_longer_context(build, tmp_path):
    def pool_bytes(name, context_size):
        flags = "-m", write_model(tmp_path, name), "-np", 1, "-b", 64, "-c", context_size
        with Server(build, *flags) as server:
            assert ask(server, PROMPTS[0] * (context_size // 400))[0]
            return server.json("/status")["slots"][0]["plan"]["pool_bytes"]

    assert pool_bytes("phi3", 4000) == pool_bytes("phi3", 400)
    one_layer_bytes = 2 * 2 * 2 * 32  # of a token; one of the seven layers sees all
    assert pool_bytes("gemma3", 4000) - pool_bytes("gemma3", 400) == 3600 * one_layer_bytes
