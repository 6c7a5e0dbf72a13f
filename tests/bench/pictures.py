"""Time the first token of a question about a new picture, and of another about the same one.

The servers take turns, and each round has a picture that none has seen. Compare only rows whose
prompts have as many tokens.
"""

import argparse
import json
import statistics
import sys
import time
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.pictures import CHAT, drawn_word, showing

QUESTIONS = "What word is this?", "Which colour do the letters have?"


def ask(url, picture, question):
    body = {"messages": [showing(picture, question)], "max_tokens": 1, "temperature": 0}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url + CHAT, json.dumps(body).encode(), headers)
    start = time.perf_counter()
    with urllib.request.urlopen(request) as reply:
        usage = json.load(reply)["usage"]
    return time.perf_counter() - start, usage["prompt_tokens"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", metavar="URL")
    parser.add_argument("--size", type=int, nargs=2, default=(320, 160), metavar="PIXELS")
    parser.add_argument("--rounds", type=int, default=5, help="after one that is not counted")
    arguments = parser.parse_args()
    times, counts = {url: [] for url in arguments.urls}, {}
    for index in range(1 + arguments.rounds):
        picture = drawn_word(f"{time.time() % 1e5:.0f}{index}", tuple(arguments.size))
        for url in arguments.urls:
            (first, counts[url]), (second, _) = (ask(url, picture, text) for text in QUESTIONS)
            times[url] += [(first, second)] * (index > 0)
    for url, rounds in times.items():
        first, second = map(statistics.median, zip(*rounds, strict=True))
        ratios = [
            own[0] / base[0] for own, base in zip(rounds, times[arguments.urls[0]], strict=True)
        ]
        print(
            f"{url}: {counts[url]} tokens, first {first:.3f} s, second {second:.3f} s "
            f"({first / second:.0f} times sooner); the first takes {statistics.median(ratios):.2f} "
            f"times the first server's ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
