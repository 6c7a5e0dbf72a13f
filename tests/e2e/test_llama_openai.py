"""What clients of llama-server count on in chat, Responses and Messages."""

import datetime
import json
import re

import pytest
from support.agent_model import CITY, GREETING, THOUGHT, named_events, outline, start_agent_server
from support.server import Server
from support.tiny_models import write_scripted
from support.turns import message, own_template, user

pytestmark = pytest.mark.tier("check")

CHAT, COMPLETIONS, MESSAGES = "/chat/completions", "/v1/completions", "/v1/messages"
TALK = [message("system", "Be brief."), user("Name a river.")]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
TAGGED = f"<think>\n{THOUGHT}\n</think>\n\n"


@pytest.fixture(scope="module")
def agent(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("agent")) as server:
        yield server


def chat(server, status=200, **fields):
    return server.json(CHAT, {"messages": TALK, "max_tokens": 32, "seed": 1} | fields, status)


def content_of(reply):
    return reply["choices"][0]["message"]["content"]


# ---- Chat ----


@pytest.mark.parametrize("model", [None, "any-name"])
def test_reply_has_its_id_fingerprint_and_counts(agent, model):
    reply = chat(agent, model=model, max_tokens=3, n=2, id_slot=0)
    assert "cmpl" in reply["id"] and reply["system_fingerprint"].startswith("b0-pagoda-")
    count = agent.json(CHAT + "/input_tokens", {"messages": TALK, "stream": True})["input_tokens"]
    assert count == agent.json("/tokenize", {"messages": TALK})["count"]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (count, 6)
    ends = [(choice["message"]["role"], choice["finish_reason"]) for choice in reply["choices"]]
    assert ends == [("assistant", "length")] * 2


def test_cached_tokens_follow_the_shared_start(tiny_server):
    texts = ["s" * 64, "s" * 64, "s" * 40 + "t" * 24, "s" * 20 + "u" * 44]
    usages = [chat(tiny_server, messages=[user(text)], max_tokens=1)["usage"] for text in texts]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 80, 32, 16]


def test_only_the_first_chunk_has_the_role_and_only_the_last_the_ending(agent):
    chunks = agent.chunks(CHAT, {"messages": TALK})
    assert len({(c["id"], c["model"], c["system_fingerprint"]) for c in chunks}) == 1
    first, *middle, last = (chunk["choices"][0] for chunk in chunks)
    assert first["delta"] == {"role": "assistant", "content": ""}
    assert {(*choice["delta"], choice["finish_reason"]) for choice in middle} == {("content", None)}
    assert "".join(choice["delta"]["content"] for choice in middle) == GREETING
    assert (last["delta"], last["finish_reason"]) == ({}, "stop")


def test_verbose_reply_shows_the_prompt_that_a_prefill_ends(agent):
    messages = [*TALK, message("assistant", "The Dan")]
    prompt = agent.json("/apply-template", {"messages": messages})["prompt"]
    assert prompt.endswith("<|im_start|>assistant\nThe Dan")
    continuing = {"continue_final_message": True, "add_generation_prompt": False}
    for fields in ({}, continuing):
        assert (
            chat(agent, messages=messages, verbose=True, **fields)["__verbose"]["prompt"] == prompt
        )
    last = agent.chunks(CHAT, {"messages": messages, "verbose": True})[-1]
    assert last["__verbose"]["prompt"] == prompt
    assert "__verbose" not in chat(agent, verbose=False)


@pytest.mark.parametrize(
    "fields, pattern",
    [
        ({"response_format": {"type": "json_object", "schema": {"const": "Po"}}}, '"Po"'),
        (
            {"response_format": {"type": "json_object", "schema": {"items": [{"type": "null"}]}}},
            r"\[.*",
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}},
            "7",
        ),
        ({"response_format": {"type": "json_object"}}, r"\{.*"),
        ({"json_schema": {"const": "Po"}}, '"Po"'),
        ({"grammar": 'root ::= "z"{3,3}'}, "zzz"),
    ],
)
def test_format_holds(tiny_server, fields, pattern):
    assert re.fullmatch(pattern, content_of(chat(tiny_server, **fields)), re.DOTALL)


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "smell"}},
        *(
            {"response_format": {"type": "json_object", "schema": schema}}
            for schema in (5, {"type": 5}, {"type": "river"})
        ),
        {"grammar": "root ::= (open"},
        *({"messages": bad} for bad in (None, "Hi", [5], [{}], [{"role": 5}], [user(5)])),
        {"messages": [*TALK, {}]},
        {"n_probs": 21},
        {"reasoning_format": "loud"},
    ],
    ids=json.dumps,
)
def test_bad_request_is_refused(tiny_server, fields):
    assert chat(tiny_server, 400, **fields)["error"]["message"]


