"""LongRoPE against transformers: the short table until a sequence outgrows it, then the long."""

import random

import numpy as np
import pytest
from support.accuracy import Distance, Oracle, Pagoda
from support.families import FAMILIES
from support.gguf_forms import write_gguf
from support.random_models import VOCABULARY_SIZE, write_folder

SHORT_CONTEXT = FAMILIES["phi3-long"].original_max_position_embeddings
TOKENS = random.Random(0).choices(range(VOCABULARY_SIZE), k=200)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("long"), FAMILIES["phi3-long"])


def assert_each_token_agrees(pagoda, folder, prompt_size, new_count):
    """transformers picks the table by the length of what it is given, so it gets each in turn."""
    tokens, logits = pagoda.logits(TOKENS[:prompt_size], new_count)
    oracle = Oracle(folder)
    expected, tolerance = oracle.expect(tokens[: prompt_size + 1])
    later = [oracle.logits(tokens[:end])[-1:] for end in range(prompt_size + 2, len(tokens) + 1)]
    assert Distance.between(logits, np.concatenate([expected, *later])).within(tolerance)


@pytest.mark.parametrize("prompt_size", [100, SHORT_CONTEXT - 3, SHORT_CONTEXT, SHORT_CONTEXT + 1])
@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_table_follows_the_sequences_length(build, folder, tmp_path, form, prompt_size):
    model = write_gguf(tmp_path / "m.gguf", folder) if form == "gguf" else folder
    device = "reference" if form == "gguf" else "cpu"
    assert_each_token_agrees(Pagoda(build, model, device), folder, prompt_size, 8)


def test_context_changes_no_bit(build, folder):
    short, long = (Pagoda(build, folder, context_size=size) for size in (SHORT_CONTEXT, 0))
    assert np.array_equal(short.logits(TOKENS[:100], 8)[1], long.logits(TOKENS[:100], 8)[1])


def test_table_changes_on_cuda(build, emulator, monkeypatch, folder):
    for variable, value in emulator.items():
        monkeypatch.setenv(variable, value)
    assert_each_token_agrees(Pagoda(build, folder, "cuda"), folder, SHORT_CONTEXT - 1, 4)
