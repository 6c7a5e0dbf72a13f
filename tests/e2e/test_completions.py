"""/v1/completions, on GPT-2, which has no chat template."""

import openai
import pytest
from support.server import Server
from support.tiny_models import IM_END
from tokenizers import Tokenizer

COMPLETIONS = "/v1/completions"
PROMPT = "One, two, three, four,"

# The official client marks this whole route as deprecated.
pytestmark = [
    pytest.mark.tier("check"),
    pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning"),
]


@pytest.fixture(scope="module")
def server(build, gpt2):
    with Server(build, "-m", gpt2, "--quantize", "q8_0", "-c", 64) as running:
        yield running


@pytest.fixture(scope="module")
def tokenizer(gpt2):
    return Tokenizer.from_file(str(gpt2 / "tokenizer.json"))


def complete(server, prompt, **fields):
    return server.client.completions.create(model="any", prompt=prompt, temperature=0, **fields)


def test_text_and_ids_continue_alike_for_16_tokens(server, tokenizer):
    reply = complete(server, PROMPT)
    assert reply.choices[0].text.startswith(" five, six,")
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (16, "length")
    ids = tokenizer.encode(PROMPT).ids
    for prompt in (ids, [ids], [PROMPT]):
        assert complete(server, prompt).choices == reply.choices
    chunks = complete(server, PROMPT, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == reply.choices[0].text


def test_control_tokens_are_parsed(server):
    assert complete(server, "<|endoftext|>", max_tokens=1).usage.prompt_tokens == 1


def test_echo_scores_the_prompt_as_generation_did(server):
    generated = complete(server, PROMPT, max_tokens=4, logprobs=2).choices[0]
    reply = complete(server, PROMPT + generated.text, max_tokens=0, logprobs=2, echo=True)
    echoed = reply.choices[0]
    assert (echoed.text, reply.usage.completion_tokens) == (PROMPT + generated.text, 0)
    assert len(echoed.logprobs.tokens) == reply.usage.prompt_tokens
    assert (echoed.logprobs.token_logprobs[0], echoed.logprobs.top_logprobs[0]) == (None, None)
    assert echoed.logprobs.token_logprobs[-4:] == generated.logprobs.token_logprobs
    assert echoed.logprobs.top_logprobs[-4:] == generated.logprobs.top_logprobs


@pytest.mark.parametrize("as_ids", [False, True])
def test_offsets_count_the_characters_of_the_returned_text(server, tokenizer, as_ids):
    text = "Café 🦙<|endoftext|>" + " and so on" * 6
    body = {"prompt": tokenizer.encode(text).ids if as_ids else text, "max_tokens": 3}
    body |= {"echo": True, "logprobs": 1, "temperature": 0}
    choice = server.json(COMPLETIONS, body)["choices"][0]
    scores = choice["logprobs"]
    assert choice["text"].startswith(text) and len(choice["text"]) > len(text)
    assert "bytes:\\xa6" in scores["tokens"]
    for token, offset in zip(scores["tokens"], scores["text_offset"], strict=True):
        assert token.startswith("bytes:") or choice["text"].startswith(token, offset)
    assert all(
        t in top for t, top in zip(scores["tokens"][1:], scores["top_logprobs"][1:], strict=True)
    )

    parts = [chunk["choices"][0] for chunk in server.chunks(COMPLETIONS, body)]
    assert "".join(part["text"] for part in parts) == choice["text"]
    for name, whole in scores.items():
        assert [value for part in parts[:-1] for value in part["logprobs"][name]] == whole


def test_list_of_prompts_gives_each_the_answers_that_it_gets_alone(server):
    prompts = [PROMPT, "Once upon a", [40, 588]]
    body = {"max_tokens": 3, "n": 2, "seed": 5, "echo": True, "logprobs": 1, "ignore_eos": True}
    together = server.json(COMPLETIONS, body | {"prompt": prompts})
    alone = [server.json(COMPLETIONS, body | {"prompt": prompt}) for prompt in prompts]
    choices = [choice for reply in alone for choice in reply["choices"]]
    assert together["choices"] == [choice | {"index": i} for i, choice in enumerate(choices)]
    for count in ("prompt_tokens", "completion_tokens"):
        assert together["usage"][count] == sum(reply["usage"][count] for reply in alone)


@pytest.mark.parametrize("stream", [False, True])
def test_end_token_has_its_entry_so_that_entries_equal_total_tokens(tiny_server, stream):
    body = {"prompt": "Hi", "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    body |= {"logit_bias": {IM_END: 100}}
    reply = tiny_server.json(COMPLETIONS, body)
    choices = [
        chunk["choices"][0]
        for chunk in (tiny_server.chunks(COMPLETIONS, body) if stream else [reply])
    ]
    assert ("".join(c["text"] for c in choices), choices[-1]["finish_reason"]) == ("Hi", "stop")
    scores = [choice["logprobs"] for choice in choices if choice["logprobs"]]
    assert (scores[-1]["tokens"][-1], scores[-1]["text_offset"][-1]) == ("<|im_end|>", 2)
    for name in scores[0]:
        assert sum(len(part[name]) for part in scores) == reply["usage"]["total_tokens"] == 3


def test_reply_with_too_many_log_probabilities_is_refused(tiny_server):
    body = {"prompt": "x" * 1000, "n": 128, "echo": True, "logprobs": 20}
    error = tiny_server.json(COMPLETIONS, body, status=400)["error"]
    assert error["param"] == "logprobs" and str(2**21) in error["message"]


def test_no_tokens_is_a_valid_limit(server):
    assert complete(server, PROMPT, max_tokens=0).choices[0].text == ""
    assert complete(server, PROMPT, max_tokens=0, echo=True).choices[0].text == PROMPT


def test_answer_ends_when_the_context_is_full(server):
    reply = complete(server, [11] * 60, max_tokens=1000, extra_body={"ignore_eos": True})
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (64, "length")


@pytest.mark.parametrize(
    "prompt, code",
    [
        ("", "invalid_value"),
        ([], "invalid_value"),
        ([50257], "invalid_value"),
        ([11] * 64, "context_length_exceeded"),
    ],
)
def test_unusable_prompt_is_refused(server, prompt, code):
    with pytest.raises(openai.BadRequestError) as refusal:
        complete(server, prompt)
    assert (refusal.value.param, refusal.value.code) == ("prompt", code)


def test_chat_without_a_template_says_so(server):
    with pytest.raises(openai.BadRequestError, match="template") as refusal:
        server.client.chat.completions.create(model="any", messages=[{"role": "user"}])
    assert refusal.value.code == "no_chat_template"


def test_replies_match_openais_description(server, validate):
    for extra in ({}, {"logprobs": 2}):
        body = {"prompt": PROMPT, "max_tokens": 2} | extra
        validate(server.json(COMPLETIONS, body), "CreateCompletionResponse")
        # The description has no schema for a chunk, whose finish_reason is null until the last.
        for chunk in server.chunks(COMPLETIONS, body):
            chunk["choices"][0]["finish_reason"] = chunk["choices"][0]["finish_reason"] or "stop"
            validate(chunk, "CreateCompletionResponse")
