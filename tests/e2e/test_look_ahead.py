"""Steps that are submitted ahead, on the reference device, as a client sees them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fleet import COMPLETIONS, STORY, Fleet

pytestmark = pytest.mark.tier("check")

# Too small to change a logit, but the host has to see each token before the next step.
ONE_STEP_AT_A_TIME = {"presence_penalty": 1e-30}
VARIANTS = [
    {"max_tokens": 40},
    {"max_tokens": 40, "stop": ["a", "e", "i", "o"]},
    {"n": 3},
    {"logit_bias": {"120": 5}},
]


def test_answers_are_those_of_one_step_at_a_time(build, tiny):
    with Fleet(build, "-m", tiny, "--device", "reference", "-c", 256, parallel=3) as server:

        def ask(fields):
            return server.json(COMPLETIONS, STORY | {"logprobs": 2} | fields)["choices"]

        expected = [ask(fields | ONE_STEP_AT_A_TIME) for fields in VARIANTS]
        assert server.metrics()["pagoda_steps_ahead_total"] == 0
        with ThreadPoolExecutor(len(VARIANTS)) as pool:
            assert list(pool.map(ask, VARIANTS)) == expected
        assert server.wait_until_idle()["pagoda_steps_ahead_total"] > 0
