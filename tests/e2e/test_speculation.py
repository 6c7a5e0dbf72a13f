"""Drafts, as a client sees them: they change no answer."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fleet import COMPLETIONS, STORY, Fleet

pytestmark = pytest.mark.tier("check")

TWO_LETTERS = {"logit_bias": {str(ord("a")): 21, str(ord("b")): 20}}
VARIANTS = [
    TWO_LETTERS,
    TWO_LETTERS | {"n": 3},
    TWO_LETTERS | {"frequency_penalty": 0.05, "repeat_penalty": 1.01},
    TWO_LETTERS | {"stop": ["b" + "a" * 12]},
    {"grammar": 'root ::= ("the same words " [a-c])+'},
    TWO_LETTERS | {"grammar": 'root ::= ([ab]{5} "," | "b" [0-9])+', "presence_penalty": 1},
    TWO_LETTERS | {"dry_multiplier": 0.02, "dry_base": 1.3, "dry_sequence_breakers": ["bbb"]},
    TWO_LETTERS | {"bad_words": ["bbb"], "min_tokens": 20, "n": 2},
    TWO_LETTERS | {"xtc_probability": 0.1, "dry_multiplier": 0.02, "samplers": "xd"},
    TWO_LETTERS | {"grammar": 'root ::= ([ab]{5} "," | "b" [0-9])+', "typical_p": 0.9},
    {"grammar": 'root ::= "nothing here comes up twice"', "temperature": 0},
]
DRAFTED, KEPT = "pagoda_drafted_tokens_total", "pagoda_kept_drafted_tokens_total"


def ask(server, fields):
    return server.json(COMPLETIONS, STORY | {"max_tokens": 150, "logprobs": 2} | fields)["choices"]


def test_answers_are_those_without_drafts(build, tiny):
    with Fleet(build, "-m", tiny, "--no-speculation") as server:
        expected = [ask(server, fields) for fields in VARIANTS]
        assert server.metrics()[DRAFTED] == 0
    with Fleet(build, "-m", tiny, parallel=4) as server:
        for fields, choices in zip(VARIANTS, expected, strict=True):
            kept_count = server.metrics()[KEPT]
            assert ask(server, fields) == choices
            assert server.wait_until_idle()[KEPT] > kept_count, fields
            assert "stop" not in fields or choices[0]["finish_reason"] == "stop"
        assert server.metrics()[DRAFTED] > server.metrics()[KEPT]
        with ThreadPoolExecutor(len(VARIANTS)) as pool:
            assert list(pool.map(lambda fields: ask(server, fields), VARIANTS)) == expected
