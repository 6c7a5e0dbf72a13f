"""A sequence that outgrows LongRoPE's short table gets the same answer however it is computed."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.families import FAMILIES
from support.fleet import COMPLETIONS
from support.gguf_forms import write_gguf
from support.random_models import write_folder
from support.server import Server
from support.tiny_models import add_byte_tokenizer

SHORT_CONTEXT = FAMILIES["phi3-long"].original_max_position_embeddings
TOKENS = random.Random(0).choices(range(256), k=SHORT_CONTEXT + 40)
# All share their first pages' tokens. The third outgrows the table as it answers.
PROMPTS = [TOKENS[:100], TOKENS, TOKENS[: SHORT_CONTEXT - 10]]


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    weights = write_folder(folder / "f", FAMILIES["phi3-long"])
    return "-m", write_gguf(folder / "m.gguf", weights, add_byte_tokenizer), "-t", 1


def ask(server, prompt, **more):
    body = {"prompt": prompt, "max_tokens": 30, "ignore_eos": True, "seed": 1, "logprobs": 1}
    reply = server.json(COMPLETIONS, body | more)
    return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_pages_of_one_table_are_no_hit_for_the_other(build, flags, tmp_path):
    with Server(build, *flags, "--no-prefix-cache") as server:
        alone = [ask(server, prompt)[0] for prompt in PROMPTS]
    with Server(build, *flags, "-b", 23) as server, ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda prompt: ask(server, prompt)[0], PROMPTS)) == alone
    with Server(build, *flags, "--kv-dir", tmp_path) as server:
        assert [ask(server, prompt) for prompt in PROMPTS] == list(
            zip(alone, [0, 0, 96], strict=True)
        )
    with Server(build, *flags, "--kv-dir", tmp_path) as server:
        replies = [ask(server, prompt) for prompt in PROMPTS]
        assert replies == list(zip(alone, [96, 192, 144], strict=True))


def test_drafts_stop_where_the_table_changes(build, flags):
    def repeat_one_token(*more):
        with Server(build, *flags, *more) as server:
            logprobs = ask(server, [7] * (SHORT_CONTEXT - 21), logit_bias={"7": 100})[0]
            return logprobs, server.metrics()

    logprobs, metrics = repeat_one_token()
    assert metrics["pagoda_drafted_tokens_total"] > 10
    assert metrics["pagoda_kept_drafted_tokens_total"] > 10
    assert logprobs == repeat_one_token("--no-speculation")[0]
