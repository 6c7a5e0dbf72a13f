"""What a model's files say of sampling is honoured as in `transformers`, or refused by name."""

import json

import numpy as np
import pytest
from support.random_models import edit_config
from support.server import Server, failure_of, run_pagoda
from support.tiny_models import IM_END, llama_tensors, write_llama, write_llama_folder

COMPLETIONS = "/v1/completions"
PROMPT, LENGTH = "hello", 24
A, B, C = b"abc"


def tensors_for_letters():
    """A model that writes only the letters from a to p, so that its text shows its tokens."""
    tensors = llama_tensors()
    rows = tensors["output.weight"][:8] * 4
    tensors["output.weight"][:] = 0
    tensors["output.weight"][A : A + 16] = np.concatenate([rows, -rows])
    return tensors


def write_folder(folder, **keys):
    write_llama_folder(folder, tensors_for_letters())
    config = {"eos_token_id": IM_END, "do_sample": False} | keys
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder


def text_of(server, model, prompt=PROMPT, **fields):
    body = {"model": model, "prompt": prompt, "max_tokens": LENGTH} | fields
    return server.json(COMPLETIONS, body)["choices"][0]["text"]


def reference_text(folder, prompt=PROMPT):
    import torch
    from transformers import LlamaForCausalLM

    model = LlamaForCausalLM.from_pretrained(folder)
    ids = model.generate(torch.tensor([list(prompt.encode())]), max_new_tokens=LENGTH)[0]
    return bytes(token for token in ids[len(prompt) :].tolist() if token != IM_END).decode()


def test_keys_that_name_tokens_give_the_text_of_transformers(build, tmp_path):
    plain = reference_text(write_folder(tmp_path / "plain")).encode()
    first, second, third = plain[:3]
    eager_to_end = {"sequence_bias": [[[IM_END], 50.0]]}
    cases = {
        "suppress": {"suppress_tokens": [first, third]},
        "begin": {"begin_suppress_tokens": [first, third]},
        "words": {"bad_words_ids": [[second, third], [ord(PROMPT[-1]), first], [IM_END]]},
        "bias": {"sequence_bias": [[[second, A], 50.0], [[A, B], 40.0], [[third], -3.0]]},
        "ngram": {"no_repeat_ngram_size": 2, "sequence_bias": [[[A], 6.0]]},
        "least-new": {"min_new_tokens": 3} | eager_to_end,
        "least": {"min_length": len(PROMPT) + 5} | eager_to_end,
        "repeats": {"repetition_penalty": 1.7},
    }
    for name, keys in cases.items():
        write_folder(tmp_path / name, **keys)
    write_folder(tmp_path / "forced", forced_bos_token_id=ord("Z"))
    write_folder(tmp_path / "stops", stop_strings=["zz", plain[2:5].decode()])
    write_folder(tmp_path / "short", max_new_tokens=5, presence_penalty=0.5)
    with Server(build, "--models-dir", tmp_path, "-t", 1, "--device", "reference") as server:
        assert text_of(server, "plain") == plain.decode()
        for name in cases:
            text = text_of(server, name)
            assert text == reference_text(tmp_path / name) and text != plain.decode(), name
        assert text_of(server, "forced", "h") == reference_text(tmp_path / "forced", "h")
        assert text_of(server, "forced") == plain.decode()
        assert text_of(server, "stops") == plain[:5].decode()
        # A grammar beats the rules that are no bans.
        assert text_of(server, "ngram", grammar='root ::= "cccccc"') == "cccccc"
        assert text_of(server, "least-new", grammar='root ::= "c"') == "c"
        body = {"model": "short", "messages": [{"role": "user", "content": "Hi"}]}
        assert server.json("/v1/chat/completions", body)["usage"]["completion_tokens"] == 5
        settings = server.json("/props?model=short")["default_generation_settings"]["params"]
        assert (settings["temperature"], settings["presence_penalty"]) == (0, 0.5)


