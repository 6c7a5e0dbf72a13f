"""Chat with models of Ollama's that have no Jinja template: a renderer's name, or Harmony in Go."""

import pytest
from support.ollama_client import client_of
from support.ollama_store import write_model
from support.server import NO_HUB_CACHE, Server, last_prompt
from support.tiny_models import write_llama, write_scripted
from support.turns import WEATHER, calling, result, user

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

TAGGED_CALL = (
    "Hm.\n</think>\n\n<tool_call>\n<function=weather>\n"
    "<parameter=city>\nLima\n</parameter>\n</function>\n</tool_call>"
)
HARMONY_CALL = (
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary"
    ' to=functions.weather <|constrain|>json<|message|>{"city":"Lima"}'
)
HARMONY_IN_GO = (
    "<|start|>system<|message|>Reasoning: {{ or .ThinkLevel `medium` }}"
    "{{ range .Tools }} {{ .Function.Name }}: {{ .Function.Description }}{{ end }}<|end|>"
    "{{ range .Messages }}<|start|>{{ or .ToolName .Role }}{{ range .ToolCalls }}"
    "<|channel|>commentary to=functions.{{ .Function.Name }}<|message|>{{ .Function.Arguments }}"
    "<|call|>{{ else }}<|message|>{{ .Content }}<|end|>{{ end }}{{ end }}<|start|>assistant"
)


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    home = tmp_path_factory.mktemp("renderers")
    store, bare = home / "store", {"chat_template": None, "context_size": 4096}
    tagged = write_scripted(home / "tagged.gguf", TAGGED_CALL, **bare)
    write_model(store, "qwen", tagged, {"renderer": "qwen3.5"}, template="{{ .Prompt }}")
    write_model(store, "coder", tagged, {"renderer": "qwen3-coder"}, template="{{ .Prompt }}")
    for name, size in [("small", "8.0B"), ("large", "25.8B"), ("tiny", "270M")]:
        model = write_scripted(home / f"{name}.gguf", name, **bare)
        write_model(store, name, model, {"renderer": "gemma4", "model_type": size})
    write_llama(own := home / "own.gguf", chat_template="own")
    write_model(store, "own", own, {"renderer": "qwen3.5"})
    harmony = write_scripted(home / "harmony.gguf", HARMONY_CALL, **bare)
    write_model(store, "harmony", harmony, template=HARMONY_IN_GO)
    variables = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "OLLAMA_MODELS": str(store)}
    variables |= NO_HUB_CACHE
    flags = ["--threads", 1, "--kv-memory", "8M", "--log-prompts"]
    with Server(build, *flags, LLAMA_CACHE="", **variables) as server:
        yield server


def prompt(server, model, **fields):
    body = {"model": model, "messages": [user("Hi")]} | fields
    return server.json("/apply-template", body)["prompt"]


@pytest.mark.parametrize("model", ["qwen", "harmony"])
def test_a_model_thinks_and_calls(server, model):
    with client_of(server) as client:
        assert {"tools", "thinking"} <= set(client.show(model).capabilities)
        message = client.chat(model, [user("Hi")], tools=[WEATHER]).message
    assert (message.thinking, message.content) == ("Hm.", "")
    [call] = message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", {"city": "Lima"})


def test_harmony_in_go_has_efforts_and_names_results(server):
    with client_of(server) as client:
        asked = last_prompt(server, lambda: client.chat("harmony", [user("Hi")], think="low"))
    assert "Reasoning: low<|end|>" in asked
    messages = [user("Hi"), calling(("weather", {})), result(0, "wet")]
    text = prompt(server, "harmony", messages=messages, reasoning_effort="max")
    assert "Reasoning: high" in text and "<|start|>weather<|message|>wet" in text


def test_gemma_4_has_the_format_of_its_size(server):
    for model in ["small", "tiny"]:
        assert prompt(server, model, think=False).endswith("<|turn>model\n")
    assert prompt(server, "large", think=False).endswith("<|channel>thought\n<channel|>")


def test_names_for_the_same_weights_keep_their_own_renderers(server):
    assert prompt(server, "qwen") == prompt(server, "coder") + "<think>\n"


def test_the_files_own_template_comes_first(server):
    assert prompt(server, "own") == "own"
