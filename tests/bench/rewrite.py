"""Measure speculation: a real model writes a text again that is in its prompt, and a new one.

It takes two running servers of one model without a cache, the second with --no-speculation.
They take turns, and must give the same answers.
"""

import argparse
import json
import urllib.request
from pathlib import Path
from statistics import median

TEXT = (Path(__file__).parents[1] / "support" / "english.txt").read_text()[:900]
TASKS = {
    "rewriting": (f"Fix any spelling mistakes, and give the whole text back:\n\n{TEXT}", 0),
    "new text": ("Write a story about a lighthouse keeper.", 1),
}


def ask(url, question, temperature, seed):
    """The answer, and its tokens a second."""
    body = {"messages": [{"role": "user", "content": question}], "max_tokens": 160, "seed": seed}
    request = json.dumps(body | {"temperature": temperature}).encode()
    with urllib.request.urlopen(f"{url}/v1/chat/completions", request) as stream:
        reply = json.load(stream)
    return reply["choices"][0]["message"]["content"], reply["timings"]["predicted_per_second"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs=2, metavar="URL")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    for name, task in TASKS.items():
        ratios = []
        for seed in range(arguments.rounds):
            replies = {
                url: ask(url, *task, seed) for url in arguments.urls[:: -1 if seed % 2 else 1]
            }
            (answer, rate), (plain_answer, plain_rate) = (replies[url] for url in arguments.urls)
            assert answer == plain_answer
            ratios.append(rate / plain_rate)
        print(f"{name}: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
