"""`"truncation": "auto"` of the Responses API."""

import random
import re

import pytest
from support.agent_model import (
    CITY,
    CONTEXT_SIZE,
    GREETING,
    TEMPLATE,
    prompt_of,
    start_agent_server,
)
from support.pictures import data_url, noise, saved
from support.server import Server

pytestmark = pytest.mark.tier("check")

RESPONSES = "/v1/responses"
ANSWER_TOKENS = 100
BASE = {
    "instructions": "Be brief.",
    "tools": [{"type": "function", "name": "weather", "parameters": CITY}],
    "truncation": "auto",
    "max_output_tokens": ANSWER_TOKENS,
}


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("truncation")) as server:
        yield server


def say(role, number, size=40):
    return {"role": role, "content": f"[{role} {number}]".ljust(size, ".")}


def call(number, id=None):
    arguments = f'{{"city": "[call {number}]"}}'
    id = id or f"c{number}"
    return {"type": "function_call", "call_id": id, "name": "weather", "arguments": arguments}


def result(number, size=40, id=None):
    output = f"[result {number}]".ljust(size, ".")
    return {"type": "function_call_output", "call_id": id or f"c{number}", "output": output}


def chat(turn_count):
    """It ends with the user's message."""
    return [say(role, i) for i in range(turn_count) for role in ("user", "assistant")][:-1]


def labels(text):
    return re.findall(r"\[(\w+ \d+)\]", str(text))


def shown(server, items, **fields):
    prompt = prompt_of(server, RESPONSES, BASE | {"input": items} | fields)
    assert "Be brief." in prompt and '"name": "weather"' in prompt
    return labels(prompt)


def test_what_fits_is_left_alone(server):
    body = BASE | {"input": chat(5)}
    plain = prompt_of(server, RESPONSES, body | {"truncation": "disabled"})
    assert prompt_of(server, RESPONSES, body) == plain


def test_only_auto_truncates(server):
    body = BASE | {"input": chat(40)}
    for word in ("disabled", None):
        error = server.json(RESPONSES, body | {"truncation": word}, 400)["error"]
        assert error["code"] == "context_length_exceeded"
    assert server.json(RESPONSES, body)["output"][0]["content"][0]["text"] == GREETING


@pytest.mark.parametrize(
    ("wanted", "room"), [(1, 1), (700, 700), (9999, CONTEXT_SIZE // 2), (None, CONTEXT_SIZE // 4)]
)
def test_room_is_left_for_the_answer(server, wanted, room):
    reply = server.json(RESPONSES, BASE | {"input": chat(40), "max_output_tokens": wanted})
    assert (CONTEXT_SIZE - room) // 2 < reply["usage"]["input_tokens"] <= CONTEXT_SIZE - room


def loop(round_count):
    return [say("user", 0), *(item for i in range(round_count) for item in (call(i), result(i)))]


@pytest.mark.parametrize("conversation", [chat, loop])
def test_a_cut_stays_for_several_turns_so_the_cache_hits(server, conversation):
    usages = [
        server.json(RESPONSES, BASE | {"input": conversation(count)})["usage"]
        for count in range(30, 61)
    ]
    computed = [
        one["input_tokens"] - one["input_tokens_details"]["cached_tokens"] for one in usages
    ]
    misses = sum(count > 300 for count in computed[1:])
    assert 0 < misses <= 10, computed


def test_a_wordy_template_keeps_as_much(build, tmp_path):
    template = tmp_path / "wordy.jinja"
    template.write_text(TEMPLATE.replace("'<|im_end|>", "'-' * 150 + '<|im_end|>"))
    with start_agent_server(build, tmp_path, "--chat-template-file", template) as server:
        for count in range(30, 40):
            items = [message | {"content": "."} for message in chat(count)]
            usage = server.json(RESPONSES, BASE | {"input": items})["usage"]
            assert CONTEXT_SIZE // 2 < usage["input_tokens"] <= CONTEXT_SIZE - ANSWER_TOKENS


def test_a_message_that_the_template_refuses_is_not_cut_away(build, tmp_path):
    template = tmp_path / "strict.jinja"
    refusal = "{% if '[user 0]' in messages | string %}{{ raise_exception('no') }}{% endif %}"
    template.write_text(refusal + TEMPLATE)
    with start_agent_server(build, tmp_path, "--chat-template-file", template) as server:
        error = server.json(RESPONSES, BASE | {"input": chat(3)}, 400)["error"]
    assert error["code"] == "invalid_value"


def test_a_long_loop_keeps_its_question_also_after_the_next(server):
    kept = shown(server, loop(40))
    assert kept == ["user 0", *labels(loop(40))[1 - len(kept) :]] and 10 < len(kept) < 40
    later = shown(server, [*loop(40), say("assistant", 0, 0), say("user", 1, 0)])
    assert (later[0], later[-3:]) == ("user 0", ["result 39", "assistant 0", "user 1"])


def test_what_must_stay_is_refused_if_it_does_not_fit(server):
    huge = 2 * CONTEXT_SIZE
    for items in ([*chat(3)[:-1], say("user", 2, huge)], [*loop(3), call(3), result(3, huge)]):
        error = server.json(RESPONSES, BASE | {"input": items}, 400)["error"]
        assert (error["code"], error["param"]) == ("context_length_exceeded", "input")


def test_a_conversation_of_a_thousand_contexts(server):
    assert shown(server, chat(20000))[-1] == "user 19999"


@pytest.mark.parametrize("seed", range(30))
def test_any_conversation_keeps_its_end_and_whole_calls(server, seed):
    draw = random.Random(seed)
    items = [say("user", 0)]
    for number in range(10, draw.randrange(200, 600), 10):
        numbers = range(number, number + draw.randrange(3))
        ids = {i: f"c{i % 10}" if seed % 2 else None for i in numbers}  # some clients reuse ids
        items += [say("assistant", number), *(call(i, ids[i]) for i in numbers)]
        if numbers and draw.random() < 0.3:  # the user speaks while the tools run
            items += [say("user", number + 1), say("assistant", number + 1)]
        items += [result(i, draw.randrange(200), ids[i]) for i in numbers]
        if not numbers or draw.random() < 0.3:
            items.append(say("user", number, draw.randrange(200)))
    everything, kept = labels(items), shown(server, items)
    cut = len(everything) - len(kept) + 1
    assert cut > 1 and kept[1:] == everything[cut:]
    assert kept[0] == [label for label in everything[:cut] if "user" in label][-1]
    calls, results = ({one[len(k) :] for one in kept if k in one} for k in ("call", "result"))
    assert calls == results


@pytest.mark.tier("test")
def test_pictures_count_and_go_with_their_messages(build, seeing):
    def turn(number):
        picture = {"type": "input_image", "image_url": data_url(saved(noise(number)))}
        return [say("assistant", number, 0), {"role": "user", "content": [picture]}]

    items = [item for number in range(30) for item in turn(number)][1:]
    with Server(build, "-m", seeing(), "-t", 1, "-c", 512) as server:

        def ask(items, **fields):
            body = {"input": items, "max_output_tokens": 8, "temperature": 0} | fields
            return server.json(RESPONSES, body)["usage"]

        count = ask(items, truncation="auto")["input_tokens"]
        first, second = (ask(items[start:])["input_tokens"] for start in (-1, -3))
        turn_count, rest = divmod(count - first, second - first)
        assert 256 < count <= 504 and not rest
        # Pages are named by their pictures, so a hit means that the right ones stayed.
        same = ask(items[-1 - 2 * turn_count :])
        assert same["input_tokens_details"]["cached_tokens"] >= count - 16
