"""Compare two running servers whose speeds differ by only a few percent.

A shared machine's speed swings more than that within a second, so they take turns with very short
requests. The result is the median of the pairs' ratios, with a 95% interval for it. One server may
stand for both, with other fields in the first's requests.
"""

import argparse
import json
import math
import time
import urllib.request


def seconds_for(url, fields, prompt_size, answer_size):
    body = {"prompt": list(range(prompt_size)), "max_tokens": answer_size, "temperature": 0}
    request = json.dumps(body | {"ignore_eos": True} | fields).encode()
    start = time.perf_counter()
    with urllib.request.urlopen(f"{url}/v1/completions", request) as reply:
        reply.read()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs=2, metavar="URL", help="of servers without a cache")
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("-p", type=int, default=48, help="tokens of prefill; 0 leaves it out")
    parser.add_argument("-n", type=int, default=4, help="tokens of decode; 0 leaves it out")
    parser.add_argument("--first", type=json.loads, default={}, metavar="JSON")
    parser.add_argument("--both", type=json.loads, default={}, metavar="JSON")
    arguments = parser.parse_args()
    sides = list(
        zip(arguments.urls, [arguments.both | arguments.first, arguments.both], strict=True)
    )
    for name, sizes in {"prefill": (arguments.p, 1), "decode": (1, arguments.n)}.items():
        if 0 in sizes:
            continue
        ratios = []
        for index in range(arguments.pairs):
            order = (1, 0) if index % 2 else (0, 1)
            seconds = {side: seconds_for(*sides[side], *sizes) for side in order}
            ratios.append(seconds[1] / seconds[0])
        ratios.sort()
        middle = len(ratios) // 2
        reach = min(math.ceil(math.sqrt(len(ratios))), middle - 1)
        low, high = ratios[middle - reach], ratios[middle + reach]
        print(f"{name}: the first has {ratios[middle]:.3f} of the speed ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
