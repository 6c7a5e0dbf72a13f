"""CPU time of a token's mask: PYTHONPATH=tests python tests/bench/grammar_masks.py MODEL

Cold is a grammar's first answer, and warm is the same answer again. Only the model's vocabulary
is read.
"""

import json
import os
import sys
from pathlib import Path
from statistics import mean

from support.custom_grammars import EDITS, QUERIES
from support.grammar_driver import run_grammars

PROSE = (
    "The old lighthouse keeper climbed the spiral stairs every evening, counting the steps as his "
    "father had done, and wrote the state of the weather in a book that nobody else would read. "
)


def order(text_schema):
    item = {
        "name": text_schema,
        "quantity": {"type": "integer", "minimum": 1, "maximum": 999},
        "price": {"type": "number"},
        "state": {"enum": ["ordered", "shipped", "returned"]},
    }
    properties = {
        "customer": text_schema,
        "email": {"type": "string", "format": "email"},
        "placed": {"type": "string", "format": "date-time"},
        "items": {"type": "array", "items": {"properties": item, "required": [*item]}},
        "note": text_schema,
    }
    return {"properties": properties, "required": [*properties]}


ITEMS = [
    {"name": name, "quantity": 12 * n + 1, "price": 19.95 + n, "state": "shipped"}
    for n, name in enumerate(["Brass lantern", "Coil of rope", "Tide tables"])
]
ANSWER = {
    "customer": "Ada Lovelace",
    "email": "ada.lovelace@example.com",
    "placed": "2025-03-14T09:26:53Z",
    "items": ITEMS,
    "note": PROSE * 2,
}
TEXT = json.dumps(ANSWER, indent=2)
LINES = Path(json.__file__).with_name("decoder.py").read_text().splitlines()
PATCH = "=== Edits\n=== Create: a.py\n" + "".join(f"+{line}\n" for line in LINES) + "=== Done"
QUERY = "SELECT name, price + 2 FROM orders WHERE (price > 10 OR state = 'shipped') AND id < 7;"
CASES = {
    "any object": {"timed": TEXT},
    "schema": {"schema": order({"type": "string"}), "timed": TEXT},
    "schema, maxLength": {"schema": order({"type": "string", "maxLength": 400}), "timed": TEXT},
    "counted pattern": {
        "schema": {"type": "string", "pattern": "^[A-Za-z ,.]+$", "maxLength": 400},
        "timed": json.dumps(PROSE * 2),
    },
    "Unicode letters": {
        "schema": {"type": "string", "pattern": r"^[\p{L} ,.]+$"},
        "timed": json.dumps(PROSE * 2),
    },
    "counted Unicode letters": {
        "schema": {"type": "string", "pattern": r"^[\p{L} ,.]+$", "maxLength": 400},
        "timed": json.dumps(PROSE * 2),
    },
    "set of strings": {
        "schema": {"items": {"type": "string"}, "uniqueItems": True},
        "timed": json.dumps([*dict.fromkeys(PROSE.split())]),
    },
    "set of integers": {
        "schema": {"items": {"type": "integer"}, "uniqueItems": True},
        "timed": json.dumps([*range(0, 700, 7)]),
    },
    "tenths": {
        "schema": {"items": {"type": "number", "multipleOf": 0.1}},
        "timed": json.dumps([n / 2 for n in range(100)]),
    },
    "arguments in any order": {
        "schema": order({"type": "string"}),
        "mode": "arguments",
        "timed": TEXT,
    },
    "text up to a marker": {
        "gbnf": 'root ::= free "</think>"',
        "markers": ["</think>"],
        "timed": PROSE * 4 + "</think>",
    },
    "Lark patch, in JSON": {"lark": EDITS, "timed": json.dumps(PATCH)},
    "Lark patch, raw": {"lark": EDITS, "terminator": "</value>", "timed": PATCH + "</value>"},
    "Lark query": {"lark": QUERIES, "timed": json.dumps(QUERY)},
    "regex of words": {"regex": r"\w{1,20}(\W+\w{1,20})*\W*", "timed": json.dumps(PROSE)},
}


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(__file__).parents[2] / os.environ.get("PAGODA_TEST_BUILD", "build")
    twice = [case for case in CASES.values() for _ in range(2)]
    first, *replies = run_grammars(build, sys.argv[1], [{"gbnf": 'root ::= "a"'}, *twice])
    print(f"token index: {first['compile_ms']:.0f} ms, once for each model\n")
    print("| Grammar | Compile, ms | Cold mean, ms | Cold worst, ms | Warm mean, ms |")
    print("|---|---|---|---|---|")
    for name, cold, warm in zip(CASES, replies[::2], replies[1::2], strict=True):
        if "error" in cold:
            sys.exit(f"{name}: {cold['error']}")
        print(
            f"| {name} | {cold['compile_ms']:.1f} | {mean(cold['timed']):.3f} "
            f"| {max(cold['timed']):.1f} | {mean(warm['timed']):.3f} |"
        )


if __name__ == "__main__":
    main()
