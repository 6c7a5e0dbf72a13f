"""Soaks a server of its own, on loopback, with mixed requests of which a fifth leave early.

Every other request must get the answer that it gets alone, all pages must come back, and memory
must stay flat.
"""

import argparse
import json
import random
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from conftest import ROOT
from support.server import Server, read_response, reset_on_close
from support.tiny_models import write_llama

CHAT = "/v1/chat/completions"
SCHEMA = {"type": "object", "properties": {"size": {"enum": [1, 22, 333]}}, "required": ["size"]}
TOOL = {"type": "function", "function": {"name": "measure", "parameters": SCHEMA}}
# A pool that holds far fewer requests than may run, so that they preempt each other.
FLAGS = ["-t", 1, "-c", 1024, "--kv-memory", "256K", "-np", 32, "--seed", 1]
# What differs between two replies to the same request.
UNSTABLE = re.compile(r"id|created.*|completed_at|timings|.*_details|.*input_tokens")
LEAVING_SHARE = 0.2
ROUND_COUNT = 10
ALLOWED_GROWTH = 1.1


def mixed_requests(draw):
    """A request of each kind, as (path, body), about a text that `draw` makes up."""
    text = " ".join(draw.choices(["ab", "pagoda", "漢字", "🦙", "42"], k=draw.randint(1, 24)))
    size = draw.randint(1, 48)
    chat = {"model": "any", "messages": [{"role": "user", "content": text}], "max_tokens": size}
    several_long = {"n": 3, "max_tokens": 3 * size, "ignore_eos": True}
    json_format = {"type": "json_schema", "json_schema": {"name": "size", "schema": SCHEMA}}
    return [
        (CHAT, chat),
        (CHAT, chat | {"stream": True}),
        (CHAT, chat | {"stream": True, "n": 2, "stop": ["e"], "frequency_penalty": 1}),
        (CHAT, chat | {"logprobs": True, "top_logprobs": 2, "logit_bias": {"97": 3}}),
        (CHAT, chat | {"response_format": json_format}),
        (CHAT, chat | {"tools": [TOOL], "tool_choice": "none"}),
        ("/v1/completions", {"prompt": [text, text + "?"], "echo": True, "logprobs": 1}),
        ("/v1/completions", {"prompt": text, "stream": True} | several_long),
        ("/v1/messages", chat),
        ("/v1/responses", {"model": "any", "input": text, "max_output_tokens": 16 + size}),
        ("/tokenize", {"content": text}),
        ("/apply-template", chat),
        (CHAT, chat | {"top_p": 2}),
    ]


def stable_part(members):
    return {key: value for key, value in members.items() if not UNSTABLE.fullmatch(key)}


def read_answer(connection):
    """The status, and what the reply says, however a stream was cut into chunks."""
    with read_response(connection) as response:
        body = response.read().decode()
    if response.headers["Content-Type"] != "text/event-stream":
        return response.status, json.loads(body, object_hook=stable_part)
    texts = {}
    for data in re.findall(r"^data: (\{.*)$", body, re.MULTILINE):
        for choice in json.loads(data)["choices"]:
            text = choice.get("text") or choice.get("delta", {}).get("content") or ""
            ending = choice["finish_reason"] or ""
            texts[choice["index"]] = texts.get(choice["index"], "") + text + ending
    return response.status, texts, body.endswith("data: [DONE]\n\n")


def leave_early(server, connection, path, body, draw):
    """Leaves in the middle of the body, right after it, a little later, or within the reply."""
    moment = draw.choice(["body", "sent", "later", "reply"])
    if moment == "body":
        connection.sendall(f"POST {path} HTTP/1.1\r\nContent-Length: 99\r\n\r\n{{".encode())
    else:
        server.send(path, body, connection)
    if moment == "later":
        time.sleep(draw.random() / 10)
    if moment == "reply":
        connection.recv(1)
    if draw.random() < 0.5:
        reset_on_close(connection)
    connection.close()


@dataclass
class Client:
    """Keeps one connection, and opens another whenever it has left."""

    server: Server
    draw: random.Random
    connection: object = None
    left_count: int = 0
    right_count: int = 0
    wrong_count: int = 0

    def run(self, cases, request_count):
        for _ in range(request_count):
            path, body, wanted = self.draw.choice(cases)
            body = body | {"cache_salt": str(self.draw.randrange(3))}
            self.connection = self.connection or self.server.connect()
            if self.draw.random() < LEAVING_SHARE:
                leave_early(self.server, self.connection, path, body, self.draw)
                self.connection = None
                self.left_count += 1
            elif (answer := read_answer(self.server.send(path, body, self.connection))) == wanted:
                self.right_count += 1
            else:
                print(f"{path} {body}\n  gave {answer}\n  not {wanted}", file=sys.stderr)
                self.wrong_count += 1


def answered_alone(server, draw, text_count):
    cases = []
    with server.connect() as connection:
        for path, body in (pair for _ in range(text_count) for pair in mixed_requests(draw)):
            answer = read_answer(server.send(path, body, connection))
            assert answer[0] == (400 if "top_p" in body else 200), (path, body, answer)
            cases.append((path, body, answer))
    return cases


def soak(build, model, request_count, connection_count):
    """Returns the counts, and the server's memory after each round. Fails if a page stays held."""
    with Server(build, "-m", model, *FLAGS) as server:
        cases = answered_alone(server, random.Random(0), 1 + request_count // 500)
        clients = [Client(server, random.Random(seed)) for seed in range(connection_count)]
        share_count, memory = ROUND_COUNT * connection_count, []
        shares = iter(len(range(index, request_count, share_count)) for index in range(share_count))
        with ThreadPoolExecutor(connection_count) as pool:
            for _ in range(ROUND_COUNT):
                for job in [pool.submit(client.run, cases, next(shares)) for client in clients]:
                    job.result()
                metrics = server.wait_until_idle()
                memory.append(round(server.mebibytes(), 1))
        for client in clients:
            if client.connection:
                client.connection.close()
        server.wait_for_metrics(http_connections=1)
    return {
        "right": sum(client.right_count for client in clients),
        "wrong": sum(client.wrong_count for client in clients),
        "left": sum(client.left_count for client in clients),
        "preemptions": int(metrics["pagoda_preemptions_total"]),
        "resident_mib": memory,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--connections", type=int, default=256)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = write_llama(Path(folder) / "tiny.gguf")
        report = soak(options.build, model, options.requests, options.connections)
    print(json.dumps(report))
    memory, half = report["resident_mib"], ROUND_COUNT // 2
    if report["wrong"]:
        sys.exit("some answers were wrong")
    if max(memory[half:]) > max(memory[:half]) * ALLOWED_GROWTH:
        sys.exit("memory grew in the second half")


if __name__ == "__main__":
    main()