def test_timings_come_with_each_token_if_asked(agent):
    body = {"messages": TALK, "stream_options": {"include_usage": True}}
    first, *others = agent.chunks(CHAT, body | {"timings_per_token": True})
    counts = [chunk["timings"]["predicted_n"] for chunk in others]
    assert "timings" not in first and counts == sorted(counts) and counts[0] > 0
    assert counts[-1] == others[-1]["usage"]["completion_tokens"]
    assert {"prompt_per_second", "predicted_per_second"} < set(others[0]["timings"])
    assert sum("timings" in chunk for chunk in agent.chunks(CHAT, body)) == 1


@pytest.mark.parametrize("fields", [{"logprobs": True, "top_logprobs": 4}, {"n_probs": 4}])
def test_logprobs_spell_the_answer_whole_and_streamed(agent, fields):
    entries = chat(agent, **fields)["choices"][0]["logprobs"]["content"]
    assert "".join(entry["token"] for entry in entries) == GREETING
    assert b"".join(bytes(entry["bytes"]) for entry in entries) == GREETING.encode()
    assert all(entry["logprob"] <= 0 and len(entry["top_logprobs"]) == 4 for entry in entries)
    _, *middle, _ = agent.chunks(CHAT, {"messages": TALK} | fields)
    assert sum((chunk["choices"][0]["logprobs"]["content"] for chunk in middle), []) == entries


def test_n_probs_gives_a_completion_both_shapes(tiny_server):
    body = {"prompt": "Once", "max_tokens": 5, "seed": 1, "return_token_ids": True}
    [usual] = tiny_server.json(COMPLETIONS, body | {"logprobs": 3})["choices"]
    [choice] = tiny_server.json(COMPLETIONS, body | {"n_probs": 3})["choices"]
    entries = choice["logprobs"].pop("content")
    assert choice == usual
    assert [entry["id"] for entry in entries] == usual["token_ids"]
    assert [entry["logprob"] for entry in entries] == usual["logprobs"]["token_logprobs"]
    assert [len({top["id"] for top in entry["top_logprobs"]}) for entry in entries] == [3] * 5
    assert tiny_server.json(COMPLETIONS, body | {"n_probs": 0})["choices"][0]["logprobs"] is None


def test_bias_keeps_tokens_out(tiny_server):
    def tokens(**fields):
        reply = chat(tiny_server, temperature=0, return_token_ids=True, **fields)
        return set(reply["choices"][0]["token_ids"])

    usual = tokens()
    assert not usual & tokens(logit_bias=dict.fromkeys(usual, -100))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("size", [5000, 50000])
def test_full_context_is_refused_with_its_numbers(tiny_server, stream, size):
    messages = [user("x" * size)]
    error = chat(tiny_server, 400, messages=messages, stream=stream)["error"]
    count = tiny_server.json(CHAT + "/input_tokens", {"messages": messages})["input_tokens"]
    assert (error["code"], error["n_ctx"]) == ("context_length_exceeded", 4096)
    assert min(count, 2 * 4096) <= error["n_prompt_tokens"] <= count


def test_progress_starts_at_what_the_cache_has(tiny_server):
    body = {"messages": [user("step by step " * 20)], "max_tokens": 1, "return_progress": True}
    for is_cached in (False, True):
        chunks = tiny_server.chunks(CHAT, body)
        reports = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
        [(total, cached)] = {(report["total"], report["cache"]) for report in reports}
        done = [report["processed"] for report in reports]
        assert done == sorted(set(done)) and (done[0], done[-1]) == (cached, total)
        assert (cached > 0) == is_cached


# ---- Thinking and tools ----


def said(server, cue, **fields):
    """The reasoning, the content and the number of calls, which a stream must agree on."""
    body = {"messages": [user(cue)]} | fields
    whole = server.json(CHAT, body)["choices"][0]["message"]
    deltas = [chunk["choices"][0]["delta"] for chunk in server.chunks(CHAT, body)]
    texts = [whole.get(key) or "" for key in ("reasoning_content", "content")]
    assert texts == [
        "".join(delta.get(key, "") for delta in deltas) for key in ("reasoning_content", "content")
    ]
    calls = {call["index"] for delta in deltas for call in delta.get("tool_calls", [])}
    assert len(calls) == len(whole.get("tool_calls", []))
    return *texts, len(calls)


