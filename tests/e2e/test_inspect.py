"""/tokenize, /detokenize, /apply-template and /props, and the defaults that /props shows."""

import json

import pytest
from support.server import Server, failure_of
from support.tiny_models import CHAT_TEMPLATE, IM_END, VOCABULARY_SIZE, write_llama

pytestmark = pytest.mark.tier("check")

AB = 256
HI = {"messages": [{"role": "user", "content": "Hi"}]}


def tokens_of(server, **body):
    return server.json("/tokenize", body)["tokens"]


def test_text_survives_the_round_trip(tiny_server):
    text = "ab\0 漢🦙<|im_end|>"
    tokens = tokens_of(tiny_server, content=text)
    assert tokens == [AB, *"\0 漢🦙".encode(), IM_END] == tokens_of(tiny_server, prompt=text)
    assert tiny_server.json("/detokenize", {"tokens": tokens})["content"] == text
    assert tokens_of(tiny_server, content="") == []


def test_control_tokens_can_be_left_as_text(tiny_server):
    assert tokens_of(tiny_server, content="<|im_end|>", parse_special=False) == [*b"<|im_end|>"]


def test_part_of_a_character_is_shown_as_bytes(tiny_server):
    pieces = [token["piece"] for token in tokens_of(tiny_server, content="abé", with_pieces=True)]
    assert pieces == ["ab", [0xC3], [0xA9]]
    assert tiny_server.json("/detokenize", {"tokens": [0xC3]})["content"] == "\ufffd"


def test_applied_template_is_the_prompt_of_a_chat(tiny_server):
    prompt = tiny_server.json("/apply-template", HI)["prompt"]
    assert prompt == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    tokens = tokens_of(tiny_server, content=prompt)
    usage = tiny_server.json("/v1/chat/completions", HI | {"max_tokens": 1})["usage"]
    assert tokens_of(tiny_server, **HI) == tokens and usage["prompt_tokens"] == len(tokens)


@pytest.mark.parametrize(
    "path, body, param",
    [
        ("/tokenize", {}, "content"),
        ("/tokenize", {"content": 1}, "content"),
        ("/tokenize", {"content": "x" * (2**20 + 1)}, "content"),
        ("/tokenize", {"messages": "Hi"}, "messages"),
        ("/detokenize", {"tokens": [VOCABULARY_SIZE]}, "tokens"),
        ("/detokenize", {"tokens": [0.5]}, "tokens"),
        ("/apply-template", {}, "messages"),
        ("/apply-template", b"{", None),
    ],
    ids=range(8),
)
def test_wrong_field_is_named(tiny_server, path, body, param):
    assert tiny_server.json(path, body, status=400)["error"]["param"] == param


def test_properties_describe_the_model(tiny_server):
    properties = tiny_server.json("/props?model=any")
    assert properties["default_generation_settings"]["n_ctx"] == 4096
    assert (properties["model_alias"], properties["eos_token"]) == ("tiny.gguf", "<|im_end|>")
    assert (properties["chat_template"], properties["is_sleeping"]) == (CHAT_TEMPLATE, False)


def defaults_of(server, *names):
    params = server.json("/props")["default_generation_settings"]["params"]
    return [params[name] for name in names]


def test_request_beats_flag_beats_model_file(build, tiny_server, tmp_path):
    suggested = {"temp": 0.25, "top_p": 0.5, "min_p": 7.0, "penalty_repeat": 1.5}
    metadata = {f"general.sampling.{name}": value for name, value in suggested.items()}
    path = write_llama(tmp_path / "suggests.gguf", metadata=metadata)
    flags = ["--top-p", 0.75, "--seed", 5, "-n", 24, "--ignore-eos"]
    same = {"temperature": 0.25, "top_p": 0.75, "repeat_penalty": 1.5, "seed": 5, "max_tokens": 24}

    def text_of(server, **fields):
        return server.json("/v1/completions", {"prompt": "Hi"} | fields)["choices"][0]["text"]

    with Server(build, "-m", path, *flags) as server:
        assert defaults_of(server, "temperature", "top_p", "min_p") == [0.25, 0.75, 0]
        server.wait_for_log("general.sampling.min_p is not used")
        assert text_of(server) == text_of(tiny_server, **same, ignore_eos=True)
        assert text_of(server) != text_of(server, temperature=2)


def test_folder_suggests_through_its_generation_config(build, smollm, tmp_path):
    for path in smollm.iterdir():
        if path.name != "generation_config.json":
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"temperature": 0.6, "top_k": 20}))
    with Server(build, "-m", tmp_path) as server:
        assert defaults_of(server, "temperature", "top_k", "top_p") == [0.6, 20, 1]


def test_template_variables_have_defaults(build, tmp_path):
    template = "{{ a }} {{ b }} {{ enable_thinking }} {{ messages[0].content }}"
    path = write_llama(tmp_path / "variables.gguf", chat_template=template)
    flags = ["--chat-template-kwargs", '{"a": 1, "b": 2}', "--reasoning", "off"]
    with Server(build, "-m", path, *flags) as server:
        reply = server.json("/apply-template", HI | {"chat_template_kwargs": {"b": 3}})
    assert reply["prompt"] == "1 3 False Hi"
    assert "expected an object" in failure_of(build, "-m", path, "--chat-template-kwargs", "[]")
