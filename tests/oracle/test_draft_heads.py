"""Draft heads against transformers, on a device and without the engine."""

import functools
import subprocess
import tempfile
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from support.accuracy import REFUSED, Distance, HalfCache, WorstRoundingCache
from support.draft_heads import HEADS, Pair, common, eagle3, mtp, write_ggufs, write_pair
from support.families import FAMILIES
from support.gguf_forms import folder_tensors
from support.random_models import PROMPT, edit_config
from support.tiny_models import VOCABULARY_SIZE

# It goes past Gemma's window.
TOKENS = [token % VOCABULARY_SIZE for token in PROMPT[:70]]
SCORED_COUNT, STEP_COUNT = 35, 4
ONLY_MTP, ONLY_EAGLE3, NO_DRAFTER = 1 << 2, 1 << 4, 0


class Result(NamedTuple):
    kind: str
    weight_bytes: int
    model_logits: np.ndarray
    head_logits: np.ndarray
    remarks: str


@pytest.fixture
def drive(build):
    """Calls tests/tools/drafts.c. If it is `refused`, returns the message."""

    def drive(pair, device="cpu", kinds=None, refused=False):
        with tempfile.NamedTemporaryFile() as file:
            command = [
                build / "tests/tools/drafts",
                "-d",
                device,
                "-n",
                STEP_COUNT,
                "-o",
                file.name,
            ]
            command += ["-m", pair.drafter] if pair.drafter else []
            command += [] if kinds is None else ["-t", kinds]
            command += [pair.model, *TOKENS]
            result = subprocess.run(
                [*map(str, command)], capture_output=True, text=True, timeout=60
            )
            assert result.returncode == (REFUSED if refused else 0), result.stderr
            if refused:
                return result.stderr
            kind, weight_bytes = result.stdout.splitlines()
            rows = np.fromfile(file.name, np.float32).reshape(-1, VOCABULARY_SIZE)
            return Result(kind, int(weight_bytes), *np.split(rows, [SCORED_COUNT]), result.stderr)

    return drive


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Tests that change files write their own."""
    return functools.cache(lambda name: write_pair(tmp_path_factory.mktemp(name), name))


def assert_agrees(reference, logits):
    """The reference follows pagoda's draft. The tolerance is that of docs/accuracy.md, for
    which the worst rounding keeps the choices of experts."""
    drafted, choices, choose = logits[-STEP_COUNT:].argmax(1), [], torch.topk

    def record(*arguments, **options):
        choices.append(choose(*arguments, **options))
        return choices[-1]

    def replay(scores, *_, **__):
        indices = choices.pop(0).indices
        return scores.gather(-1, indices), indices

    def expect(cache_kind, topk):
        reference.cache_kind = cache_kind
        with mock.patch("torch.topk", topk):
            rows = reference.draft(TOKENS, STEP_COUNT, lambda step, _: int(drafted[step]))
        return rows[-len(logits) :]

    right, worst = expect(HalfCache, record), expect(WorstRoundingCache, replay)
    assert np.array_equal(logits <= eagle3.NO_CHANCE / 2, right <= eagle3.NO_CHANCE / 2)
    known = np.minimum(right, worst) > eagle3.NO_CHANCE / 2  # and not NaN
    assert known.mean() > 0.4
    tolerance = Distance.between(right[known], worst[known])
    assert tolerance.rms < 0.02 * right[known].std()
    assert Distance.between(logits[known], right[known]).within(tolerance)


@pytest.mark.parametrize("name", HEADS)
def test_head_agrees_and_leaves_the_models_bits_alone(drive, pairs, name):
    folders = pairs(name)
    reference = HEADS[name].reference(*folders)
    for pair in [folders] if name == "eagle3.1" else [folders, write_ggufs(folders, name)]:
        for device in "reference", "cpu":
            result = drive(pair, device)
            assert result.kind == HEADS[name].kind and not result.remarks
            assert_agrees(reference, result.head_logits)
            assert np.array_equal(result.model_logits, drive(pair, device, NO_DRAFTER).model_logits)