@pytest.mark.parametrize(
    "word, reasoning, start",
    [
        ("auto", THOUGHT, ""),
        ("deepseek", THOUGHT, ""),
        ("deepseek-legacy", THOUGHT, TAGGED),
        ("none", "", TAGGED),
    ],
)
def test_reasoning_format_places_the_thought(agent, word, reasoning, start):
    assert said(agent, "Ponder!", reasoning_format=word) == (reasoning, start + GREETING, 0)
    assert said(agent, "Hi", reasoning_format=word) == ("", GREETING, 0)
    calling = said(agent, "Both?", reasoning_format=word, tools=TOOLS)
    assert calling == (reasoning, start + "One moment.", 2)
    usage = chat(agent, messages=[user("Ponder!")], reasoning_format=word)["usage"]
    assert usage["completion_tokens_details"]["reasoning_tokens"] > 0


def test_thought_that_is_cut_short_is_left_open(agent):
    assert said(agent, "Ponder!", reasoning_format="none", max_tokens=5)[1] == TAGGED[:15]


def test_thought_in_the_content_has_harmonys_markers(build, tmp_path):
    script = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>No."
    )
    model = write_scripted(tmp_path / "model.gguf", script)
    with Server(
        build, "-m", model, "-t", 1, "--chat-template-file", own_template("harmony")
    ) as server:
        assert said(server, "Hi") == ("Hm.", "No.", 0)
        assert said(server, "Hi", reasoning_format="none") == ("", script, 0)


def test_reasoning_format_has_a_flag_that_only_chat_follows(build, tmp_path):
    with start_agent_server(build, tmp_path, "--reasoning-format", "none") as server:
        assert said(server, "Ponder!") == ("", TAGGED + GREETING, 0)
        assert said(server, "Ponder!", reasoning_format="auto") == (THOUGHT, GREETING, 0)
        output = server.json("/v1/responses", {"input": "Ponder!"})["output"]
        assert [item["content"][0]["text"] for item in output] == [THOUGHT, GREETING]


@pytest.mark.parametrize(
    "cue, fields",
    [("Hi", {"tools": None, "tool_choice": None}), ("Hi", {"tools": TOOLS})]
    + [("Lima?", {"tools": TOOLS, "tool_choice": "none"})],
)
def test_answer_without_a_call_has_no_list_of_them(agent, cue, fields):
    assert said(agent, cue, **fields)[2] == 0


# ---- Published templates ----


@pytest.mark.parametrize(
    "name, opening",
    [("llama3", "<|start_header_id|>"), ("command-r", "<|START_OF_TURN_TOKEN|>")],
)
def test_named_template_makes_the_prompt(build, tiny, name, opening):
    with Server(build, "-m", tiny, "-t", 1, "--chat-template", name) as server:
        prompt = chat(server, verbose=True, max_tokens=1)["__verbose"]["prompt"]
        assert prompt == server.json("/apply-template", {"messages": TALK})["prompt"]
    before, system, asked, _ = prompt.split(opening)
    assert not before and "Be brief." in system and "Name a river." in asked


def prompts_of(build, tiny, testdata, name, bodies, *flags):
    template = testdata / "chat-templates" / f"{name}.jinja"
    with Server(build, "-m", tiny, "-t", 1, "--chat-template-file", template, *flags) as server:
        return [server.json("/apply-template", {"messages": TALK} | b)["prompt"] for b in bodies]


@pytest.mark.parametrize(
    "name, reasoning, ending",
    [
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "auto", r"<think>\n"),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "on", r"<think>\n"),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "off", r"<think>\s*</think>\s*"),
        ("Qwen-Qwen3-0.6B", "auto", r"assistant\n"),
        ("Qwen-Qwen3-0.6B", "off", r"assistant\n<think>\n\n</think>\n\n"),
        ("Qwen-QwQ-32B", "on", r"assistant\n<think>\n"),
        ("Qwen-QwQ-32B", "off", r"assistant\n<think>\n</think>"),
    ],
)
def test_reasoning_flag_ends_the_prompt(build, tiny, testdata, name, reasoning, ending):
    bodies = [{"tools": tools} for tools in (None, [], TOOLS)]
    for prompt in prompts_of(build, tiny, testdata, name, bodies, "--reasoning", reasoning):
        assert re.search(ending + r"\Z", prompt)


def test_template_gets_the_date_and_the_choice_of_a_generation_prompt(build, tiny, testdata):
    bodies = [{"tools": TOOLS}, {"add_generation_prompt": True}, {"add_generation_prompt": False}]
    days = [datetime.date.today()]
    prompts = prompts_of(build, tiny, testdata, "meta-llama-Llama-3.2-3B-Instruct", bodies)
    days.append(datetime.date.today())
    assert all(any(f"{day:%d %b %Y}" in prompt for day in days) for prompt in prompts)
    assert [">assistant<" in prompt for prompt in prompts] == [True, True, False]


