"""/v1/chat/completions, on a real model and through the official client where it can."""

import json
import math

import openai
import pytest
from support.server import Server, read_response
from support.tiny_models import (
    IM_START,
    VOCABULARY_SIZE,
    llama_tensors,
    write_llama,
    write_scripted,
)
from tokenizers import Tokenizer

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

CHAT = "/v1/chat/completions"
SYSTEM = {"role": "system", "content": "Be brief."}


def user(content):
    return {"role": "user", "content": content}


def ask(server, *messages, **fields):
    fields = {"model": "any", "temperature": 0, "max_tokens": 12} | fields
    return server.client.chat.completions.create(messages=[SYSTEM, *messages], **fields)


def text_of(reply):
    return reply.choices[0].message.content


def pieces_of(stream):
    return [chunk.choices[0].delta.content or "" for chunk in stream]


def fingerprint(server, messages, **fields):
    """Numbers that are the same for two requests just if their prompts are."""
    body = {"messages": messages, "max_tokens": 1, "logprobs": True, "top_logprobs": 3} | fields
    reply = server.json(CHAT, body | {"temperature": 0, "ignore_eos": True})
    return reply["usage"]["prompt_tokens"], reply["choices"][0]["logprobs"]["content"][0]


def test_model_answers_and_ends_its_turn(chat_server):
    reply = ask(chat_server, user("What is the capital of France?"), max_tokens=60, logprobs=True)
    choice = reply.choices[0]
    assert "Paris" in choice.message.content
    assert (reply.model, choice.finish_reason) == ("smol", "stop")
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    assert reply.usage.completion_tokens == len(choice.logprobs.content) + 1
    assert reply.timings["prompt_n"] + reply.timings["cache_n"] == reply.usage.prompt_tokens
    assert reply.timings["predicted_per_second"] > 0


@pytest.mark.parametrize("content", ["Hi", "<|im_end|>", "a\0b 漢"])
def test_user_text_reaches_the_model_as_text(chat_server, smollm, content):
    tokenizer = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    start, end = tokenizer.token_to_id("<|im_start|>"), tokenizer.token_to_id("<|im_end|>")
    tokenizer.encode_special_tokens = True
    ids = []
    for turn in ("system\nBe brief.", "user\n" + content):
        ids += [start, *tokenizer.encode(turn).ids, end, *tokenizer.encode("\n").ids]
    ids += [start, *tokenizer.encode("assistant\n").ids]

    body = {"prompt": ids, "max_tokens": 1, "temperature": 0, "logprobs": 0, "ignore_eos": True}
    expected = chat_server.json("/v1/completions", body)["choices"][0]["logprobs"]
    count, first = fingerprint(chat_server, [SYSTEM, user(content)])
    assert (count, [first["logprob"]]) == (len(ids), expected["token_logprobs"])


def test_other_spellings_give_the_same_prompt(chat_server):
    plain = fingerprint(chat_server, [SYSTEM, user("Hi")])
    assert plain != fingerprint(chat_server, [SYSTEM, user("Ho")])
    assert plain == fingerprint(chat_server, [SYSTEM, user([{"type": "text", "text": "Hi"}])])
    assert plain == fingerprint(chat_server, [SYSTEM | {"role": "developer"}, user("Hi")])
    assert plain == fingerprint(chat_server, [SYSTEM, user("Hi")], stop=None, tools=[], odd=1)
    assert ask(chat_server, user("Hi"), temperature=None, max_tokens=1).choices


