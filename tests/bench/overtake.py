"""Measure how a long prompt and the short chats that arrive during it treat each other.

It takes one running server without a cache. Each round runs chats alone, a long prompt alone, and
then another long prompt with chats spread over it, the last of them near its end.
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from gaps import post, read_prompt

CHAT_PROMPT, CHAT_ANSWER = 32, 16


def tokens(rng, count):
    return rng.choices(range(256, 1024), k=count)


def first_token_seconds(url, rng):
    start = time.perf_counter()
    with post(url, prompt=tokens(rng, CHAT_PROMPT), max_tokens=CHAT_ANSWER, stream=True) as stream:
        arrivals = [time.perf_counter() for line in stream if line.startswith(b"data: {")]
    return arrivals[0] - start


def run_round(url, size, chat_count, rng):
    usual = median(first_token_seconds(url, rng) for _ in range(5))
    start, end = read_prompt(url, tokens(rng, size))
    alone_seconds, waits = end - start, []
    with ThreadPoolExecutor(1) as pool:
        reading, begin = pool.submit(read_prompt, url, tokens(rng, size)), time.perf_counter()
        for index in range(1, chat_count + 1):
            due = begin + 0.9 * alone_seconds * index / chat_count
            time.sleep(max(0, due - time.perf_counter()))
            if not reading.done():
                waits.append(first_token_seconds(url, rng) / usual)
        start, end = reading.result()
    print(
        f"a chat's first token takes {1000 * usual:.0f} ms alone, and beside the prompt"
        f" {', '.join(f'{wait:.1f}' for wait in waits)} times that; the prompt takes"
        f" {alone_seconds:.1f} s alone, and {(end - start) / alone_seconds:.3f} times that",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("-p", type=int, default=8000, help="the long prompt's tokens")
    parser.add_argument("--chats", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for seed in range(arguments.rounds):
        run_round(arguments.url, arguments.p, arguments.chats, random.Random(seed))


if __name__ == "__main__":
    main()
