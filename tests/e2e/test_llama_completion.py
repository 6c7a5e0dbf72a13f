"""llama-server's /completion and /embedding."""

import base64
import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.llama_requests import COMPLETION, TALE, complete, stream, tokens_of
from support.server import Server
from support.tiny_bert import write_bert
from support.tiny_models import IM_END, VOCABULARY_SIZE, write_llama, write_scripted

pytestmark = pytest.mark.tier("check")

CONTEXT_SIZE, BOS = 256, VOCABULARY_SIZE
PROMPT = TALE["prompt"]
PROMPT_TOKENS = [BOS, *PROMPT.encode()]
QWEN_PICTURE = "<|vision_start|><|image_pad|><|vision_end|>"
# One token is half of a character, and one ends a character and goes on.
SCRIPT = ["Caf", b"\xc3", b"\xa9 au", " la", "it\n", "ST", "OP."]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    keys = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": BOS}
    path = tmp_path_factory.mktemp("completion") / "m.gguf"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("support.tiny_models.VOCABULARY_SIZE", VOCABULARY_SIZE + 1)
        return write_llama(path, more_tokens=[("<s>", 3)], metadata=keys)


@pytest.fixture(scope="module")
def server(build, model):
    """With the flags that are usual for llama-server."""
    flags = (
        "-c",
        CONTEXT_SIZE,
        "-np",
        4,
        "-n",
        20,
        "--seed",
        42,
        "--kv-unified",
        "--no-cache-idle-slots",
    )
    with Server(build, "-m", model, "-t", 1, *flags) as running:
        yield running


@pytest.fixture(scope="module")
def scripted(build, tmp_path_factory):
    model = write_scripted(tmp_path_factory.mktemp("scripted") / "m.gguf", SCRIPT)
    with Server(build, "-m", model, "-t", 1) as running:
        yield running


def test_reply_counts_and_repeats_the_request(server):
    reply = complete(server, cache_prompt=False, id_slot=1, stop=["zzz"], top_k=7)
    timings, settings = reply.pop("timings"), reply.pop("generation_settings")
    content = reply.pop("content")
    assert reply == {
        "index": 0,
        "tokens": [],
        "id_slot": 1,
        "stop": True,
        "model": "m.gguf",
        "prompt": "<s>" + PROMPT,
        "stop_type": "limit",
        "stopping_word": "",
        "has_new_line": "\n" in content,
        "truncated": False,
        "tokens_evaluated": 17,
        "tokens_predicted": 12,
        "tokens_cached": 29,
    }
    assert (timings["cache_n"], timings["prompt_n"], timings["predicted_n"]) == (0, 17, 12)
    wanted = {"seed": 1, "n_predict": 12, "top_k": 7, "stop": ["zzz"], "adaptive_target": -1}
    assert settings.items() >= wanted.items() and "adaptive_decay" in settings


def test_flags_give_the_defaults(server):
    settings = complete(server, seed=None, n_predict=None)["generation_settings"]
    assert (settings["seed"], settings["n_predict"], settings["n_ctx"]) == (42, 20, CONTEXT_SIZE)


def test_returned_tokens_spell_the_content(server):
    reply = complete(
        server,
        return_tokens=True,
        grammar="root ::= [c-z]+",
        n_predict=3,
        logit_bias=[[IM_END, False]],
    )
    assert len(reply["tokens"]) == 3 and bytes(reply["tokens"]).decode() == reply["content"]


def test_stream_has_an_event_for_each_token_and_equals_the_whole(server):
    fields = {"n_predict": 100, "n_probs": 3, "cache_prompt": False}
    whole = complete(server, return_tokens=True, **fields)
    pieces, last = stream(server, **fields)
    assert [piece["tokens"] for piece in pieces] == [[token] for token in whole["tokens"]]
    assert [piece["completion_probabilities"] for piece in pieces] == [
        [entry] for entry in whole.pop("completion_probabilities")
    ]
    assert [(piece["stop"], piece["tokens_predicted"]) for piece in pieces] == [
        (False, count + 1) for count in range(100)
    ]
    assert "".join(piece["content"] for piece in pieces) == whole["content"]
    settings = whole["generation_settings"] | {"stream": True}
    own = {"content": "", "tokens": [], "timings": last["timings"], "generation_settings": settings}
    assert last == whole | own


