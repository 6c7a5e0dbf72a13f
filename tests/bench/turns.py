"""Time the first token of each turn in an agent's conversation, with a pause before each.

The servers need the template that `--template` prints. They take turns, and each gets its own
answers back. A random model is held to words that are read back as the same tokens, as a real
one's mostly are.
"""

import argparse
import functools
import itertools
import json
import random
import statistics
import sys
import time
import urllib.request

from make_model import END, LETTERS
from support.agent_turns import TEMPLATE, converse

MESSAGE_WORDS = {"system": 1500, "user": 20, "tool": 150}
# llama-server allows text before a required call, which a random model never ends. But it writes
# this field's tokens itself when the thinking budget is spent.
CALL = '<tool_call>\n{"name": "read", "arguments": {"file": "notes"}}\n</tool_call>'
FORCED_CALL = {"reasoning_budget_message": f"\n</think>\n\n{CALL}{END}"}


def post(url, path, body):
    headers = {"Content-Type": "application/json"}
    return urllib.request.urlopen(
        urllib.request.Request(url + path, json.dumps(body).encode(), headers)
    )


@functools.cache
def is_llama_server(url):
    return urllib.request.urlopen(url + "/health").headers["Server"] == "llama.cpp"


def single_token_words(url):
    words = (" " + "".join(letters) for letters in itertools.product(LETTERS, repeat=2))
    found = {word: json.load(post(url, "/tokenize", {"content": word}))["tokens"] for word in words}
    return {word: tokens[0] for word, tokens in found.items() if len(tokens) == 1}


def ask(url, body):
    """The streamed reply as a whole one, with the seconds until its first token."""
    if body["tool_choice"] == "required" and is_llama_server(url):
        body = body | FORCED_CALL
    reply, start = {}, time.perf_counter()
    answer, call = {"role": "assistant"}, {"name": "", "arguments": ""}
    for line in post(url, "/v1/chat/completions", body | {"stream": True}):
        chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
        reply["timings"] = chunk.get("timings", reply.get("timings"))
        for delta in (choice["delta"] for choice in chunk.get("choices", [])):
            for key in "reasoning_content", "content":
                if delta.get(key):
                    answer[key] = answer.get(key, "") + delta[key]
                    reply.setdefault("seconds", time.perf_counter() - start)
            for piece in delta.get("tool_calls", []):
                answer.setdefault("tool_calls", [piece | {"function": call}])
                call |= {key: call[key] + piece["function"].get(key, "") for key in call}
    return reply | {"choices": [{"message": answer}]}


def conversation(url, seed):
    vocabulary, chance = single_token_words(url), random.Random(seed)
    fields = {"logit_bias": dict.fromkeys(vocabulary.values(), 30), "temperature": 1}

    def words(role):
        return "".join(chance.choices(list(vocabulary), k=MESSAGE_WORDS[role])).strip()

    return converse(
        lambda body: ask(url, body | fields),
        words,
        system=words("system"),
        thought_tokens=100,
        answer_tokens=150,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="*", metavar="URL")
    parser.add_argument("--template", action="store_true", help="print the template")
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--pause", type=float, default=3, metavar="SECONDS")
    arguments = parser.parse_args()
    if arguments.template:
        # Each word starts with a space, which servers trim off a thought.
        thought = "' + message.reasoning_content"
        sys.stdout.write(TEMPLATE.replace(thought, f" {thought} | trim"))
        return
    seed = time.time_ns()  # so that no server has seen the conversation
    conversations = {url: conversation(url, seed) for url in arguments.urls}
    figures = {(url, role): [] for url in arguments.urls for role in ("user", "tool")}
    for turn, url in itertools.product(range(arguments.turns), arguments.urls):
        messages, reply = next(conversations[url])
        if turn:
            figures[url, messages[-1]["role"]].append(
                (reply["seconds"], reply["timings"]["prompt_n"])
            )
        time.sleep(arguments.pause)
    for (url, role), turns in figures.items():
        seconds, counts = zip(*turns, strict=True)
        base = figures[arguments.urls[0], role]
        ratios = [own / first for own, (first, _) in zip(seconds, base, strict=True)]
        print(
            f"{url}, {len(turns)} turns after a {role}'s message: {statistics.median(counts):.0f} "
            f"tokens computed (at most {max(counts)}), first token in "
            f"{statistics.median(seconds):.3f} s, {statistics.median(ratios):.2f} times the first "
            f"server's ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
