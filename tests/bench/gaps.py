"""Measure how a long prompt and a running stream treat each other.

It takes one running server without a cache or speculation. Each round reads a prompt alone, and
then another beside a stream, whose usual gap is its median one just before.
"""

import argparse
import json
import random
import threading
import time
import urllib.request
from itertools import pairwise
from statistics import median, quantiles

QUIET_SECONDS = 5


def post(url, **body):
    request = json.dumps(body | {"temperature": 0, "ignore_eos": True}).encode()
    return urllib.request.urlopen(f"{url}/v1/completions", request)


def read_prompt(url, prompt):
    """When it began, and when it ended."""
    start = time.perf_counter()
    with post(url, prompt=prompt, max_tokens=1) as reply:
        reply.read()
    return start, time.perf_counter()


def listen(url, size, arrivals, stop, **fields):
    with post(url, prompt=[1], max_tokens=size, stream=True, **fields) as stream:
        for line in stream:
            if stop.is_set():
                return
            if line.startswith(b"data: {"):
                arrivals.append(time.perf_counter())


def run_round(url, size, rng):
    first, second = (rng.choices(range(256, 1024), k=size) for _ in range(2))
    start, end = read_prompt(url, first)
    alone_seconds, arrivals, stop = end - start, [], threading.Event()
    listener = threading.Thread(target=listen, args=(url, size, arrivals, stop))
    listener.start()
    time.sleep(QUIET_SECONDS)
    start, end = read_prompt(url, second)
    outlasted = listener.is_alive()
    stop.set()
    listener.join()
    if not outlasted:
        raise SystemExit("the stream ended before the prompt did")
    usual = median(b - a for a, b in pairwise(arrivals) if b < start)
    gaps = [(b - a) / usual for a, b in pairwise(arrivals) if b > start and a < end]
    print(
        f"usual gap {1000 * usual:.1f} ms; beside the prompt {median(gaps):.2f} times that,"
        f" {quantiles(gaps, n=100)[-1]:.2f} at the 99th percentile of {len(gaps)};"
        f" the prompt keeps {alone_seconds / (end - start):.0%} of {size / alone_seconds:.0f}"
        " tokens a second"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("-p", type=int, default=8000, help="the prompt's tokens")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for seed in range(arguments.rounds):
        run_round(arguments.url, arguments.p, random.Random(seed))


if __name__ == "__main__":
    main()