@pytest.mark.parametrize(
    ("stop", "text", "ending"),
    [([], "Café au lait\nSTOP.", ("eos", "")), (["STOP"], "Café au lait\n", ("word", "STOP"))],
)
def test_stream_splits_no_character_and_shows_no_part_of_a_stop(scripted, stop, text, ending):
    pieces, last = stream(scripted, ignore_eos=False, stop=stop)
    assert "".join(piece["content"] for piece in pieces) == text
    assert (last["stop_type"], last["stopping_word"], last["has_new_line"]) == (*ending, True)


def test_stream_reports_progress_and_timings_on_request(server):
    pieces, _ = stream(server, return_progress=True, timings_per_token=True, cache_prompt=False)
    reports = [piece["prompt_progress"] for piece in pieces if not piece["tokens"]]
    assert (reports[0]["processed"], reports[-1]["processed"]) == (0, 17)
    assert pieces[-1]["timings"]["predicted_n"] == 12


def test_openais_library_gets_the_same_text(server):
    def create(**more):
        fields = {"model": "any", "prompt": PROMPT, "max_tokens": 8, "seed": 1}
        return server.client.completions.create(**fields, **more)

    whole = create()
    assert whole.choices[0].finish_reason == "length"
    assert whole.choices[0].text == complete(server, n_predict=8, ignore_eos=False)["content"]
    assert "".join(chunk.choices[0].text for chunk in create(stream=True)) == whole.choices[0].text


def test_completions_with_an_s_keeps_openais_shape(server):
    assert server.json("/completions", TALE)["object"] == "text_completion"


def test_seed_alone_decides_whatever_the_cache_the_batch_and_the_load(build, model, server):
    answers = [tokens_of(server, seed=seed) for seed in range(6)]
    assert len(set(map(tuple, answers))) == 6
    assert tokens_of(server, seed=0, cache_prompt=False) == answers[0]
    with (
        Server(build, "-m", model, "-t", 1, "-np", 1, "-b", 16) as narrow,
        ThreadPoolExecutor(6) as pool,
    ):
        for one in (server, narrow):
            assert list(pool.map(lambda n, one=one: tokens_of(one, seed=n), range(6))) == answers


def test_requests_that_together_exceed_the_context_all_finish(server):
    counts = [90, 90, 40, 90]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda count: complete(server, prompt="A", n_predict=count), counts)
        assert [reply["timings"]["predicted_n"] for reply in replies] == counts


def test_prompts_that_take_turns_come_from_the_cache(server):
    for is_repeat in (False, True):
        for slot, letter in enumerate("uvwx"):
            timings = complete(server, prompt=letter * 200, n_predict=2, id_slot=slot)["timings"]
            assert timings["cache_n"] + timings["prompt_n"] == 201
            assert timings["cache_n"] == (192 if is_repeat else 0)


@pytest.mark.parametrize(
    "prompt",
    [
        PROMPT_TOKENS,
        [PROMPT],
        [PROMPT_TOKENS],
        {"prompt_string": PROMPT},
        {"prompt_string": PROMPT, "multimodal_data": []},
        ["Once", *b" up", "on a", *b" time"],
        [BOS, "Once upon", 32, "a time"],
    ],
)
def test_each_form_of_a_prompt_gives_the_same_answer(server, prompt):
    reply = complete(server, prompt=prompt, return_tokens=True)
    assert (reply["prompt"], reply["tokens"]) == ("<s>" + PROMPT, tokens_of(server))


def test_several_prompts_and_answers_make_an_array_with_their_own_counts(server):
    prompts = [PROMPT_TOKENS, "Hi", {"prompt_string": PROMPT}]
    replies = complete(server, prompt=prompts, n_cmpl=2, return_tokens=True)
    assert [reply["index"] for reply in replies] == list(range(6))
    assert [reply["tokens_evaluated"] for reply in replies] == [17, 17, 3, 3, 17, 17]
    assert {reply["timings"]["predicted_n"] for reply in replies} == {12}
    assert replies[0]["tokens"] == replies[4]["tokens"] != replies[1]["tokens"]


def test_token_with_blanks_around_its_text_is_one_event(build, tmp_path):
    script = [" Yes", ".\n", "No", " \n"]
    with Server(build, "-m", write_scripted(tmp_path / "m.gguf", script), "-t", 1) as own:
        pieces, _ = stream(own, n_predict=4, n_probs=1)
    assert [piece["content"] for piece in pieces] == script
    assert [piece["completion_probabilities"][0]["token"] for piece in pieces] == script


