"""A long prompt that misses the cache is told where it parted from its caller's earlier one."""

import copy
import uuid

import pytest
from support.agent_turns import TEMPLATE
from support.keys import reply_to
from support.server import Server
from support.tiny_models import write_llama
from support.turns import calling, message, result, tool, user

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

CHAT = "/v1/chat/completions"
SECRET = "Zanzibar"
BODY = {
    "tools": [tool("first", description="Does one thing."), tool("second")],
    "messages": [
        message("system", f"  Größe: {SECRET}, 10:15."),
        user("Look."),
        calling(("first", {"city": "Lima"}), reasoning_content="Which city?"),
        result(0, "Mild."),
        message("assistant", "It is mild.", reasoning_content="So."),
        message("system", "A long reminder. " * 40),
    ],
    "max_tokens": 1,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("misses") / "m.gguf", chat_template=TEMPLATE)


@pytest.fixture(scope="module")
def server(build, model):
    with Server(build, "-m", model, "-t", 1, "--no-precompute") as server:
        yield server


def miss_of(reply):
    return reply["timings"].get("cache_miss")


def edited(edit):
    """A body with a salt that no other test has, and a copy that `edit` has changed."""
    body = BODY | {"cache_salt": uuid.uuid4().hex}
    other = copy.deepcopy(body)
    edit(other)
    return body, other


def setting(*path):
    def edit(body):
        for key in path[:-2]:
            body = body[key]
        body[path[-2]] = path[-1]

    return edit


def in_message(index, field, offset):
    return {"message": index, "field": field, "offset": offset}


EDITS = {
    "clock": (
        setting("messages", 0, "content", f"  Größe: {SECRET}, 10:16."),
        in_message(0, "content", 23),
    ),
    "half a character": (
        setting("messages", 0, "content", f"  Grüße: {SECRET}, 10:15."),
        in_message(0, "content", 4),
    ),
    "shortened": (setting("messages", 3, "content", "Mi"), in_message(3, "content", 2)),
    "lengthened": (setting("messages", 1, "content", "Look. Now!"), in_message(1, "content", 5)),
    "thought": (
        setting("messages", 2, "reasoning_content", "Which town?"),
        in_message(2, "reasoning_content", 6),
    ),
    "dropped thought": (
        setting("messages", 4, "reasoning_content", None),
        in_message(4, "content", 0),
    ),
    "call": (
        setting("messages", 2, "tool_calls", 0, "function", "arguments", '{"city": "Oslo"}'),
        in_message(2, "tool_calls", len('first", "arguments": {"city": "')),
    ),
    "inserted message": (
        lambda body: body["messages"].insert(1, message("assistant", "Hello.")),
        in_message(1, "content", -len("assistant\n")),
    ),
    "description": (
        setting("tools", 0, "function", "description", "Does two things."),
        {"tool": 0},
    ),
    "order of tools": (lambda body: body["tools"].reverse(), {"tool": 0, "offset": 0}),
    "added tool": (lambda body: body["tools"].append(tool("third")), {"tool": 2}),
    "removed tool": (lambda body: body["tools"].pop(), {"tool": 1, "offset": 0}),
}


@pytest.mark.parametrize("name", EDITS)
def test_miss_names_the_place(server, name):
    edit, expected = EDITS[name]
    body, other = edited(edit)
    assert miss_of(server.json(CHAT, body)) is None
    miss = miss_of(server.json(CHAT, other))
    assert miss | expected == miss

    def tokens(one):
        prompt = server.json("/apply-template", one)["prompt"]
        return server.json("/tokenize", {"content": prompt, "parse_special": True})["tokens"]

    pairs = zip(tokens(body), tokens(other), strict=False)
    assert miss["shared_n"] == next(i for i, (old, new) in enumerate(pairs) if old != new)


def test_stream_and_log_say_it_too_and_the_log_has_no_text(server):
    body, other = edited(EDITS["clock"][0])
    server.json(CHAT, body)
    last = server.chunks(CHAT, other)[-1]
    assert miss_of(last)["offset"] == 23
    place = r"; parts from an earlier prompt in messages\[0\]\.content at offset 23"
    server.wait_for_log(last["id"] + ".*" + place)
    assert SECRET not in server.log


def test_anthropic_dialect_has_it_in_the_log(server):
    body = {"messages": [user("Long. " * 100)], "max_tokens": 1, "cache_salt": "anthropic"}
    server.json("/v1/messages", body | {"system": "It is 10:15."})
    reply = server.json("/v1/messages", body | {"system": "It is 10:16."})
    server.wait_for_log(reply["id"] + r".*in messages\[0\]\.content at offset 10")


def test_plain_prompt_has_only_an_offset(server):
    body = {"max_tokens": 1, "cache_salt": "plain"}
    server.json("/v1/completions", body | {"prompt": "é one" + "x" * 600})
    reply = server.json("/v1/completions", body | {"prompt": "é two" + "x" * 600})
    assert miss_of(reply) == {"shared_n": 3, "offset": 2}


def test_hit_and_short_prompt_get_no_report(server):
    body, longer = edited(lambda body: body["messages"].append(message("system", "More. " * 80)))
    for one in body, body, longer:
        assert miss_of(server.json(CHAT, one)) is None
    for words in "one ", "two ":
        assert (
            miss_of(server.json(CHAT, {"messages": [user(words * 100)], "max_tokens": 1})) is None
        )


def test_scored_prompt_is_not_told_that_its_pages_are_gone(server):
    body = {"prompt": "Scored. " * 80, "max_tokens": 0, "echo": True, "logprobs": 0}
    assert [miss_of(server.json("/v1/completions", body)) for _ in range(2)] == [None, None]


def test_prompt_is_compared_with_the_closest_of_several(server):
    body, other = edited(EDITS["shortened"][0])
    server.json(CHAT, body)
    server.json(CHAT, body | {"tools": None, "messages": [user("A title, please. " * 40)]})
    assert miss_of(server.json(CHAT, other))["message"] == 3


def test_lost_pages_are_told_from_a_parting(build, model):
    with Server(build, "-m", model, "-t", 1, "--kv-host-memory", 0) as server:
        count = server.json(CHAT, BODY)["usage"]["prompt_tokens"]
        server.json("/sleep", {})
        assert miss_of(server.json(CHAT, BODY)) == {"shared_n": count}
        server.wait_for_log(
            f"shares {count} tokens with an earlier prompt, but their pages are gone"
        )


def test_nothing_is_told_of_the_prompts_of_other_keys_and_salts(build, model):
    body, other = edited(EDITS["clock"][0])
    with Server(build, "-m", model, "-t", 1, "--api-key", "a,b", "--share-cache") as server:
        reply_to(server, "a", CHAT, body)
        assert miss_of(reply_to(server, "b", CHAT, other)) is None
        assert miss_of(reply_to(server, "a", CHAT, other | {"cache_salt": "else"})) is None
