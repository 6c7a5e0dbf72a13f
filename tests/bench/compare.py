"""Compare running servers with `pagoda bench --url`.

A shared machine's speed drifts, so the servers take turns, one round at a time, and a
ratio is the median of the rounds' own ratios. Flags that are not listed here go to `pagoda bench`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median


def named_url(text):
    name, _, url = text.partition("=")
    if not name or not url:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=URL")
    return name, url


def measure(command):
    """The tests that one round of `command` reports."""
    try:
        run = subprocess.run([*command, "--rounds", "1", "--json"], stdout=subprocess.PIPE)
    except OSError as error:
        sys.exit(f"cannot run pagoda: {error}")
    if run.returncode:
        sys.exit(1)  # it has said why
    return json.loads(run.stdout)["tests"]


def run_rounds(pagoda, servers, round_count, flags):
    """For each server, the tests of each round. The order flips, so that none is always first."""
    rounds = {name: [] for name, _ in servers}
    for index in range(round_count):
        for name, url in servers[:: -1 if index % 2 else 1]:
            tests = measure([pagoda, "bench", "--url", url, *flags])
            rounds[name].append(tests)
            rates = ", ".join(f"{key} {row['tokens_per_second']:.1f}" for key, row in tests.items())
            print(f"round {index + 1}, {name}: {rates}", file=sys.stderr)
    return rounds


def print_table(rounds):
    first, *_ = rounds
    print(f"{'test':8} {'server':16} {'tokens/s':>10} {'first token':>12}  {first} over it (range)")
    for test in rounds[first][0]:
        rates = {name: [run[test]["tokens_per_second"] for run in rounds[name]] for name in rounds}
        for name, runs in rounds.items():
            wait_ms = 1000 * median(run[test]["first_token_seconds"] for run in runs)
            line = f"{test:8} {name:16} {median(rates[name]):10.1f} {wait_ms:9.0f} ms"
            if name != first:
                ratios = [a / b for a, b in zip(rates[first], rates[name], strict=True)]
                line += f"  {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("servers", nargs="+", type=named_url, metavar="NAME=URL")
    parser.add_argument("--pagoda", default=Path(__file__).resolve().parents[2] / "build/pagoda")
    parser.add_argument("--rounds", type=int, default=5)
    arguments, flags = parser.parse_known_args()
    if arguments.rounds < 1 or len(dict(arguments.servers)) < len(arguments.servers):
        parser.error("it takes at least one round, and a different name for each server")
    print_table(run_rounds(arguments.pagoda, arguments.servers, arguments.rounds, flags))


if __name__ == "__main__":
    main()
