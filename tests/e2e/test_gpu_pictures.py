"""Towers and the rows of pictures on both GPU modules."""

import numpy as np
import pytest
from support.gpus import Validated
from support.pictures import fingerprint, noise, showing
from support.server import Server

MESSAGE = showing("See ", noise(1, (50, 45)), "?")
FULL = pytest.mark.tier("full")
FLAGS = "-c", 256, "-np", 1, "--image-max-tokens", 20


def logprobs_of(answer):
    return np.array([top["logprob"] for top in answer[0]["top_logprobs"]])


@pytest.mark.parametrize(
    "name, device, host, placing",
    [
        ("qwen3-vl", "cuda", "emulator", ()),
        ("qwen3-vl", "cuda", "emulator", ("-ts", "2,1")),
        ("qwen3-vl", "cuda", "emulator", ("-ngl", 1)),
        ("gemma4-small", "cuda", "emulator", ()),
        ("gemma4-large", "cuda", "emulator", ()),
        ("qwen3-vl", "vulkan", "lavapipe", ()),
        *(
            pytest.param(name, "cuda", "emulator", (), marks=FULL)
            for name in ("smolvlm-shape", "qwen3.5", "gemma3", "gemma4-unified", "mistral-small")
        ),
        *(
            pytest.param(name, "vulkan", "lavapipe", (), marks=FULL)
            for name in ("smolvlm-shape", "gemma3", "gemma4-small", "gemma4-large", "mistral-small")
        ),
    ],
)
def test_card_agrees_with_the_cpu_and_is_exact(build, request, seeing, name, device, host, placing):
    variables = request.getfixturevalue(host) | {"EMULATOR_CARDS": str(1 + ("-ts" in placing))}
    variables |= {"CUDA_VISIBLE_DEVICES": "0,1"} if "-ts" in placing else {}
    variables.pop("PAGODA_GPU_WITHOUT", None)
    with Server(build, "-m", seeing(name), *FLAGS) as server:
        right = logprobs_of(fingerprint(server, MESSAGE, max_tokens=1))
        other = logprobs_of(
            fingerprint(server, showing("See ", noise(2, (50, 45)), "?"), max_tokens=1)
        )
    with Validated(
        build, "-m", seeing(name), *FLAGS, "--device", device, *placing, **variables
    ) as server:
        answer = fingerprint(server, MESSAGE, max_tokens=2)
        # Far nearer than the answer about another picture.
        assert np.abs(logprobs_of(answer) - right).max() < np.abs(other - right).max() / 10
        server.json("/sleep?level=1", {})
        assert fingerprint(server, MESSAGE, max_tokens=2, cache_salt="again") == answer
        assert fingerprint(server, MESSAGE, max_tokens=2) == answer
