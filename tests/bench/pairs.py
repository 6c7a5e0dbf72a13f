"""Compare two running servers whose speeds differ by only a few percent.

A shared machine's speed swings more than that within a second, so they take turns with very short
requests. The result is the median of the pairs' ratios, with a 95% interval for it.
"""

import argparse
import json
import math
import time
import urllib.request

TESTS = {"prefill": (48, 1), "decode": (1, 4)}  # the tokens of the prompt, and of the answer


def seconds_for(url, prompt_size, answer_size):
    body = {"prompt": list(range(prompt_size)), "max_tokens": answer_size, "temperature": 0}
    request = json.dumps(body | {"ignore_eos": True}).encode()
    start = time.perf_counter()
    with urllib.request.urlopen(f"{url}/v1/completions", request) as reply:
        reply.read()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs=2, metavar="URL", help="of servers without a cache")
    parser.add_argument("--pairs", type=int, default=100)
    arguments = parser.parse_args()
    for name, sizes in TESTS.items():
        ratios = []
        for index in range(arguments.pairs):
            order = arguments.urls[:: -1 if index % 2 else 1]
            seconds = {url: seconds_for(url, *sizes) for url in order}
            ratios.append(seconds[arguments.urls[1]] / seconds[arguments.urls[0]])
        ratios.sort()
        middle = len(ratios) // 2
        reach = min(math.ceil(math.sqrt(len(ratios))), middle - 1)
        low, high = ratios[middle - reach], ratios[middle + reach]
        print(f"{name}: the first has {ratios[middle]:.3f} of the speed ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