def test_template_with_a_date_of_its_own_takes_one_as_a_variable(build, tiny, testdata):
    bodies = [{}, {"chat_template_kwargs": {"date_string": "09 Mar 2031"}}]
    prompts = prompts_of(build, tiny, testdata, "meta-llama-Llama-3.1-8B-Instruct", bodies)
    assert ["09 Mar 2031" in prompt for prompt in prompts] == [False, True]


# ---- Responses ----


def test_events_of_a_response_keep_their_ids(agent):
    events = named_events(agent, "/responses", {"input": TALK, "model": "any-name"})
    [response_id] = {event["response"]["id"] for event in events if "response" in event}
    inner = [event for event in events if "response" not in event]
    [item_id] = {event.get("item_id") or event["item"]["id"] for event in inner}
    assert response_id.startswith("resp_") and item_id.startswith("msg_")
    assert "".join(event.get("delta", "") for event in events) == GREETING
    assert not any("timings" in event or "prompt_progress" in event for event in events)


@pytest.mark.parametrize("store", [False, True])
def test_response_reports_progress_and_timings_if_asked(agent, store):
    body = {"input": "Hi", "store": store, "return_progress": True, "timings_per_token": True}
    events = named_events(agent, "/responses", body)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    reports = [event for event in events if "prompt_progress" in event]
    assert outline(reports) == ["response.in_progress"]
    usage = events[-1]["response"]["usage"]
    assert reports[-1]["prompt_progress"]["processed"] == usage["input_tokens"]
    assert all("timings" in event for event in events if "delta" in event)
    assert events[-1]["type"] == "response.completed"
    assert events[-1]["timings"]["predicted_n"] == usage["output_tokens"]


# ---- Messages ----


def blocks_of(*kinds):
    """A call and its result. `kinds` may add a thought, an error, or text before the result."""
    call = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Graz"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "Fog"}
    thoughts = [{"type": "thinking", "thinking": "Look it up."}] * ("thought" in kinds)
    texts = [{"type": "text", "text": "Here:"}] * ("text" in kinds)
    return [
        user("Is it clear?"),
        message("assistant", [*thoughts, call]),
        user([*texts, result | {"is_error": "error" in kinds}]),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"system": "Be brief."},
        {"messages": [user([{"type": "text", "text": text} for text in ("One", "two")])]},
        {"messages": [user("Hi"), message("assistant", "Yes?"), user("Nothing.")]},
        {"messages": blocks_of()},
        {"messages": blocks_of("text")},
        {"messages": blocks_of("error")},
        {"stop_sequences": ["\n", "DONE"]},
        {"temperature": 0.4, "top_p": 0.8, "top_k": 30},
        {"thinking": {"type": "enabled", "budget_tokens": 20}},
        {"metadata": {"user_id": "u7"}},
    ],
    ids=lambda fields: ",".join(fields),
)
def test_message_is_answered_in_anthropics_shape(agent, fields):
    body = {"model": "any-name", "messages": [user("Hi")]} | fields
    reply = agent.json(MESSAGES, body | {"max_tokens": 40})
    assert (reply["type"], reply["role"], reply["stop_reason"]) == (
        "message",
        "assistant",
        "end_turn",
    )
    assert reply["content"] == [{"type": "text", "text": GREETING}] and "timings" not in reply
    count = reply["usage"]["input_tokens"] + reply["usage"]["cache_read_input_tokens"]
    assert agent.json(MESSAGES + "/count_tokens", body) == {"input_tokens": count}


def test_thought_before_a_call_stays_in_the_prompt(build, tiny, testdata):
    template = testdata / "chat-templates" / "Qwen-Qwen3-0.6B.jinja"
    with Server(build, "-m", tiny, "-t", 1, "--chat-template-file", template) as server:
        without, within = (
            server.json(MESSAGES + "/count_tokens", {"messages": blocks_of(*kinds)})["input_tokens"]
            for kinds in ([], ["thought"])
        )
        assert within >= without + len("Look it up.")
        messages = [user("Is it clear?")]
        for city in ("Graz", "Linz"):
            call = {"id": city, "function": {"name": "weather", "arguments": "{}"}}
            messages.append(message("assistant", "", reasoning_content=city, tool_calls=[call]))
            messages.append(message("tool", "Fog", tool_call_id=city))
        prompt = server.json("/apply-template", {"messages": messages, "tools": TOOLS})["prompt"]
        assert re.findall(r"<think>\n(\w+)\n</think>", prompt) == ["Graz", "Linz"]


@pytest.mark.parametrize("fields", [{}, {"messages": []}])
def test_message_needs_a_conversation(agent, fields):
    assert "'messages'" in agent.json(MESSAGES, {"max_tokens": 9} | fields, 400)["error"]["message"]
