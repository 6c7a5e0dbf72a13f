"""Calls and thoughts as each published template spells them. The templates are llama.cpp's
models/templates, or else those of the test data. docs/tools.md has the counts."""

import os
import re
from pathlib import Path

import pytest
from support.spelling import CALLS, CONTENT, THOUGHT, TOOLS, Speller, assistant
from support.turns import texts, tool

# The first two of these that a template writes end its model's answers.
ENDS = """<|END_OF_TURN_TOKEN|> <|call|> <|calls|> <|return|> <|flush|> <|im_end|> <|eot_id|>
<|eom_id|> <|end_of_text|> <seed:eos> <|assistant_end|> <|observation|> <|message_sep|> [e~[
<SPECIAL_12> <sep> <｜end▁of▁sentence｜> <turn|> <|tool_response> <end_of_turn> </assistant>
<|end|>"""
THINK = ("<think>", "</think>")
COHERE = ("<|START_THINKING|>", "<|END_THINKING|>")
GEMMA = ("<|channel>thought", "<channel|>")
# What the models' cards say, where that is not the usual.
FACTS = {
    "Apriel-1.6-15b-Thinker-fixed": {
        "markers": ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]")
    },
    "ByteDance-Seed-OSS": {"markers": ("<seed:think>", "</seed:think>")},
    "Cohere2MoE": {"markers": COHERE},
    "CohereForAI-c4ai-command-r-plus-tool_use": {
        "header": "<|CHATBOT_TOKEN|>",
        "ends": ["<|END_OF_TURN_TOKEN|>", "<|START_OF_TURN_TOKEN|>"],
    },
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": {"markers": COHERE},
    "MiniMax-M3": {"markers": ("<mm:think>", "</mm:think>")},
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": {"needs": ["text", "null"]},
    "fireworks-ai-llama-3-firefunction-v2": {"variables": {"functions": "", "datetime": ""}},
    "google-gemma-4-31B-it": {"markers": GEMMA},
    "google-gemma-4-31B-it-interleaved": {"markers": GEMMA},
    "llama-cpp-deepseek-r1": {"needs": ["no tools"]},
    "meetkai-functionary-medium-v3.2": {"needs": ["text"]},
    "mistralai-Ministral-3-14B-Reasoning-2512": {
        "markers": ("[THINK]", "[/THINK]"),
        "needs": ["parts"],
    },
    "openai-gpt-oss-120b": {"markers": ("<|channel|>analysis<|message|>", "<|end|>")},
    "tencent-Hy3": {
        "markers": ("<think:opensource>", "</think:opensource>"),
        "ends": ["<｜hy_eos:opensource｜>", "</s>"],
        "variables": {"reasoning_effort": "high"},
    },
    "upstage-Solar-Open-100B": {
        "markers": ("<|think|>", "<|end|><|begin|>assistant"),
        "ends": ["<|calls|>", "<|flush|>"],
    },
}
# How many calls of one message a template shows rightly, if not three.
MOST_CALLS = {
    "GigaChat3.1-10B-A1.8B": 1,
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": 2,
    "meta-llama-Llama-3.1-8B-Instruct": 1,
    "meta-llama-Llama-3.2-3B-Instruct": 1,
    "meta-llama-Llama-3.3-70B-Instruct": 1,
    "openai-gpt-oss-120b": 1,
}
# These show calls, but get the generic format.
UNREAD_CALLS = {
    "GigaChat3-10B-A1.8B": "a call is a message of its own, after the end of the answer",
    "MiniMax-M3": "arrays and objects are nested tags",
    "fireworks-ai-llama-3-firefunction-v2": "it renders nothing without variables of its own",
    "meetkai-functionary-medium-v3.2": "the prompt opens the call",
}
# These have thinking markers that are not found, with the marker that shows it.
UNREAD_THOUGHTS = {
    "Apertus-8B-Instruct": "<|inner_prefix|>",  # only in content blocks of its own kind
    "unsloth-Apriel-1.5": "[BEGIN FINAL RESPONSE]",  # only in the prose of its system prompt
}