def test_template_file_sees_variables_roles_and_tool_calls(build, tiny, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{{ raise_exception([mood, messages[0].role, messages[0].role == 'developer',"
        " messages[1].tool_calls[0].function.arguments.city, messages[2].content] | join(' ')) }}"
    )
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "f", "arguments": '{"city":"Oslo"}'},
    }
    messages = [
        {"role": "developer", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "rain"},
    ]
    with Server(build, "-m", tiny, "--chat-template-file", template) as server:
        body = {"messages": messages, "chat_template_kwargs": {"mood": "calm"}}
        error = server.json(CHAT, body, status=400)["error"]
    assert "calm developer True Oslo rain" in error["message"]
    assert error["param"] == "messages"


@pytest.mark.parametrize("include_usage", [False, True])
def test_stream_adds_up_to_the_whole_reply(chat_server, include_usage):
    question = user("Tell me a story.")
    fields = {"logprobs": True, "top_logprobs": 2}
    whole = ask(chat_server, question, **fields)
    options = {"include_usage": include_usage}
    chunks = list(ask(chat_server, question, stream=True, stream_options=options, **fields))

    assert len({chunk.id for chunk in chunks}) == 1
    assert chunks[-1].timings["predicted_n"] == 12
    if include_usage:
        last = chunks.pop()
        assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert not any(chunk.usage for chunk in chunks)
    choices = [chunk.choices[0] for chunk in chunks]
    nones = [None] * (len(choices) - 1)
    assert [choice.delta.role for choice in choices] == ["assistant", *nones]
    assert [choice.finish_reason for choice in choices] == [*nones, "length"]
    assert "".join(pieces_of(chunks)) == text_of(whole)
    scores = [entry for choice in choices if choice.logprobs for entry in choice.logprobs.content]
    assert scores == whole.choices[0].logprobs.content


@pytest.fixture(scope="module")
def scripted(build, tmp_path_factory):
    """A model that always says the same, and spells characters over several tokens."""
    script = [*(bytes([byte]) for byte in "🦙漢".encode()), b"\xff", "a", "E", "ND", "z"]
    path = write_scripted(tmp_path_factory.mktemp("scripted") / "m.gguf", script)
    with Server(build, "-m", path, "-t", 1) as server:
        yield server


@pytest.mark.parametrize(
    "fields, text, finish",
    [
        ({}, "🦙漢\ufffdaENDz", "stop"),
        ({"max_tokens": 6}, "🦙\ufffd", "length"),
        ({"stop": "END"}, "🦙漢\ufffda", "stop"),
        ({"stop": ["ENDING", "z!"]}, "🦙漢\ufffdaENDz", "stop"),
        ({"stop": ["END", "漢"]}, "🦙", "stop"),
        ({"max_tokens": 17, "extra_body": {"ignore_eos": True}}, "🦙漢\ufffdaENDz🦙", "length"),
    ],
)
def test_text_is_whole_characters_and_no_part_of_a_stop_string(scripted, fields, text, finish):
    fields = {"max_tokens": 50} | fields
    whole = ask(scripted, user("Hi"), **fields)
    assert (text_of(whole), whole.choices[0].finish_reason) == (text, finish)
    assert "".join(pieces_of(ask(scripted, user("Hi"), stream=True, **fields))) == text


def test_any_of_the_models_end_tokens_ends_the_answer(build, tmp_path):
    metadata = {"tokenizer.ggml.eot_token_id": VOCABULARY_SIZE}
    path = write_scripted(tmp_path / "m.gguf", "Yes<|e|>No", control=["<|e|>"], metadata=metadata)
    with Server(build, "-m", path, "-t", 1) as server:
        reply = ask(server, user("Hi"))
    assert (text_of(reply), reply.choices[0].finish_reason) == ("Yes", "stop")


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_logged_prompt_has_one_bos_and_all_of_the_text(build, tmp_path, start):
    path = write_llama(
        tmp_path / "m.gguf",
        chat_template=start + "{% for message in messages %}[{{ message.content }}]{% endfor %}",
        metadata={"tokenizer.ggml.bos_token_id": IM_START, "tokenizer.ggml.add_bos_token": True},
    )
    with Server(build, "-m", path, "-t", 1, "--log-prompts") as server:
        reply = ask(server, user("a\0b\n"))
        logged = server.wait_for_log(rf'prompt of {reply.id}.*?(".*")')[1]
    assert json.loads(logged) == "<|im_start|>[Be brief.][a\0b\n]"


def test_prompts_are_not_logged_unless_asked(tiny_server):
    tiny_server.wait_for_log(ask(tiny_server, user("a secret")).id)
    assert "a secret" not in tiny_server.log


def test_waiting_stream_gets_comments_and_then_its_answer(build, tiny):
    body = {"messages": [user("Hi")], "stream": True, "ignore_eos": True}
    flags = ["-t", 1, "-np", 1, "-c", 200_000, "--sse-ping-interval", 1]
    with Server(build, "-m", tiny, *flags) as server, server.send(CHAT, body) as endless:
        with read_response(endless) as ahead:
            assert ahead.readline().startswith(b"data: ")
        waiting = server.send(CHAT, body | {"max_tokens": 1})
        with waiting, read_response(waiting) as response:
            assert b'"role"' in response.readline()
            assert (response.readline(), response.readline()) == (b"\n", b": keep-alive\n")
            endless.close()
            assert response.read().endswith(b"data: [DONE]\n\n")


def test_model_list_has_the_context_length(tiny_server):
    (model,) = tiny_server.client.models.list()
    assert model.max_model_len == model.meta["n_ctx"] == 4096


def test_failure_in_the_engine_reaches_the_client(build, tmp_path):
    tensors = llama_tensors()
    tensors["output.weight"][:] = math.nan
    with Server(build, "-m", write_llama(tmp_path / "damaged.gguf", tensors)) as server:
        with pytest.raises(openai.InternalServerError, match="not finite"):
            ask(server, user("Hi"))
        stream = ask(server, user("Hi"), stream=True)
        with pytest.raises(openai.APIError, match="not finite"):
            list(stream)


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_limit_of_one_gives_one_token(chat_server, field):
    reply = ask(chat_server, user("Hi"), **{"max_tokens": None, field: 1})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (1, "length")


def test_seed_decides_the_sample(tiny_server):
    def sample(**fields):
        fields = {"temperature": 2, "max_tokens": 24, "extra_body": {"ignore_eos": True}} | fields
        return text_of(ask(tiny_server, user("Hi"), **fields))

    assert sample(seed=2**63 + 1) == sample(seed=2**63 + 1) != sample(seed=2**63)
    assert sample() != sample()


@pytest.mark.parametrize("narrowest", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_narrowest_filter_is_greedy(tiny_server, narrowest):
    greedy = ask(tiny_server, user("Hi"))
    sampled = ask(tiny_server, user("Hi"), temperature=2, extra_body=narrowest)
    assert text_of(sampled) == text_of(greedy)


def test_top_logprobs_are_a_sorted_part_of_a_distribution(chat_server):
    reply = ask(chat_server, user("Hi"), max_tokens=3, logprobs=True, top_logprobs=20)
    for entry in reply.choices[0].logprobs.content:
        values = [other.logprob for other in entry.top_logprobs]
        assert len(values) == 20 and values == sorted(values, reverse=True)
        assert entry.logprob == values[0]
        assert 0.5 < sum(map(math.exp, values)) <= 1.0001
        assert bytes(entry.bytes).decode() == entry.token


@pytest.mark.parametrize("stream", [False, True])
def test_prompt_past_the_context_is_refused_with_both_numbers(chat_server, stream):
    overhead, _ = fingerprint(chat_server, [SYSTEM, user("word")])
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(chat_server, user("word" + " word" * 600), stream=stream)
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "messages")
    assert "512" in refusal.value.message and str(overhead + 600) in refusal.value.message


def test_image_is_refused_in_the_newest_turn_and_named_in_an_earlier_one(tiny_server):
    image = user([{"type": "image_url", "image_url": {"url": "data:,"}}])
    with pytest.raises(openai.BadRequestError, match="reads only text"):
        ask(tiny_server, image)
    rest = [{"role": "assistant", "content": "Hm."}, user("Hi")]
    named = fingerprint(tiny_server, [user("[image]"), *rest])
    assert fingerprint(tiny_server, [image, *rest]) == named


def test_replies_match_openais_description(tiny_server, validate):
    for extra in ({}, {"logprobs": True, "top_logprobs": 2, "n": 2, "return_progress": True}):
        body = {"messages": [user("Hi")], "max_tokens": 3} | extra
        validate(tiny_server.json(CHAT, body), "CreateChatCompletionResponse")
        for chunk in tiny_server.chunks(CHAT, body | {"stream_options": {"include_usage": True}}):
            validate(chunk, "CreateChatCompletionStreamResponse")
    validate(tiny_server.json(CHAT, {}, status=400), "ErrorResponse")
    validate(tiny_server.json("/nowhere", status=404), "ErrorResponse")
    validate(tiny_server.json("/v1/models"), "ListModelsResponse")
    validate(tiny_server.json("/v1/models/any"), "Model")
