"""Short runs of tests/bench/soak.py and crowd.py."""

import pytest
from bench import crowd
from bench.soak import soak


def test_mixed_requests_are_answered_right_while_a_fifth_leave(build, tiny):
    report = soak(build, tiny, request_count=240, connection_count=24)
    assert report["wrong"] == 0 and report["left"] > 30
    assert report["right"] + report["left"] == 240


@pytest.mark.parametrize(
    "part, seconds",
    [(8, 3), pytest.param(1, 60, marks=pytest.mark.tier("full"))],
    ids=["few", "all"],
)
def test_greedy_clients_harm_no_other(build, sanitized, models_dir, part, seconds):
    kinds = {kind: -(-count // part) for kind, count in crowd.KINDS.items()}
    report = crowd.soak(build, models_dir, kinds, seconds, connections=4096 // part)
    assert report["wrong"] == [] and report["right"] and report["health_count"]
    assert report["counted_mib"] > 16 and report["displaced"]
    assert sanitized or report["peak_mib"] <= report["cap_mib"]
