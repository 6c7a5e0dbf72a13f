"""What a JSON schema adds to the time of a whole request, on a running server.

Requests with and without the schema take turns and generate equally many tokens, and the cost is
the median of the rounds' own ratios. Each round's schema is new to the server, so its compilation
and all of its masks count.
"""

import argparse
import json
import random
import sys
import time
import urllib.error
import urllib.request
from statistics import median

RECORD = {
    "name": {"type": "string", "maxLength": 24},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 999},
    "state": {"enum": ["ordered", "shipped", "returned"]},
    "placed": {"type": "string", "format": "date-time"},
}
# Random weights seldom close a string, so only bounded ones lead on to the rest of a schema.
ITEMS = {
    "free text": {"type": "string"},
    "records": {"type": "object", "properties": RECORD, "required": [*RECORD]},
    "counted pattern": {"type": "string", "pattern": "^[A-Za-z ,.]+$", "maxLength": 400},
}


def generate(url, token_count, fields):
    """The seconds that a request takes, and its text."""
    body = {"messages": [{"role": "user", "content": "List some orders as JSON."}]}
    body |= {"max_tokens": token_count, **fields}
    request = urllib.request.Request(
        url.rstrip("/").removesuffix("/v1") + "/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    start = time.perf_counter()
    try:
        with urllib.request.urlopen(request, timeout=600) as response:
            reply = json.load(response)
    except urllib.error.HTTPError as error:
        sys.exit(f"{url} answered {error.code}: {error.read().decode(errors='replace')}")
    except OSError as error:
        sys.exit(f"cannot reach {url}: {error}")
    seconds = time.perf_counter() - start
    if reply["usage"]["completion_tokens"] != token_count:
        sys.exit(f"an answer ended before its {token_count} tokens")
    return seconds, reply["choices"][0]["message"]["content"]


def time_plain(url, token_count, seed):
    return generate(url, token_count, {"seed": seed, "ignore_eos": True})[0]


def time_constrained(url, token_count, seed, item):
    # Too many items to end early, and a count that no cached grammar has.
    schema = {"type": "array", "items": item, "minItems": random.randrange(10**6, 10**9)}
    wrapper = {"name": "orders", "schema": schema, "strict": True}
    fields = {"seed": seed, "response_format": {"type": "json_schema", "json_schema": wrapper}}
    seconds, text = generate(url, token_count, fields)
    if not text.startswith("["):
        sys.exit(f"the answer does not follow the schema: {text!r}")
    return seconds


def run_round(url, token_count, index, item):
    """The seconds without the schema and with it. The order flips, so neither is always first."""
    if index % 2:
        constrained = time_constrained(url, token_count, index, item)
        return time_plain(url, token_count, index), constrained
    return time_plain(url, token_count, index), time_constrained(url, token_count, index, item)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="as in http://127.0.0.1:8080")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=64, help="in each answer")
    arguments = parser.parse_args()
    url, token_count = arguments.url, arguments.tokens
    if min(arguments.rounds, token_count) < 1:
        parser.error("--rounds and --tokens must be at least 1")

    run_round(url, 4, 0, {})  # caches the prompt, and has the server index its vocabulary
    print("| Schema | Plain, ms a token | Constrained, ms a token | Cost | Range |")
    print("|---|---|---|---|---|")
    for name, item in ITEMS.items():
        rounds = [run_round(url, token_count, index, item) for index in range(arguments.rounds)]
        plain, constrained = (1000 * median(s) / token_count for s in zip(*rounds, strict=True))
        costs = [after / before - 1 for before, after in rounds]
        print(
            f"| {name} | {plain:.2f} | {constrained:.2f} | {median(costs):+.1%} "
            f"| {min(costs):+.1%} to {max(costs):+.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
