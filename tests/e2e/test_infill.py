"""Filling in the middle: `suffix` in /v1/completions, and llama-server's /infill."""

import gguf
import pytest
from support import tiny_models
from support.llama_requests import events_in
from support.server import Server, reply_and_prompt
from support.tiny_models import VOCABULARY_SIZE, write_scripted

pytestmark = pytest.mark.tier("check")

COMPLETIONS, INFILL = "/v1/completions", "/infill"
CONTEXT_SIZE = 256
PRE, SUF, MID, PAD = (f"<|fim_{name}|>" for name in ("prefix", "suffix", "middle", "pad"))
REPO, FILE = "<|repo_name|>", "<|file_sep|>"
MIDDLE = "a + b\n    c\n\n  d\ne"
CURSOR = {"input_prefix": "def f():\n", "prompt": "  x = ", "input_suffix": "\nf()"}
FRAMED = f"{PRE}def f():\n  x = {SUF}\nf(){MID}"


def serve(build, path, script=MIDDLE, **options):
    model = write_scripted(path / "coder.gguf", script, context_size=CONTEXT_SIZE, **options)
    return Server(build, "-m", model, "-t", 1, "--log-prompts")


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    """As in Qwen's folders, its fill-in tokens are no control tokens."""
    cues = dict.fromkeys((PRE, SUF, PAD, REPO, FILE, MID), "x")
    folder = tmp_path_factory.mktemp("infill")
    cues[MID] = MIDDLE
    with serve(build, folder, "plain", cues=cues) as running:
        yield running


def ask(server, path, body):
    """Returns the reply, and the prompt that the model read."""
    return reply_and_prompt(server, lambda: server.json(path, body))


