"""The flags of llama-server and vLLM that choose a template, an adapter or a sampler."""

import json
import shutil
from pathlib import Path

import pytest
from support.accuracy import Oracle
from support.adapters import write_adapter
from support.server import Server
from support.tiny_models import write_llama_folder
from support.turns import message, user

# What llama-server's /apply-template gives for CONVERSATION with `--no-jinja --chat-template NAME`.
PROMPTS = json.loads(Path(__file__).with_name("named_templates.json").read_text())
CONVERSATION = [
    message("system", " Be brief. "),
    user(" Hi "),
    message("assistant", " Hello "),
    user("Bye"),
]


def prompt_of(server, name):
    return server.json("/apply-template", {"model": name, "messages": CONVERSATION})["prompt"]


def test_named_templates_give_llama_server_s_prompts(build, tiny, tmp_path):
    sections = [f"[{name}]\nmodel = {tiny}\nchat-template = {name}\n" for name in PROMPTS]
    (tmp_path / "preset.ini").write_text("chat-template-file = unused\n" + "".join(sections))
    with Server(build, "--config", tmp_path / "preset.ini", "-t", 1, "-c", 256) as server:
        assert {name: prompt_of(server, name) for name in PROMPTS} == PROMPTS


def test_template_may_be_typed_in_a_variable(build, tiny):
    with Server(build, "-m", tiny, LLAMA_ARG_CHAT_TEMPLATE="{{ messages[-1].content }}!") as server:
        assert prompt_of(server, "any") == "Bye!"
        assert "are used: LLAMA_ARG_CHAT_TEMPLATE\n" in server.log


def test_reasoning_preserve_adds_to_the_template_s_other_variables(build, tiny, tmp_path):
    (tmp_path / "preset.ini").write_text(
        f'[a]\nmodel = {tiny}\nchat-template-kwargs = {{"own": 1}}\n[b]\nmodel = {tiny}\n'
    )
    flags = "--config", tmp_path / "preset.ini", "-t", 1
    flags += "--chat-template", "{{ preserve_thinking }} {{ own }}"
    with Server(build, *flags, "--reasoning-preserve", LLAMA_ARG_REASONING_PRESERVE="0") as server:
        assert [prompt_of(server, name) for name in "ab"] == ["True 1", "True "]
    with Server(build, *flags, LLAMA_ARG_REASONING_PRESERVE="0") as server:
        assert prompt_of(server, "a") == "False 1"
        assert "are used: LLAMA_ARG_REASONING_PRESERVE\n" in server.log


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """A model, an adapter, and that adapter at half its strength."""
    folder = tmp_path_factory.mktemp("adapted")
    write_adapter(folder / "full", Oracle(write_llama_folder(folder / "base")).model)
    config = shutil.copytree(folder / "full", folder / "half") / "adapter_config.json"
    settings = json.loads(config.read_text())
    config.write_text(json.dumps(settings | {"lora_alpha": settings["lora_alpha"] / 2}))
    return folder


def test_no_jinja_takes_the_named_template_with_the_model_s_markers(build, adapted, tmp_path):
    model = shutil.copytree(adapted / "base", tmp_path / "model")
    (model / "chat_template.jinja").write_text("<start_of_turn>{{ raise_exception('broken') }}")
    with Server(build, model, "--no-jinja", "-t", 1) as server:
        assert prompt_of(server, "any") == PROMPTS["gemma"]


def answers(build, *flags, names=("any",), **fields):
    body = {"prompt": [1, 2, 3] * 4, "max_tokens": 16, "ignore_eos": True, "seed": 1, "logprobs": 1}
    with Server(build, *flags, "-t", 1) as server:
        replies = [server.json("/v1/completions", body | fields | {"model": n}) for n in names]
    return [reply["choices"][0]["logprobs"] for reply in replies]


def test_adapter_without_a_name_applies_to_its_model(build, adapted):
    base, full, half = (adapted / name for name in ("base", "full", "half"))
    modules = "--enable-lora", "--lora-modules", f"full={full}", f"half={half}"
    plain, strong, weak = answers(build, base, *modules, names=("base", "full", "half"))
    assert plain != strong != weak != plain
    assert answers(build, base, "--lora", full, "-a", "a,b", names="abc") == [strong] * 3
    assert answers(build, base, "--lora-scaled", f"{half}:0,{full}:0.5") == [weak]
    assert answers(build, base, "--lora", full, "--lora-init-without-apply") == [plain]


def test_flags_for_samplers_are_the_defaults_of_requests(build, tiny):
    dry = "--dry-multiplier", 9, "--dry-allowed-length", 1, "--top-k", 1
    text = {"prompt": "".join(f"{chr(byte)}:{chr(byte)}" for byte in range(33, 127)) + ":"}
    flags = "-m", tiny, *dry, "--dry-penalty-last-n", -1
    usual = answers(build, *flags, **text)
    for flag, value, field in (
        ("--samplers", "dry;temperature", {"samplers": ["dry", "temperature"]}),
        ("--dry-sequence-breaker", "none", {"dry_sequence_breakers": []}),
    ):
        by_flag = answers(build, *flags, flag, value, **text)
        assert usual != by_flag == answers(build, *flags, **text, **field)