def test_response_fields_reach_the_prompt_and_the_settings(server):
    paths = ["generation_settings/n_predict", "prompt"]
    assert complete(server, response_fields=paths) == dict(
        zip(paths, (12, "<s>" + PROMPT), strict=True)
    )
    assert "generation_settings" in complete(server, response_fields=[])


def test_response_fields_that_lead_nowhere_are_left_out(server):
    paths = ["", "/", "stop/x", "content\0", "tokens/0", "generation_settings/samplers/0", "stop"]
    assert complete(server, response_fields=paths) == {"stop": True}


def test_probabilities_are_the_models_own(server):
    fields = {"n_predict": 5, "temperature": 0, "ignore_eos": False}
    reply = complete(server, n_probs=10, return_tokens=True, **fields)
    entries = reply["completion_probabilities"]
    assert [entry["id"] for entry in entries] == reply["tokens"]
    other = server.json("/v1/completions", TALE | fields | {"logprobs": 0})["choices"][0]
    assert [entry["logprob"] for entry in entries] == other["logprobs"]["token_logprobs"]
    for entry in entries:
        top = entry.pop("top_logprobs")
        assert len(top) == 10 and top[0] == entry
        assert all(one["bytes"] == [one["id"]] for one in top if one["id"] < 256)
        assert all(isinstance(one["token"], str) and one["logprob"] < 0 for one in top)


def test_probabilities_after_sampling_are_those_of_the_draw(server):
    def entries(**fields):
        return complete(server, n_probs=10, ignore_eos=False, top_k=4, temperature=0.5, **fields)[
            "completion_probabilities"
        ]

    final = entries(post_sampling_probs=True)
    assert final == entries(post_sampling_probs=True, backend_sampling=True)
    for before, after in zip(entries(), final, strict=True):
        weights = {one["id"]: math.exp(one["logprob"] / 0.5) for one in before["top_logprobs"][:4]}
        wanted = {token: weight / sum(weights.values()) for token, weight in weights.items()}
        assert {one["id"]: one["prob"] for one in after["top_probs"]} == pytest.approx(wanted, 1e-4)
        assert after["prob"] == pytest.approx(wanted[after["id"]], 1e-4)


@pytest.mark.parametrize("as_object", [False, True])
def test_bias_keeps_tokens_out(server, as_object):
    usual = tokens_of(server, temperature=0)
    biases = [[token, -100] for token in usual]
    biased = tokens_of(server, temperature=0, logit_bias=dict(biases) if as_object else biases)
    assert not set(biased) & set(usual)


@pytest.mark.parametrize("as_object", [False, True])
def test_bias_of_a_text_is_that_of_each_of_its_tokens(server, as_object):
    biases = [["xy", 100], ["y", False]]
    reply = complete(server, logit_bias=dict(biases) if as_object else biases)
    assert reply["content"] == "x" * 12


def test_ignoring_the_end_bans_the_end_tokens(scripted):
    reply = complete(scripted, return_tokens=True)
    assert reply["generation_settings"]["logit_bias"] == [{"token": IM_END, "bias": None}]
    assert len(reply["tokens"]) == 12 and IM_END not in reply["tokens"]
    reply = complete(scripted, ignore_eos=False, return_tokens=True)
    assert (reply["generation_settings"]["logit_bias"], reply["tokens"][-1]) == ([], IM_END)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"grammar": 'root ::= [a-c]{4} "!"'}, "[a-c]{4}!"),
        ({"json_schema": {"enum": ["yes", "no"]}}, r'\s*"(yes|no)"\s*'),
    ],
)
def test_a_format_holds_and_ends_the_answer(server, fields, pattern):
    reply = complete(server, n_predict=100, **fields)
    assert re.fullmatch(pattern, reply["content"]) and reply["stop_type"] == "eos"


def test_answer_that_fills_the_context_is_truncated(server):
    reply = complete(server, n_predict=-1)
    assert (reply["tokens_predicted"], reply["truncated"]) == (CONTEXT_SIZE - 17, True)
    chunks = server.chunks("/v1/completions", TALE | {"n_predict": CONTEXT_SIZE})
    *reasons, last = (chunk["choices"][0]["finish_reason"] for chunk in chunks)
    assert (set(reasons), last) == ({None}, "length")


