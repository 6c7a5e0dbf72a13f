"""vLLM's additions to chat and completions."""

import re

import pytest
from support.agent_model import GREETING, THOUGHT, start_agent_server
from support.server import run_pagoda
from support.tiny_models import IM_END
from support.turns import user

pytestmark = pytest.mark.tier("check")

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PROMPT = "The rain in Lima stays away."
ASKING = {CHAT: {"messages": [user(PROMPT)]}, COMPLETIONS: {"prompt": PROMPT}}
SPELLINGS = {
    "new": lambda kind, value: {"structured_outputs": {kind: value}},
    "old": lambda kind, value: {f"guided_{kind}": value},
}


@pytest.fixture(scope="module")
def agent(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("agent")) as server:
        yield server


def ask(server, route, status=200, **fields):
    return server.json(route, ASKING[route] | {"max_tokens": 6, "seed": 1} | fields, status)


def whole_answers(server, route, **fields):
    choices = ask(server, route, n=24, max_tokens=64, temperature=100, **fields)["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    return {choice["message"]["content"] if route == CHAT else choice["text"] for choice in choices}


# ---- Formats ----


@pytest.mark.parametrize("route", ASKING)
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_answer_is_one_of_the_choices_as_it_is_spelled(tiny_server, route, spell):
    choices = ['say "a|b"', "C:\\dir\n#1", "%é漢 <x>"]
    assert whole_answers(tiny_server, route, **spell("choice", choices)) == set(choices)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize(
    "pattern",
    [r"\d{3}-[A-F]{2}", r'^"[a-c\\\n]{1,5}"%$', r"(?i)(?P<word>yes|no)\.", r"(?=.*7)\d{3}"],
)
def test_answer_matches_the_regular_expression(tiny_server, spell, pattern):
    answers = whole_answers(tiny_server, CHAT, **spell("regex", pattern))
    assert len(answers) > 1 and all(re.fullmatch(pattern, answer) for answer in answers)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("grammar", ['root ::= "<" [ab] ">"', 'start: "<" X ">"\nX: "a" | "b"'])
def test_grammar_is_gbnf_or_lark(tiny_server, spell, grammar):
    assert whole_answers(tiny_server, COMPLETIONS, **spell("grammar", grammar)) == {"<a>", "<b>"}


@pytest.mark.parametrize(
    "fields", [{"guided_choice": ["x%", "[y]"]}, {"guided_regex": r"x%|\[y\]"}]
)
def test_format_holds_after_the_thought(agent, fields):
    reply = ask(agent, CHAT, messages=[user("Ponder!")], max_tokens=64, **fields)
    message = reply["choices"][0]["message"]
    assert message["reasoning"] == THOUGHT and message["content"] in ("x%", "[y]")


def test_most_choices_are_taken(tiny_server):
    choices = [f"label {number}" for number in range(16384)]
    assert whole_answers(tiny_server, CHAT, guided_choice=choices) < set(choices)


def test_empty_formats_ask_for_nothing(tiny_server):
    empty = {"guided_regex": "", "guided_choice": [], "structured_outputs": {"regex": None}}
    assert ask(tiny_server, CHAT, **empty)["choices"] == ask(tiny_server, CHAT)["choices"]


@pytest.mark.parametrize(
    "fields, param, words",
    [
        ({"guided_regex": r"(a)\1"}, "guided_regex", "back-reference"),
        ({"guided_regex": "(a"}, "guided_regex", "regular expression"),
        ({"guided_regex": 7}, "guided_regex", "a string"),
        ({"structured_outputs": {"choice": ["a", 1]}}, "structured_outputs.choice", "strings"),
        ({"guided_choice": ["a"] * 16385}, "guided_choice", "16384"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice", "combined"),
        ({"prompt_logprobs": 21}, "prompt_logprobs", "0 to 20"),
        ({"prompt_logprobs": 1, "stream": True}, "prompt_logprobs", "'stream'"),
        ({"prompt_logprobs": 20, "n": 128, "messages": [user("x" * 800)]}, "logprobs", "2097152"),
    ],
)
def test_bad_field_is_refused_by_name(tiny_server, fields, param, words):
    error = ask(tiny_server, CHAT, 400, **fields)["error"]
    assert error["param"] == param and words in error["message"]


# ---- Token ids ----


@pytest.mark.parametrize("route", ASKING)
def test_token_ids_are_the_prompts_and_the_answers_with_its_end(agent, route):
    reply = ask(agent, route, return_token_ids=True, max_tokens=64)
    [choice] = reply["choices"]
    owner = reply if route == CHAT else choice
    assert owner["prompt_token_ids"] == agent.json("/tokenize", ASKING[route])["tokens"]
    *said, end = choice["token_ids"]
    assert (agent.json("/detokenize", {"tokens": said})["content"], end) == (GREETING, IM_END)
    assert "token_ids" not in str(ask(agent, route))


@pytest.mark.parametrize("route", ASKING)
def test_streamed_token_ids_add_up_also_for_thoughts(agent, route):
    body = {"messages": [user("Ponder!")], "prompt": "Ponder!", "max_tokens": 64, "n": 2}
    body |= {"return_token_ids": True}
    whole, chunks = agent.json(route, body), agent.chunks(route, body)
    for wanted in whole["choices"]:
        own = [chunk for chunk in chunks if chunk["choices"][0]["index"] == wanted["index"]]
        assert sum((chunk["choices"][0]["token_ids"] for chunk in own), []) == wanted["token_ids"]
        owners = chunks if route == CHAT else [chunk["choices"][0] for chunk in own]
        prompt = (whole if route == CHAT else wanted)["prompt_token_ids"]
        assert owners[0]["prompt_token_ids"] == prompt
        assert not any("prompt_token_ids" in owner for owner in owners[1:])


# ---- A prompt's log probabilities ----


def test_prompt_logprobs_are_those_of_an_echo_with_their_ranks(tiny_server):
    ids = tiny_server.json("/tokenize", {"prompt": PROMPT})["tokens"]
    ids += ask(tiny_server, COMPLETIONS, top_k=12, return_token_ids=True)["choices"][0]["token_ids"]
    echo = ask(tiny_server, COMPLETIONS, prompt=ids, max_tokens=0, echo=True, logprobs=20)
    echoed = echo["choices"][0]["logprobs"]
    first, *positions = ask(tiny_server, COMPLETIONS, prompt=ids, prompt_logprobs=2)["choices"][0][
        "prompt_logprobs"
    ]
    assert first is None and len(positions) == len(ids) - 1
    ranks = set()
    for index, position in enumerate(positions, 1):
        likeliest = list(echoed["top_logprobs"][index].items())[:20]
        pair = echoed["tokens"][index], echoed["token_logprobs"][index]
        rank = likeliest.index(pair) + 1 if pair in likeliest else None
        assert next(iter(position)) == str(ids[index])
        listed = {e["rank"]: (e["decoded_token"], e["logprob"]) for e in position.values()}
        assert listed == {1: likeliest[0], 2: likeliest[1], rank: pair}
        ranks.add(rank)
    assert None in ranks and ranks & set(range(3, 21))


def test_chat_scores_its_prompt_and_changes_nothing_else(tiny_server):
    fields = {"logprobs": True, "top_logprobs": 1, "n": 2}
    plain, scored = (ask(tiny_server, CHAT, **fields, prompt_logprobs=n) for n in (None, 0))
    assert scored["choices"] == plain["choices"] and "prompt_logprobs" not in plain
    ids = tiny_server.json("/tokenize", ASKING[CHAT])["tokens"]
    assert [list(position) for position in scored["prompt_logprobs"][1:]] == [
        [str(id)] for id in ids[1:]
    ]
    [raw] = ask(tiny_server, COMPLETIONS, prompt=ids, prompt_logprobs=0, max_tokens=0)["choices"]
    assert (raw["prompt_logprobs"], raw["logprobs"]) == (scored["prompt_logprobs"], None)


def test_each_prompt_of_a_list_has_its_own_logprobs(tiny_server):
    prompts = ["x", "a longer one"]
    together = ask(tiny_server, COMPLETIONS, prompt=prompts, prompt_logprobs=1, n=2)["choices"]
    alone = [ask(tiny_server, COMPLETIONS, prompt=one, prompt_logprobs=1) for one in prompts]
    assert [choice["prompt_logprobs"] for choice in together] == [
        reply["choices"][0]["prompt_logprobs"] for reply in alone for _ in range(2)
    ]


def test_stream_lets_a_zero_pass(tiny_server):
    chunks = tiny_server.chunks(CHAT, ASKING[CHAT] | {"max_tokens": 2, "prompt_logprobs": 0})
    assert not any("prompt_logprobs" in chunk for chunk in chunks)


def test_version_is_the_programs(build, tiny_server):
    version = tiny_server.json("/version")["version"]
    assert run_pagoda(build, "--version").stdout.split() == ["pagoda", version]