@pytest.fixture(scope="module")
def spellers(build, request):
    checkout = os.environ.get("PAGODA_TEST_LLAMA_CPP")
    folder = (
        Path(checkout, "models/templates")
        if checkout
        else request.getfixturevalue("testdata") / "chat-templates"
    )
    found = {}
    for path in sorted(folder.glob("*.jinja")):
        source = path.read_text()
        usual = {
            "ends": [*(end for end in ENDS.split() if end in source), "</s>", "<unused>"][:2],
            "markers": THINK if re.search("</?think>", source) else None,
        }
        found[path.stem] = Speller(build, path, **usual | FACTS.get(path.stem, {}))
    assert found
    return found


def failures_of(check, spellers):
    failures = {}
    for name, speller in spellers.items():
        try:
            check(name, speller)
        except AssertionError as failure:
            failures[name] = failure
    return failures


def assert_only(failures, expected, tried):
    print(f"{len(tried) - len(failures)} of {len(tried)} templates")
    unexpected = [f"{name}: {why}" for name, why in failures.items() if name not in expected]
    assert not unexpected, "\n".join(unexpected)
    assert set(failures) == set(expected) & set(tried)
    assert len(failures) <= len(tried) / 10


def test_calls_come_back_and_render_again(spellers):
    def check(name, speller):
        speller.check_calls(MOST_CALLS.get(name, 3))

    calling = {n: s for n, s in spellers.items() if s.shows(assistant(CALLS[2:]), "get_weather")}
    assert_only(failures_of(check, calling), UNREAD_CALLS, calling)


def test_thoughts_come_back_and_render_again(spellers):
    def check(name, speller):
        [described] = speller.run([{"tools": TOOLS}])
        found = described["format"]["thinking"]
        assert found and (found["open"], found["close"]) == speller.markers
        if name in UNREAD_CALLS:
            speller.check_comes_back([assistant(content=CONTENT, thought=THOUGHT)])
        elif not speller.check_thoughts():
            # The template shows no thought, so this one is spelled by the model's card.
            opener, closer = speller.markers
            start = "" if described["prompt"].rstrip().endswith(opener) else opener
            [result] = speller.run([{"answers": [f"{start}{THOUGHT}{closer}{CONTENT}"]}])
            [answer] = result["answers"]
            assert answer["stable"] and answer["allowed"]
            assert (texts(answer, "reasoning"), texts(answer, "content")) == ([THOUGHT], [CONTENT])

    thinking = {n: s for n, s in spellers.items() if s.markers or n in UNREAD_THOUGHTS}
    assert_only(failures_of(check, thinking), UNREAD_THOUGHTS, thinking)


def test_template_without_thinking_gets_no_markers(spellers):
    for name, speller in spellers.items():
        if not speller.markers:
            [described] = speller.run([{"tools": TOOLS}])
            assert described["format"]["thinking"] is None, name


def test_content_comes_back_without_its_wrapper(spellers):
    for name, speller in spellers.items():
        if name != "NVIDIA-Nemotron-Nano-v2":  # which shows a last answer as an open thought
            speller.check_comes_back([assistant(content=CONTENT)])


def test_templates_show_tools_or_are_given_their_description(spellers):
    for name, speller in spellers.items():
        [result] = speller.run([{"tools": TOOLS}])
        if "firefunction" not in name:
            assert "Tells the forecast" in result["prompt"], name


def test_templates_take_the_schemas_that_clients_write(spellers):
    schemas = [
        {"type": "string"},
        {"type": ["string", "null"], "description": "Optional"},
        {"type": "object", "properties": {"a": {"type": "null"}}, "description": "Nested"},
        {"type": "object", "additionalProperties": {"type": "object"}},
        {"type": "array", "description": "Of anything"},
        {"type": "integer", "enum": [1, 2], "default": 1},
        {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        True,
    ]
    bodies = [{"tools": [tool("f", {"wanted": schema})]} for schema in schemas]
    for name, speller in spellers.items():
        for result in speller.run(bodies) if "firefunction" not in name else ():
            assert "wanted" in result.get("prompt", ""), (name, result)