FAMILIES = {
    "qwen": ((PRE, SUF, MID), f"{PRE}A{SUF}Z{MID}"),
    "starcoder": (
        ("<fim_prefix>", "<fim_middle>", "<fim_suffix>"),
        "<fim_prefix>A<fim_suffix>Z<fim_middle>",
    ),
    "deepseek": (
        ("<｜fim▁hole｜>", "<｜fim▁begin｜>", "<｜fim▁end｜>"),
        "<｜fim▁begin｜>A<｜fim▁hole｜>Z<｜fim▁end｜>",
    ),
    "glm": (
        ("<|code_prefix|>", "<|code_middle|>", "<|code_suffix|>"),
        "<|code_prefix|>A<|code_suffix|>Z<|code_middle|>",
    ),
    "seed": (
        ("<[fim-prefix]>", "<[fim-middle]>", "<[fim-suffix]>"),
        "<[fim-suffix]>Z<[fim-prefix]>A<[fim-middle]>",
    ),
    "codestral": (("[PREFIX]", "[MIDDLE]", "[SUFFIX]"), "[SUFFIX]Z[PREFIX]A"),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_known_by_its_spellings(build, tmp_path, family):
    marks, wanted = FAMILIES[family]
    with serve(build, tmp_path, control=marks) as server:
        reply, prompt = ask(server, COMPLETIONS, {"prompt": "A", "suffix": "Z"})
    assert (prompt, reply["choices"][0]["text"]) == (wanted, MIDDLE)


@pytest.mark.parametrize(
    "names", [("fim_pre", "fim_suf", "fim_mid"), ("prefix", "suffix", "middle")]
)
def test_gguf_keys_name_tokens_of_any_spelling(build, tmp_path, names):
    roles = (*names, "fim_rep", "fim_sep", "fim_pad")
    keys = {f"tokenizer.ggml.{role}_token_id": VOCABULARY_SIZE + i for i, role in enumerate(roles)}
    marks = ("<p>", "<s>", "<m>", "<r>", "<f>", "<pad>")
    with serve(build, tmp_path, "one<pad>two", control=marks, metadata=keys) as server:
        body = {"input_prefix": "A", "input_suffix": "Z", "input_extra": [{"text": "B"}]}
        reply, prompt = ask(server, INFILL, body)
    assert prompt == "<r>project\n<f>other\nB\n<f>current\n<p>A<s>Z<m>"
    assert (reply["content"], reply["stop_type"]) == ("one", "eos")


def test_bos_comes_first_and_only_the_prefix_gets_the_tokenizers_space(build, tmp_path):
    keys = {"add_space_prefix": True, "add_bos_token": True, "bos_token_id": VOCABULARY_SIZE}
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    marks = ("<s>", "<PRE>", "<SUF>", "<MID>", "<EOT>")
    with serve(build, tmp_path, "one<EOT>two", control=marks, metadata=keys) as server:
        body = {"input_prefix": " A", "input_suffix": "Z", "input_extra": [{"text": "B"}]}
        reply, prompt = ask(server, INFILL, body)
    assert prompt == "<s>\n--- other\nB\n\n--- current\n<PRE>  A<SUF>Z<MID>"
    assert reply["content"] == "one"


def test_a_model_without_the_tokens_says_so(tiny_server):
    bodies = {"suffix": {"prompt": "A", "suffix": "Z"}, "input_suffix": CURSOR}
    for path, (field, body) in zip((COMPLETIONS, INFILL), bodies.items(), strict=True):
        error = tiny_server.json(path, body, status=400)["error"]
        assert (error["param"], error["code"]) == (field, "unsupported_value")
        assert "fill-in-the-middle tokens" in error["message"]


def test_an_empty_suffix_is_a_plain_completion(server):
    reply, prompt = ask(server, COMPLETIONS, {"prompt": "A", "suffix": ""})
    assert (prompt, reply["choices"][0]["text"]) == ("A", "plain")


def test_each_prompt_gets_the_suffix(server):
    reply = server.json(COMPLETIONS, {"prompt": ["AA", [65]], "suffix": "Z"})
    assert [choice["text"] for choice in reply["choices"]] == [MIDDLE, MIDDLE]
    assert reply["usage"]["prompt_tokens"] == (2 + 4) + (1 + 4)


def test_code_stays_text(server):
    code = f"{SUF}<|im_end|>{FILE}"
    count = server.json(COMPLETIONS, {"prompt": code, "suffix": code})["usage"]["prompt_tokens"]
    assert count == 3 + 2 * len(code)
    body = {"input_prefix": "", "input_suffix": "", "prompt": code}
    reply = server.json(INFILL, body | {"input_extra": [{"filename": code, "text": code}]})
    assert reply["tokens_evaluated"] == 6 + 3 * len(code) + len("project\n\n\ncurrent\n")


def test_a_completion_is_never_cut(server):
    for body in ({"prompt": "A" * 999, "suffix": "Z"}, {"prompt": "A" * 200, "suffix": "Z" * 200}):
        assert server.json(COMPLETIONS, body, 400)["error"]["code"] == "context_length_exceeded"


def test_reply_whole_and_streamed(server):
    reply, prompt = ask(server, INFILL, CURSOR)
    assert prompt == FRAMED
    timings, settings = reply.pop("timings"), reply.pop("generation_settings")
    assert reply == {
        "index": 0,
        "content": MIDDLE,
        "model": "coder.gguf",
        "stop": True,
        "stop_type": "eos",
        "stopping_word": "",
        "has_new_line": True,
        "truncated": False,
        "tokens_evaluated": 22,
        "tokens_predicted": 7,
        "tokens_cached": 29,
        "tokens": [],
        "id_slot": 0,
        "prompt": FRAMED,
    }
    assert settings["n_ctx"] == CONTEXT_SIZE
    assert timings["cache_n"] + timings["prompt_n"] == 22
    *pieces, last = events_in(server.request("POST", INFILL, CURSOR | {"stream": True}).body)
    assert "".join(piece["content"] for piece in pieces) == MIDDLE
    assert not any(piece["stop"] for piece in pieces)
    assert last.items() > (reply | {"content": ""}).items()


@pytest.mark.parametrize(
    ("fields", "ending"),
    [({"n_predict": 1}, ("a +", "limit", "")), ({"stop": ["\n"]}, ("a + b", "word", "\n"))],
)
def test_endings(server, fields, ending):
    reply = server.json(INFILL, CURSOR | fields)
    assert (reply["content"], reply["stop_type"], reply["stopping_word"]) == ending


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"n_indent": 5}, "a + b\n    "),
        ({"n_indent": 4}, "a + b\n    c\n"),
        ({"t_max_predict_ms": 1e-9}, "a + b\n"),
        ({"t_max_predict_ms": 1e9, "n_indent": 0}, MIDDLE),
        ({"t_max_predict_ms": -1}, MIDDLE),
    ],
)
def test_indentation_and_time_end_an_answer_at_a_line(server, fields, wanted):
    reply = server.json(INFILL, CURSOR | fields)
    assert (reply["content"], reply["stop_type"]) == (
        wanted,
        "eos" if wanted == MIDDLE else "limit",
    )
    completion = server.json(COMPLETIONS, {"prompt": "A", "suffix": "Z"} | fields)
    assert completion["choices"][0]["text"] == wanted


def test_several_answers_make_an_array(server):
    replies = server.json(INFILL, CURSOR | {"n_cmpl": 3})
    assert [(one["index"], one["content"]) for one in replies] == [(i, MIDDLE) for i in range(3)]


def test_response_fields_pick_members_by_path(server):
    paths = [
        "content",
        "timings/predicted_n",
        "content",
        "timings/no",
        "content/no",
        "timings/",
        "",
    ]
    reply = server.json(INFILL, CURSOR | {"response_fields": paths})
    assert reply == {"content": MIDDLE, "timings/predicted_n": 7}


