"""The requests whose answers no drafter may change: a prompt for each way to sample."""

import functools
import random

from support.fleet import COMPLETIONS

PROMPTS = [random.Random(size).choices(range(256), k=size) for size in (70, 5, 32, 47, 16, 130)]
GREEDY = {"temperature": 0}
VARIANTS = [
    GREEDY,
    {"temperature": 0.7},
    {"temperature": 1.5, "top_k": 20, "top_p": 0.9, "typical_p": 0.95, "n": 2},
    {"frequency_penalty": 0.5, "repeat_penalty": 1.2, "dry_multiplier": 1, "logit_bias": {"97": 3}},
    {"grammar": 'root ::= ([a-f]{3} ", and " [0-9])+'},
    GREEDY | {"stop": ["e", "k", "Q"], "ignore_eos": False},
]


def complete(server, prompt, fields, max_tokens=50):
    body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "seed": 1}
    return server.json(COMPLETIONS, body | {"logprobs": 2} | fields)


def answers(server, map_them=map, prompts=PROMPTS, max_tokens=50):
    ask = functools.partial(complete, server, max_tokens=max_tokens)
    return [reply["choices"] for reply in map_them(ask, prompts, VARIANTS)]