@pytest.mark.parametrize("kind", ["gguf", "folder", "config"])
def test_suppressed_tokens_are_never_drawn(build, tmp_path, kind):
    banned = [*range(A, A + 16, 2), 100_000]
    model = tmp_path / "m"
    if kind == "gguf":
        metadata = {"tokenizer.ggml.suppress_tokens": banned}
        model = write_llama(tmp_path / "m.gguf", tensors_for_letters(), metadata=metadata)
    elif kind == "folder":
        write_folder(model, suppress_tokens=banned)
    else:
        (write_folder(model) / "generation_config.json").unlink()
        edit_config(model, suppress_tokens=banned)
    with Server(build, "-m", model, "-t", 1) as server:
        messages = [{"role": "user", "content": "Hi"}]
        common = {"model": "m", "max_tokens": 64, "temperature": 1, "top_k": 4}
        chat = server.json("/v1/chat/completions", common | {"messages": messages, "n": 4})
        texts = [choice["message"]["content"] for choice in chat["choices"]]
        reply = server.json("/v1/messages", common | {"messages": messages})
        texts.append(reply["content"][0]["text"])
        body = {"model": "m", "input": "Hi", "max_output_tokens": 64, "temperature": 0}
        texts.append(server.json("/v1/responses", body)["output"][0]["content"][0]["text"])
        assert all(texts) and not set(map(ord, "".join(texts))) & set(banned)

        favoured = {"temperature": 0, "logit_bias": {str(C): 100, str(B): 50}}
        assert text_of(server, "m", **favoured) == "b" * LENGTH
        assert text_of(server, "m", grammar="root ::= [cd]{6}", **favoured) == "d" * 6
        # The prompt leads the drafter to guess a "c" after the run.
        assert text_of(server, "m", "xbbbbbbbbcbbbbbbbbcx", **favoured) == "b" * LENGTH
        assert server.metrics()["pagoda_drafted_tokens_total"]
        error = server.json(COMPLETIONS, {"prompt": "x", "grammar": 'root ::= "c"'}, 400)["error"]
        assert "ban every token" in error["message"]


@pytest.mark.parametrize(
    "keys",
    [
        {"eta_cutoff": 0.001, "do_sample": True},
        {"num_beams": 4},
        {"penalty_alpha": 0.6},
        {"exponential_decay_length_penalty": [10, 1.1]},
        {"forced_eos_token_id": 0},
        {"token_healing": True},
        {"suppress_tokens": ["a"]},
        {"bad_words_ids": [1]},
        {"sequence_bias": [[[], 1.0]]},
        {"no_repeat_ngram_size": "two"},
        {"stop_strings": [""]},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_generation_key_that_cannot_be_honoured_is_refused_by_name(build, tmp_path, keys):
    assert next(iter(keys)) in failure_of(build, "-m", write_folder(tmp_path / "m", **keys))


@pytest.mark.parametrize(
    ("key", "value"),
    [("mirostat", 2), ("novel", 1.0)],
)
def test_gguf_sampler_that_is_lacking_needs_a_temperature(build, tmp_path, key, value):
    key = f"general.sampling.{key}"
    model = write_llama(tmp_path / "m.gguf", metadata={key: value})
    assert key in failure_of(build, "-m", model)
    result = run_pagoda(build, "serve", "--dry-run", "-m", model, "--temp", 1)
    assert result.returncode == 0 and f"{key} is not used" in result.stderr


def test_neutral_values_load(build, tmp_path):
    from transformers import GenerationConfig

    spelled_out = GenerationConfig().to_dict() | GenerationConfig._get_default_generation_params()
    write_folder(tmp_path / "all", **spelled_out | {"do_sample": True, "chat_format": "chatml"})
    write_folder(tmp_path / "greedy", typical_p=0.5, suppress_tokens=[], bad_words_ids=[])
    keys = {"mirostat": 0, "mirostat_tau": 5.0, "xtc_probability": 0.0, "xtc_threshold": 0.1}
    keys |= {"sequence": "penalties;dry;top_k;typ_p;min_p;temperature", "top_k": 7, "top_p": 0.5}
    keys |= {"dry_multiplier": 0.0, "dry_base": 1.75, "penalty_present": 1.5}
    metadata = {f"general.sampling.{key}": value for key, value in keys.items()}
    write_llama(tmp_path / "g.gguf", metadata=metadata)
    with Server(build, "--models-dir", tmp_path, "-t", 1) as server:
        assert all(text_of(server, name, ignore_eos=True) for name in ("all", "greedy", "g"))
        settings = server.json("/props?model=g")["default_generation_settings"]["params"]
        assert (settings["top_k"], settings["top_p"], settings["presence_penalty"]) == (7, 1, 1.5)
        assert "warning" not in server.log


def test_config_json_gives_the_defaults_of_a_folder_without_their_own_file(build, tmp_path):
    folder = write_folder(tmp_path / "m")
    (folder / "generation_config.json").unlink()
    edit_config(folder, temperature=0.25, top_k=5)
    with Server(build, "-m", folder, "-t", 1) as server:
        defaults = server.json("/props")["default_generation_settings"]["params"]
    assert (defaults["temperature"], defaults["top_k"]) == (0.25, 5)
