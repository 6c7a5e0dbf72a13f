"""Checks that tokenizing and templating ten times the text takes about ten times as long.

It starts a server of its own, on loopback, and counts that server's CPU time, which other work on
the machine disturbs less than the clock.
"""

import argparse
import json
import sys
from pathlib import Path

from conftest import ROOT
from support.server import Server

ENGLISH = (ROOT / "tests" / "support" / "english.txt").read_text()
PATTERNS = {
    "English": ENGLISH,
    "one word": "antidisestablishment",
    "one letter": "a",
    "spaces": " ",
    "digits": "1234567890",
    "Chinese": "漢字文化圈",
    "control tokens": "<|im_start|><|im_",
}
MESSAGE_BYTES = 100
ALLOWED_RATIO = 20  # quadratic work would give 100


def repeated(pattern, size_bytes):
    return (pattern.encode() * (size_bytes // len(pattern.encode()) + 1))[:size_bytes].decode(
        errors="ignore"
    )


def conversation(texts):
    roles = ["user", "assistant"]
    return {"messages": [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]}


def cases(size_bytes):
    """Each case's name, route and body."""
    for name, pattern in PATTERNS.items():
        yield f"tokenize {name}", "/tokenize", {"content": repeated(pattern, size_bytes)}
    for name in ("English", "one word"):
        body = conversation([repeated(PATTERNS[name], size_bytes)])
        yield f"template {name}", "/apply-template", body
        yield f"template and tokenize {name}", "/tokenize", body
    messages = [repeated(ENGLISH, MESSAGE_BYTES)] * (size_bytes // MESSAGE_BYTES | 1)
    yield "template many messages", "/apply-template", conversation(messages)


def cpu_ms(server):
    threads = Path(f"/proc/{server.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6


def measure(server, path, body, round_count):
    data, times = json.dumps(body, ensure_ascii=False).encode(), []
    for _ in range(round_count):
        start = cpu_ms(server)
        server.json(path, data)
        times.append(cpu_ms(server) - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file or a Hugging Face folder")
    parser.add_argument("--bytes", type=int, default=100_000, help="the size of the shorter text")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options, flags = parser.parse_known_args()

    ratios = []
    with Server(options.build, "-m", options.model, "-t", 1, *flags) as server:
        for (name, path, short), (_, _, long) in zip(
            cases(options.bytes), cases(10 * options.bytes), strict=True
        ):
            short_ms, long_ms = (measure(server, path, b, options.rounds) for b in (short, long))
            ratios.append(long_ms / short_ms)
            print(f"{name:32}{short_ms:8.1f} ms{long_ms:9.1f} ms{ratios[-1]:7.1f} times")
    if max(ratios) > ALLOWED_RATIO:
        sys.exit(f"a ratio is above {ALLOWED_RATIO}")


if __name__ == "__main__":
    main()
