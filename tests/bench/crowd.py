"""Soaks a server of its own, on loopback, with every kind of greedy client at once, each with its
own key. Nobody reads the server's standard error.

Its resident memory must stay within the plan and --request-memory, /health must always answer, and
each well-behaved request must get the answer that it gets alone.
"""

import argparse
import json
import random
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from bench.soak import mixed_requests, read_answer
from conftest import ROOT
from support.fleet import write_models
from support.hogs import Hog
from support.keys import send_as
from support.server import UnheardServer

MIB = 1 << 20
# How many connections each kind opens in a round.
KINDS = {
    "long_prompt": 1,
    "endless_chats": 100,
    "padded_bodies": 30,
    "large_schemas": 60,
    "unread_replies": 8,
    "unread_streams": 8,
    "slow_schemas": 24,
    "long_texts": 4,
    "idle_connections": 4096,
    "stalled_uploads": 17,
}
GUESTS = ["guest-1", "guest-2"]
KV_MIB = 32  # for each model's pool, and for the host's tier
CONNECTION_MIB = 36 / 1024


class Crowd:
    def __init__(self, server, round_seconds):
        self.server, self.round_seconds = server, round_seconds
        self.done = threading.Event()
        self.answer_seconds, self.health_seconds, self.wrong = [], [], []
        self.counted_bytes = 0

    def hog(self, kind, count):
        while not self.done.is_set():
            with ExitStack() as stack:
                getattr(Hog(self.server, stack, kind), kind)(count)
                self.done.wait(self.round_seconds)

    def behave(self, key, cases):
        draw = random.Random(key)
        while not self.done.is_set():
            path, body, wanted = draw.choice(cases)
            start = time.monotonic()
            with send_as(self.server, key, path, body) as connection:
                answer = read_answer(connection)
            self.answer_seconds.append(time.monotonic() - start)
            if answer != wanted:
                self.wrong.append(f"{path} {body}\n  gave {answer}\n  not {wanted}")

    def watch(self):
        while not self.done.wait(0.05):
            start = time.monotonic()
            self.server.json("/health")
            self.health_seconds.append(time.monotonic() - start)
            counted_bytes = self.server.metrics()["pagoda_request_memory_bytes"]
            self.counted_bytes = max(self.counted_bytes, counted_bytes)


def answered_alone(server, models):
    cases = []
    for model in models:
        for path, body in mixed_requests(random.Random(model)):
            with send_as(server, GUESTS[0], path, body := body | {"model": model}) as connection:
                cases.append((path, body, read_answer(connection)))
    return cases


def spread_ms(seconds):
    ordered = sorted(seconds)
    picks = {"median": len(ordered) // 2, "p99": len(ordered) * 99 // 100, "most": -1}
    return {name: round(ordered[index] * 1e3, 1) for name, index in picks.items()}


def soak(build, folder, kinds, seconds, models="ab", connections=4096, request_mib=512):
    """The hogs ask for the model a, and the guests for `models`, which take turns."""
    flags = ["--models-dir", folder, "--models-max", 1, "-t", 1, "-c", 8192, "--seed", 1]
    flags += ["--kv-memory", f"{KV_MIB}M", "--kv-host-memory", f"{KV_MIB}M", "--log-prompts"]
    flags += ["--request-memory", f"{request_mib}M", "--max-connections", connections]
    flags += ["--admin-key", ",".join([*kinds, *GUESTS]), "--drain-seconds", 0]
    with UnheardServer(build, *flags) as server:
        cases = answered_alone(server, models)
        plan = server.json("/props?model=a")["plan"]
        plan_mib = sum(plan[part + "_bytes"] for part in ("weight", "batch", "pool")) / MIB + KV_MIB
        idle_mib = server.mebibytes()
        crowd = Crowd(server, round_seconds=seconds / 4)
        with ThreadPoolExecutor(len(kinds) + len(GUESTS) + 1) as pool:
            jobs = [pool.submit(crowd.hog, *kind) for kind in kinds.items()]
            jobs += [pool.submit(crowd.behave, key, cases) for key in GUESTS]
            jobs.append(pool.submit(crowd.watch))
            time.sleep(seconds)
            crowd.done.set()
            for job in jobs:
                job.result()
        metrics = server.wait_until_idle()
        peak_mib = server.mebibytes("VmHWM")
    return {
        "right": len(crowd.answer_seconds) - len(crowd.wrong),
        "wrong": crowd.wrong,
        "answer_ms": spread_ms(crowd.answer_seconds),
        "health_count": len(crowd.health_seconds),
        "health_ms": spread_ms(crowd.health_seconds),
        "peak_mib": round(peak_mib),
        "cap_mib": round(idle_mib + plan_mib + request_mib + connections * CONNECTION_MIB),
        "counted_mib": round(crowd.counted_bytes / MIB),
        "refused": int(metrics.get('pagoda_http_requests_total{status="429"}', 0)),
        "displaced": int(metrics["pagoda_http_connections_displaced_total"]),
        "dropped_lines": int(metrics["pagoda_log_dropped_lines_total"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--only", choices=KINDS, help="one kind of greedy client")
    parser.add_argument("--models", default="ab", help="those that the guests ask for")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()

    kinds = {options.only: KINDS[options.only]} if options.only else KINDS
    with tempfile.TemporaryDirectory() as folder:
        report = soak(
            options.build, write_models(Path(folder)), kinds, options.seconds, options.models
        )
    wrong = report.pop("wrong")
    print(json.dumps(report | {"wrong": len(wrong)}))
    if wrong:
        sys.exit(wrong[0])
    if report["peak_mib"] > report["cap_mib"]:
        sys.exit("the server took more memory than it may")


if __name__ == "__main__":
    main()