def test_files_that_warm_the_cache_are_there_for_the_next_request(server):
    files = [{"filename": f"{name}.py", "text": name * 40} for name in "uvw"]
    empty = {"input_prefix": "", "input_suffix": "", "input_extra": files, "n_predict": 0}
    warmed, prompt = ask(server, INFILL, empty)
    shown = f"{REPO}project\n{FILE}v.py\n{'v' * 40}\n{FILE}w.py\n{'w' * 40}\n{FILE}current\n"
    assert (prompt, warmed["content"], warmed["truncated"]) == (shown + PRE + SUF + MID, "", True)
    reply, prompt = ask(server, INFILL, CURSOR | {"input_extra": files})
    assert prompt == shown + FRAMED
    assert reply["timings"]["cache_n"] == 112


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [((100000, 100000), (160, 58)), ((300, 5), (210, 5)), ((5, 300), (5, 228))],
)
def test_what_is_nearest_to_the_cursor_stays(server, sizes, kept):
    body = {"input_prefix": "P" * (sizes[0] - 1), "prompt": "|", "n_predict": 20}
    reply, prompt = ask(server, INFILL, body | {"input_suffix": "|" + "S" * (sizes[1] - 1)})
    prefix, suffix = prompt.removeprefix(PRE).removesuffix(MID).split(SUF)
    assert (prefix[-1], suffix[0], len(suffix)) == ("|", "|", kept[1])
    assert kept[0] - 32 < len(prefix) <= CONTEXT_SIZE - 20 - 3 - len(suffix)
    assert (reply["content"], reply["truncated"]) == (MIDDLE, True)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input_prefix": None}, "input_prefix"),
        ({"input_suffix": 1}, "input_suffix"),
        ({"prompt": [1]}, "prompt"),
        ({"input_extra": [{"filename": "a"}]}, "input_extra[0].text"),
        ({"input_extra": [{}]}, "input_extra[0].text"),
        ({"input_extra": [{"filename": 1, "text": "a"}]}, "input_extra[0].filename"),
        ({"input_extra": [{"text": 1}]}, "input_extra[0].text"),
        ({"input_extra": [{"text": ""}] * 1025}, "input_extra"),
        ({"response_fields": [1]}, "response_fields"),
        ({"n_cmpl": 129}, "n_cmpl"),
    ],
)
def test_a_wrong_field_is_named(server, fields, param):
    assert server.json(INFILL, CURSOR | fields, 400)["error"]["param"] == param


@pytest.mark.tier("test")
def test_codestral_gets_the_tokens_that_mistrals_library_gives(build, tmp_path, monkeypatch):
    from mistral_common.protocol.fim.request import FIMRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    mistral = MistralTokenizer.v3()
    vocabulary = mistral.instruct_tokenizer.tokenizer._model
    ids = range(vocabulary.vocab_size())

    def add_tokenizer(writer, *_):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([vocabulary.id_to_piece(id) for id in ids])
        writer.add_token_scores([vocabulary.get_score(id) for id in ids])
        kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
        writer.add_token_types(
            [
                gguf.TokenType.BYTE if vocabulary.is_byte(id) else kinds[vocabulary.is_control(id)]
                for id in ids
            ]
        )

    monkeypatch.setattr(tiny_models, "add_byte_tokenizer", add_tokenizer)
    monkeypatch.setattr(tiny_models, "VOCABULARY_SIZE", len(ids))
    with Server(build, "-m", tiny_models.write_llama(tmp_path / "m.gguf"), "-t", 1) as server:

        def choice(**body):
            fields = {"max_tokens": 1, "logprobs": 3, "temperature": 0}
            return server.json(COMPLETIONS, body | fields)["choices"]

        for prefix, suffix in (
            ("def f(", "x):\n  pass"),
            ("  é [SUFFIX]", " [PREFIX]"),
            ("", "\n"),
        ):
            tokens = mistral.encode_fim(FIMRequest(prompt=prefix, suffix=suffix)).tokens
            assert choice(prompt=prefix, suffix=suffix) == choice(prompt=tokens)


def test_granite_uses_the_suffix(build, granite):
    """Only the suffix tells what the function is called."""
    with Server(build, "-m", granite, "--quantize", "q8_0", "-c", 256) as server:
        for name in ("total_price", "add_up"):
            suffix = f"(a, b):\n    return a + b\n\nprint({name}(1, 2))\n"
            body = {"prompt": "import os\n\ndef", "suffix": suffix, "temperature": 0}
            choice = server.json(COMPLETIONS, body)["choices"][0]
            assert (choice["text"], choice["finish_reason"]) == (" " + name, "stop")
