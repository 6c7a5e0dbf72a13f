"""A short run of tests/bench/soak.py."""

from bench.soak import soak


def test_mixed_requests_are_answered_right_while_a_fifth_leave(build, tiny):
    report = soak(build, tiny, request_count=240, connection_count=24)
    assert report["wrong"] == 0 and report["left"] > 30
    assert report["right"] + report["left"] == 240