def test_prompt_that_exceeds_the_context_is_refused_in_llama_servers_words(server):
    error = complete(server, 400, prompt="x" * 300, cache_prompt=False)["error"]
    assert "exceeds the available context size" in error.pop("message")
    assert error == {
        "code": 400,
        "type": "exceed_context_size_error",
        "param": "prompt",
        "n_prompt_tokens": 301,
        "n_ctx": CONTEXT_SIZE,
    }


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": None}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": 1}, "prompt"),
        ({"prompt": [1, 1 << 20]}, "prompt"),
        ({"prompt": ["a", [1, None]]}, "prompt[1]"),
        ({"prompt": ["a"] * 129}, "prompt"),
        ({"prompt": ["a"] * 65, "n_cmpl": 2}, "n_cmpl"),
        ({"prompt": {}}, "prompt.prompt_string"),
        ({"prompt": {"prompt_string": "", "multimodal_data": "AA"}}, "prompt.multimodal_data"),
        ({"prompt": {"prompt_string": "", "multimodal_data": ["AA"]}}, "prompt.multimodal_data"),
        ({"image_data": [{"id": 1, "data": "AA"}]}, "image_data"),
        ({"n_probs": 21}, "n_probs"),
    ],
)
def test_a_wrong_field_is_named(server, fields, param):
    error = complete(server, 400, **fields)["error"]
    assert (error["type"], error["param"]) == ("invalid_request_error", param)


@pytest.mark.tier("test")
def test_pictures_take_the_place_of_their_markers_as_in_a_chat(build, seeing):
    from support.pictures import asking, noise, saved, showing

    files = [saved(noise(seed)) for seed in range(2)]
    chat = asking(showing("A", files[0], "B", files[1])) | {"max_tokens": 4, "logprobs": True}
    with Server(build, "-m", seeing(), "-t", 1) as server:
        choice = server.json("/v1/chat/completions", chat | {"temperature": 0})["choices"][0]
        marker = server.json("/props")["media_marker"]
        text = server.json("/apply-template", chat)["prompt"].replace(QWEN_PICTURE, marker)
        data = [base64.b64encode(file).decode() for file in files]
        prompt = {"prompt_string": text, "multimodal_data": data}
        reply = complete(server, prompt=prompt, n_predict=4, n_probs=1, temperature=0)
        assert [entry["logprob"] for entry in reply["completion_probabilities"]] == [
            entry["logprob"] for entry in choice["logprobs"]["content"]
        ]
        assert server.json("/models")["models"][0]["capabilities"] == ["completion", "multimodal"]
        for wrong, param in (
            (prompt | {"multimodal_data": data[:1]}, "prompt.prompt_string"),
            (prompt | {"multimodal_data": [data[0], "AAAA"]}, "prompt.multimodal_data[1]"),
            ([prompt, "Hi"], "prompt[0].multimodal_data"),
        ):
            assert complete(server, 400, prompt=wrong)["error"]["param"] == param


def test_tokenize_adds_bos_on_request_and_shows_each_piece(server):
    def tokenize(**fields):
        return server.json("/tokenize", {"content": "né"} | fields)["tokens"]

    assert server.json("/detokenize", {"tokens": tokenize()})["content"] == "né"
    assert tokenize(add_special=True) == [BOS, *tokenize()]
    assert [token["piece"] for token in tokenize(with_pieces=True)] == ["n", [0xC3], [0xA9]]


def test_embedding_is_a_list_of_openais_vectors(build, tmp_path):
    texts = ["a b", "c d e"]
    with Server(build, "-m", write_bert(tmp_path / "bert"), "-t", 1) as server:

        def wanted(**fields):
            data = server.json("/v1/embeddings", {"input": texts} | fields)["data"]
            return [{"index": one["index"], "embedding": [one["embedding"]]} for one in data]

        reply = server.json("/embedding", {"content": texts})
        assert reply == wanted(normalize=True) == server.json("/embedding", {"input": texts})
        assert math.hypot(*reply[1]["embedding"][0]) == pytest.approx(1)
        assert server.json("/embedding", {"content": texts[0]}) == reply[:1]
        plain = server.json("/embedding", {"content": texts, "embd_normalize": -1})
        assert plain == wanted(normalize=False) != reply
        assert server.json("/embedding", {}, 400)["error"]["param"] == "content"
        assert server.json(COMPLETION, TALE, 400)["error"]["param"] == "model"
