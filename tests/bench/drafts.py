"""Measure learned drafts: a real model answers 20 prompts of code and prose that repeat nothing.

It takes running servers of one model, as NAME=URL. They take turns on each prompt, and are held
against the first. A server's speed is all of its tokens over the time that they took, from each
answer's first token to its last.
"""

import argparse
import json
import urllib.request
from statistics import median

CODE = [
    "Write a Python function that merges overlapping intervals.",
    "Write a C function that reverses a singly linked list in place.",
    "Write a SQL query for each customer's three largest orders of last year.",
    "Write a JavaScript debounce function with a cancel method.",
    "Write a Bash script that deletes log files older than thirty days.",
    "Write a Rust function that counts how often each word occurs in a string.",
    "Write a Go HTTP handler that returns the current time as JSON.",
    "Write a Java class for a least recently used cache.",
    "Write a Dockerfile for a small Flask application.",
    "Write a Python generator that yields the primes, with type hints.",
]
PROSE = [
    "Write a story about a lighthouse keeper who finds a letter.",
    "Explain why the sky is blue and sunsets are red.",
    "What were the main causes of the French Revolution?",
    "Write an email asking a landlord to repair the heating.",
    "How does a vaccine train the immune system?",
    "Plan a weekend in Lisbon for someone who likes food and museums.",
    "Compare renting a home with buying one.",
    "Write a poem about the first frost of autumn.",
    "How do I bake a loaf of sourdough bread?",
    "Argue for or against a four-day working week.",
]
PROMPTS = [prompt for pair in zip(CODE, PROSE, strict=True) for prompt in pair]


def ask(url: str, prompt: str, seed: int, arguments: argparse.Namespace) -> dict:
    """The reply's timings, with its text. Only the temperature shapes the sampling."""
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": arguments.tokens,
        "temperature": arguments.temperature,
        "seed": seed,
        "top_k": 0,
        "top_p": 1,
        "min_p": 0,
    }
    with urllib.request.urlopen(f"{url}/v1/chat/completions", json.dumps(body).encode()) as stream:
        reply = json.load(stream)
    return reply["timings"] | {"text": reply["choices"][0]["message"]["content"]}


def speed(replies: list[dict]) -> float:
    tokens = sum(reply["predicted_n"] - 1 for reply in replies)
    return 1000 * tokens / sum(reply["predicted_ms"] for reply in replies)


def report(name: str, replies: list[dict], plain: list[dict]) -> None:
    pairs = list(zip(replies, plain, strict=True))
    ratios = [speed([own]) / speed([other]) for own, other in pairs]
    code, prose = (speed(replies[at::2]) / speed(plain[at::2]) for at in (0, 1))
    drafted, kept = (
        sum(reply.get(key, 0) for reply in replies) for key in ("draft_n", "draft_n_accepted")
    )
    same = sum(own["text"] == other["text"] for own, other in pairs)
    print(
        f"{name}: {speed(replies):.1f} tokens/s, {speed(replies) / speed(plain):.3f}x"
        f" (median {median(ratios):.3f}, {min(ratios):.2f} to {max(ratios):.2f};"
        f" code {code:.2f}, prose {prose:.2f}); kept {kept} of {drafted};"
        f" {same} of {len(pairs)} answers are the first server's"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="+", metavar="NAME=URL")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--prompts", type=int, default=len(PROMPTS), help="an even number")
    arguments = parser.parse_args()
    urls = dict(server.split("=", 1) for server in arguments.servers)
    replies: dict[str, list[dict]] = {name: [] for name in urls}
    for seed, prompt in enumerate(PROMPTS[: arguments.prompts]):
        for name in list(urls)[:: -1 if seed // 2 % 2 else 1]:
            replies[name].append(ask(urls[name], prompt, seed, arguments))
    for name in urls:
        report(name, replies[name], replies[next(iter(urls))])


if __name__ == "__main__":
    main()
