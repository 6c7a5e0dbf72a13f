"""Tool calls and thinking through the whole server, where a grammar steers a model."""

import json

import jsonschema
import pytest
from support.server import Server
from support.tiny_models import IM_END, write_llama, write_scripted
from support.turns import OWN_TEMPLATES, TOOLS, own_template, tool, user

pytestmark = pytest.mark.tier("check")

CHAT = "/v1/chat/completions"
BOUNDED = [
    tool(
        "set",
        {
            "level": {"type": "integer", "minimum": -3, "maximum": 40},
            "name": {"type": "string", "maxLength": 4},
            "mode": {"enum": ["fast", "slow", 3, None]},
            "flags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        },
        ["level", "name"],
        strict=True,
    ),
    tool("stop", parameters={"type": "object", "additionalProperties": False}, strict=True),
]


def serve(build, model, template):
    return Server(build, "-m", model, "-t", 1, "--chat-template-file", own_template(template))


def ask(server, **fields):
    return server.json(CHAT, {"messages": [user("Hi")], "seed": 1} | fields)["choices"]


@pytest.mark.parametrize("template", sorted(path.stem for path in OWN_TEMPLATES.iterdir()))
def test_random_weights_make_only_valid_calls(build, tiny, template):
    schemas = {one["function"]["name"]: one["function"]["parameters"] for one in BOUNDED}
    with serve(build, tiny, template) as server:
        # Many tokens may start another call, and only one ends the turn.
        fields = {"reasoning_effort": "none", "n": 24, "logit_bias": {IM_END: 3}}
        choices = ask(server, tools=BOUNDED, tool_choice="required", **fields)
    assert {choice["finish_reason"] for choice in choices} == {"tool_calls"}
    functions = [call["function"] for one in choices for call in one["message"]["tool_calls"]]
    assert {function["name"] for function in functions} == set(schemas)
    for function in functions:
        jsonschema.validate(json.loads(function["arguments"]), schemas[function["name"]])


def test_markers_that_are_control_tokens_are_read_from_a_stream(build, tmp_path):
    control = ["[TOOL_CALLS]", "[ARGS]"]
    script = 'Wait.[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}'
    model = write_scripted(tmp_path / "model.gguf", script, control=control)
    with serve(build, model, "short_ids") as server:
        chunks = server.chunks(CHAT, {"messages": [user("Hi")], "tools": TOOLS})
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert "".join(delta.get("content") or "" for delta in deltas) == "Wait."
    head, *rest = [call["function"] for delta in deltas for call in delta.get("tool_calls", [])]
    assert head["name"] == "weather"
    assert "".join(function["arguments"] for function in rest) == '{"city": "Oslo"}'


def test_thinking_is_closed_at_its_budget_and_the_answer_follows(build, tiny):
    only_letters = {byte: -100 for byte in [*range(128, 257), IM_END]}
    with serve(build, tiny, "parameters") as server:
        [choice] = ask(
            server, thinking_budget_tokens=8, grammar='root ::= "yes"', logit_bias=only_letters
        )
    assert 0 < len(choice["message"]["reasoning_content"]) <= 8
    assert (choice["message"]["content"], choice["finish_reason"]) == ("yes", "stop")


def test_thinking_that_ends_within_its_budget_is_not_closed_again(build, tmp_path):
    model = write_scripted(tmp_path / "model.gguf", "<think>Hm.</think>A longer answer than that.")
    with serve(build, model, "hermes") as server:
        reply = ask(server, thinking_budget_tokens=6)[0]["message"]
    assert (reply["reasoning_content"], reply["content"]) == ("Hm.", "A longer answer than that.")


def test_prompt_has_one_bos_whoever_writes_it_and_no_eos(build, tmp_path):
    template = "{{ bos_token if writes_bos }}{{ messages[0].content }}"
    metadata = {"tokenizer.ggml.bos_token_id": IM_END - 1, "tokenizer.ggml.add_bos_token": True}
    metadata["tokenizer.ggml.add_eos_token"] = True
    model = write_llama(tmp_path / "model.gguf", chat_template=template, metadata=metadata)
    with Server(build, "-m", model, "-t", 1) as server:
        for writes_bos in (False, True):
            body = {"messages": [user("Hi")], "chat_template_kwargs": {"writes_bos": writes_bos}}
            assert server.json(CHAT, body | {"max_tokens": 1})["usage"]["prompt_tokens"] == 3
