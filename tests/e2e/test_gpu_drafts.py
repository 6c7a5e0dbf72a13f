"""Learned drafters on emulated GPUs, and in models that are cut across devices."""

import random

import pytest
from support.fleet import COMPLETIONS
from support.gguf_forms import write_gguf
from support.gpus import Validated
from support.placed_models import CONFIGS
from support.random_models import write_folder
from support.tiny_models import add_byte_tokenizer

# Two cards cut the first into chunks, and the drafts of each cross the end of a page.
PROMPTS = [random.Random(size).choices(range(256), k=size) for size in (43, 13)]
FLAGS = "-c", 128, "-np", 2, "-b", 64, "-t", 1
REQUESTS = [
    {"prompt": PROMPTS[0], "temperature": 0, "grammar": "root ::= [a-z]+"},
    {"prompt": PROMPTS, "temperature": 0.7, "seed": 1, "cache_salt": "together"},
]


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    files = {}

    def write(name):
        if name not in files:
            folder = tmp_path_factory.mktemp(name)
            written = write_folder(folder / "folder", CONFIGS[name])
            files[name] = write_gguf(folder / "m.gguf", written, add_byte_tokenizer)
        return files[name]

    return write


def ask(server):
    """The answers with their log probabilities, and how many drafted tokens each request kept."""
    body = {"max_tokens": 8, "ignore_eos": True, "logprobs": 3}
    replies = [server.json(COMPLETIONS, body | fields) for fields in REQUESTS]
    answers = [choice["logprobs"] for reply in replies for choice in reply["choices"]]
    return answers, [reply["timings"].get("draft_n_accepted", 0) for reply in replies]


def full(*case):
    return pytest.param(*case, marks=pytest.mark.tier("full"))


@pytest.mark.parametrize(
    "name, kind, card_count, wish, drafters",
    [
        ("dense", "cuda", 1, "", "self model"),
        ("dense", "cuda", 2, "-ts 2,1", "self model"),
        ("experts", "cuda", 1, "-cmoe", "self model"),
        ("hybrid", "cpu", 0, "--device cpu,cpu", "self"),
        ("gemma4", "cpu", 0, "--device cpu,cpu", "self model"),
        full("dense", "vulkan", 1, "--device vulkan", "self model"),
        full("hybrid", "cuda", 1, "", "self"),
        full("experts", "vulkan", 2, "--device vulkan -ts 1,1", "self model"),
        full("hybrid", "vulkan", 1, "--device vulkan", "self"),
    ],
)
def test_drafts_change_no_bit(build, model_file, cards, name, kind, card_count, wish, drafters):
    flags, variables = ("-m", model_file(name), *FLAGS, *wish.split()), cards(kind, card_count)
    with Validated(build, *flags, "--no-speculation", **variables) as server:
        expected, _ = ask(server)
        device = server.json("/props")["plan"]["device"]
        assert device.count(kind) == (card_count or 2)
    # As its own draft model it is quantized, and agrees with itself nearly always.
    ways = {"self": ("draft-self",), "model": ("draft-simple", "-md", model_file(name))}
    for drafter in drafters.split():
        forced = "--spec-draft-n-force", 3, "--spec-type", *ways[drafter]
        with Validated(build, *flags, *forced, **variables) as server:
            answers, kept_counts = ask(server)
            assert server.json("/props")["plan"]["device"] == device
        assert answers == expected, drafter
        assert min(kept_counts) >= 2, drafter
