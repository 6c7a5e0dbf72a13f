"""Measures what a sleep costs: memory and CPU while asleep, and the time to the first token after.

It starts its own servers, on loopback. With --peer it also times the long conversation on a running
server that has the same model and sleeps by itself when idle, as llama-server does with
--sleep-idle-seconds.
"""

import argparse
import json
import mmap
import os
import random
import tempfile
import time
import urllib.request
from pathlib import Path
from statistics import median

from conftest import ROOT
from support.server import Server

SHORT_PROMPT_TOKENS, TURN_TOKENS, ANSWER_TOKENS = 8, 32, 8
draw = random.Random(1)


def tokens(count):
    return [draw.randrange(1000, 20000) for _ in range(count)]


def complete(url, prompt, **fields):
    """The seconds to the first token, and the answer's chunks."""
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "ignore_eos": True, "stream": True}
    request = urllib.request.Request(
        url + "/v1/completions",
        json.dumps(body | fields).encode(),
        {"Content-Type": "application/json"},
    )
    start, seconds, choices = time.monotonic(), None, []
    with urllib.request.urlopen(request) as response:
        for line in response:
            if line.startswith(b"data: {") and (found := json.loads(line[6:])["choices"]):
                seconds = seconds or time.monotonic() - start
                choices += found
    return seconds, choices


def scores(choices):
    """Each token's log probability, with those of its likeliest rivals."""
    return [top for choice in choices for top in (choice["logprobs"] or {}).get("top_logprobs", [])]


def resident_mib(server):
    pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
    return pages * mmap.PAGESIZE / 2**20


def cpu_ms(server):
    threads = Path(f"/proc/{server.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6


def report(name, times):
    print(f"{name:44}{median(times):7.3f} s ({min(times):.3f} to {max(times):.3f})", flush=True)


def measure_idle(server):
    complete(server.url, tokens(100))
    awake_mib = resident_mib(server)
    server.json("/sleep?level=2", b"")
    time.sleep(0.5)
    before_ms = cpu_ms(server)
    time.sleep(3)
    used_ms = cpu_ms(server) - before_ms
    asleep_mib = resident_mib(server) - server.metrics()["pagoda_kv_host_bytes"] / 2**20
    print(f"awake {awake_mib:.0f} MiB; asleep {asleep_mib:.0f} MiB beyond the kept pages", end="")
    print(f" ({asleep_mib / awake_mib:.1%}), and {used_ms:.1f} ms of CPU in 3 s")


def measure_wakes(server, round_count):
    report(
        "awake", [complete(server.url, tokens(SHORT_PROMPT_TOKENS))[0] for _ in range(round_count)]
    )
    for level, pause_seconds in (1, 0), (2, 0), (2, 10):
        times = []
        for _ in range(round_count):
            server.json(f"/sleep?level={level}", b"")
            time.sleep(pause_seconds)
            times.append(complete(server.url, tokens(SHORT_PROMPT_TOKENS))[0])
        report(f"from level {level}, after {pause_seconds} s asleep", times)


def measure_switches(build, model, flags, round_count):
    with tempfile.TemporaryDirectory() as folder:
        for name in "ab":
            os.symlink(model.resolve(), f"{folder}/{name}.gguf")
        with Server(build, "--models-dir", folder, "--models-max", 1, *flags) as server:
            times = [
                complete(server.url, tokens(SHORT_PROMPT_TOKENS), model=name)[0]
                for name in "ab" * (round_count + 1)
            ]
    report("two models in turn, --models-max 1", times[2:])


def measure_peer(url, history, turn):
    complete(url, history)
    while not json.load(urllib.request.urlopen(url + "/props"))["is_sleeping"]:
        time.sleep(0.5)
    return complete(url, history + turn)[0]


def measure_conversation(build, model, flags, options):
    history, turn, other_turn = tokens(options.tokens), tokens(TURN_TOKENS), tokens(TURN_TOKENS)
    fields = {"max_tokens": ANSWER_TOKENS, "logprobs": 5}
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        with Server(build, "-m", model, "--kv-dir", folder, *flags) as server:
            complete(server.url, history)
            server.json("/sleep?level=2", b"")
            time.sleep(10)
            runs["after a sleep"] = complete(server.url, history + turn, **fields)
        start = time.monotonic()
        with Server(build, "-m", model, "--kv-dir", folder, *flags) as server:
            ready_seconds = time.monotonic() - start
            seconds, choices = complete(server.url, history + other_turn, **fields)
            runs["after a restart, the start included"] = ready_seconds + seconds, choices
    with Server(build, "-m", model, *flags) as server:
        for (name, (_, choices)), asked in zip(runs.items(), (turn, other_turn), strict=True):
            _, expected = complete(server.url, history + asked, **fields)
            assert scores(choices) == scores(expected) != [], f"the answer {name} differs"
    peer_seconds = options.peer and measure_peer(options.peer, history, turn)
    print(f"the next turn after {options.tokens} tokens, answered as by a server that never slept")
    for name, (seconds, _) in runs.items():
        print(
            f"  {name:42}{seconds:7.3f} s",
            f"{peer_seconds / seconds:6.1f}x" if peer_seconds else "",
        )
    if peer_seconds:
        print(f"  {'the peer, after its sleep':42}{peer_seconds:7.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--peer", metavar="URL")
    parser.add_argument(
        "--tokens", type=int, default=4000, help="of the conversation; 0 leaves it out"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options, flags = parser.parse_known_args()
    with Server(options.build, "-m", options.model, *flags) as server:
        measure_idle(server)
        measure_wakes(server, options.rounds)
    measure_switches(options.build, options.model, flags, options.rounds)
    if options.tokens:
        measure_conversation(options.build, options.model, flags, options)


if __name__ == "__main__":
    main()
