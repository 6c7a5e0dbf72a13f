"""The real Granite 4, and a mixture of Granite 3.1. test_families.py has small ones."""

import pytest
import transformers
from support.accuracy import TEXT, Oracle, Pagoda, compare
from support.server import Server
from support.tool_questions import QUESTIONS, TOOLS, try_question, user


@pytest.fixture(scope="module")
def tokenizer(granite):
    return transformers.AutoTokenizer.from_pretrained(granite)


@pytest.fixture(scope="module")
def server(build, granite):
    with Server(build, "-m", granite, "-c", 1024, "-t", 1) as server:
        yield server


def test_logits_agree(build, granite, tokenizer):
    pagoda = Pagoda(build, granite, quantize="f32", context_size=128)
    distance, tolerance = compare(pagoda, Oracle(granite), tokenizer.encode(TEXT)[:100], 8)
    assert distance.within(tolerance)


def test_prompt_with_tools_has_the_same_tokens(server, tokenizer):
    messages = [user(QUESTIONS[0][0])]
    prompt = server.json("/apply-template", {"messages": messages, "tools": TOOLS})["prompt"]
    wanted = tokenizer.apply_chat_template(messages, tools=TOOLS, add_generation_prompt=True)
    assert server.json("/tokenize", {"content": prompt})["tokens"] == wanted["input_ids"]


def test_model_calls_a_tool_and_answers_from_its_result(server):
    assert try_question(server.client, *QUESTIONS[0]) == (True, True)


@pytest.mark.tier("full")
def test_logits_of_a_mixture_agree(build, granite_moe):
    # At row 35 the oracle's rounding to halves tips an expert, and x86's finer pages do not.
    prompt = transformers.AutoTokenizer.from_pretrained(granite_moe).encode(TEXT)[:30]
    pagoda = Pagoda(build, granite_moe, quantize="f32", context_size=64)
    distance, tolerance = compare(pagoda, Oracle(granite_moe), prompt, 4)
    assert distance.within(tolerance)


@pytest.mark.tier("full")
def test_mixture_chats(build, granite_moe):
    body = {"messages": [user("Name the capital of France in one word.")], "max_tokens": 40}
    with Server(build, "-m", granite_moe, "-c", 256) as server:
        choice = server.json("/v1/chat/completions", body | {"temperature": 0})["choices"][0]
    assert "Paris" in choice["message"]["content"] and choice["finish_reason"] == "stop"
