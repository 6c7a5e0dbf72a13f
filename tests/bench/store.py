"""Time the first token of a long prompt from scratch, and on another replica from Redis."""

import argparse
import random
import time
from pathlib import Path
from statistics import median

from support.server import Server
from support.services import Redis

BUILD = Path(__file__).resolve().parents[2] / "build"


def first_token(server, prompt, **fields):
    """The choices of the reply, and how long it took."""
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 5}
    start = time.perf_counter()
    return server.json("/v1/completions", body | fields)["choices"], time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("-p", type=int, default=4000, help="the prompt's tokens")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    times = []
    with Redis() as redis:
        flags = "-m", arguments.model, "--kv-store", redis.url
        with Server(BUILD, *flags) as first, Server(BUILD, *flags) as second:
            for seed in range(arguments.rounds):
                prompt = random.Random(seed).choices(range(256), k=arguments.p)
                answer, scratch_seconds = first_token(first, prompt)
                first_token(first, prompt, prefill_only=True)
                again, store_seconds = first_token(second, prompt)
                assert again == answer
                times.append((scratch_seconds, store_seconds, scratch_seconds / store_seconds))
    scratch, stored, ratios = zip(*times, strict=True)
    print(
        f"from scratch {median(scratch):.2f} s, from the store {median(stored):.2f} s:"
        f" {median(ratios):.0f} times sooner ({min(ratios):.0f} to {max(ratios):.0f})"
    )


if __name__ == "__main__":
    main()
