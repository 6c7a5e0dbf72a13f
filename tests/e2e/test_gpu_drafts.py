"""Learned drafters on emulated GPUs, and in models that are cut across devices."""

import functools
import random

import pytest
from support.draft_heads import write_pair
from support.fleet import COMPLETIONS
from support.gguf_forms import write_gguf
from support.gpus import Validated
from support.placed_models import CONFIGS
from support.random_models import write_folder
from support.tiny_models import add_byte_tokenizer

# Two cards cut the first into chunks, and the drafts of each cross the end of a page.
PROMPTS = [random.Random(size).choices(range(256), k=size) for size in (43, 13)]
FLAGS = "-c", 128, "-np", 2, "-b", 64, "-t", 1
FORCED = "--spec-draft-n-force", 3
REQUESTS = [
    {"prompt": PROMPTS[0], "temperature": 0},
    {"prompt": PROMPTS[1], "temperature": 0, "grammar": "root ::= [a-c]{20}"},
    {"prompt": PROMPTS, "temperature": 0.7, "seed": 1, "cache_salt": "together"},
]


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        written = write_folder(folder / "folder", CONFIGS[name])
        return write_gguf(folder / "m.gguf", written, add_byte_tokenizer)

    return write


def ask(build, variables, *flags):
    """The answers with their log probabilities, each device's count of layers, and how many
    drafted tokens were kept."""
    body = {"max_tokens": 8, "ignore_eos": True, "logprobs": 3}
    variables = variables | {"PAGODA_GPU_WITHOUT": "self-check"}
    with Validated(build, *FLAGS, *flags, **variables) as server:
        replies = [server.json(COMPLETIONS, body | fields) for fields in REQUESTS]
        shares = server.json("/props")["plan"]["shares"]
    answers = [choice["logprobs"] for reply in replies for choice in reply["choices"]]
    kept_count = sum(reply["timings"].get("draft_n_accepted", 0) for reply in replies)
    return answers, [(share["device"], share["layers"]) for share in shares], kept_count


@pytest.fixture
def check(build, cards):
    """`devices` is as in "cpu,cuda:0", and each of `drafters` is a list of flags."""

    def run(model, devices, wish, drafters):
        kinds = [name.split(":")[0] for name in devices.split(",")]
        cards_named = [name for name in devices.split(",") if name != "cpu"]
        variables = cards(kinds[-1], len(cards_named))
        flags = "-m", model, "--device", ",".join(cards_named) or devices, *wish.split()
        expected, placement, _ = ask(build, variables, *flags, "--no-speculation")
        assert [name.split(":")[0] for name, _ in placement] == kinds
        for drafter in drafters:
            *results, kept_count = ask(build, variables, *flags, *FORCED, *drafter)
            assert results == [expected, placement], drafter
            assert kept_count >= 2, drafter

    return run


def full(*case):
    return pytest.param(*case, marks=pytest.mark.tier("full"))


@pytest.mark.parametrize(
    "name, devices, wish",
    [
        ("dense", "cuda:0", ""),
        ("dense", "cuda:0,cuda:1", "-ts 2,1"),
        ("hybrid", "cpu,cpu", ""),
        ("gemma4", "cpu,cpu", ""),
        full("experts", "cpu,cuda:0", "-cmoe"),
        full("hybrid", "cuda:0", ""),
        full("experts", "vulkan:0,vulkan:1", "-ts 1,1"),
        full("hybrid", "vulkan:0", ""),
    ],
)
def test_copy_and_draft_model_change_no_bit(check, model_file, name, devices, wish):
    drafters = [["--spec-type", "draft-self"]]
    if name != "hybrid":  # a recurrent model cannot be a draft model
        drafters += [["--spec-type", "draft-simple", "-md", model_file(name)]]
    check(model_file(name), devices, wish, drafters)


@pytest.mark.parametrize(
    "name, devices, wish",
    [
        ("glm4.5", "cuda:0", ""),
        ("eagle3", "cpu,cpu", "-ts 7,1"),  # its features come from the first
        ("assistant", "cpu,cpu", "-ts 5,1"),  # it attends on both
        ("qwen3.5", "cpu,cpu,cpu", ""),
        full("eagle3", "cuda:0,cuda:1", "-ts 1,1"),
        full("deepseek3", "cpu,cuda:0", "-cmoe"),
        full("assistant", "cuda:0", ""),
        full("assistant", "cpu,cuda:0", "-ngl 1"),
        full("eagle3", "cpu,cuda:0", "-ngl 2"),
        full("qwen3.5", "vulkan:0", ""),
        full("assistant", "vulkan:0", ""),
        full("eagle3", "vulkan:0,vulkan:1", "-ts 1,1"),
    ],
)
def test_head_changes_no_bit(check, tmp_path, name, devices, wish):
    pair = write_pair(tmp_path, name, agrees=True)
    check(pair.model, devices, wish, [["-md", pair.drafter] if pair.drafter else []])
