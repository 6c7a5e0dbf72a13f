"""Ollama's routes on scripted models, through its own Python client wherever that can ask."""

import datetime
import json
import math

import ollama
import pytest
from support.agent_model import (
    CITY,
    CONTEXT_SIZE,
    CUES,
    FORECAST,
    GREETING,
    TEMPLATE,
    THOUGHT,
    turn,
)
from support.ollama_client import client_of
from support.server import Server, last_prompt, read_response, wait_until
from support.tiny_bert import write_bert
from support.tiny_models import write_scripted

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
PRE, SUF, MID = (f"<|fim_{name}|>" for name in ("prefix", "suffix", "middle"))
PLAIN_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
DOUBLING = "{{ $a := .Prompt }}" + "{{ $a = print $a $a }}" * 25 + "{{ len $a }}"


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    options = {"chat_template": TEMPLATE, "context_size": CONTEXT_SIZE}
    write_scripted(folder / "agent.gguf", GREETING, CUES, **options)
    cues = {PRE: "x", SUF: "x", MID: "a + b"}
    write_scripted(folder / "coder.gguf", "plain", cues, chat_template=PLAIN_TEMPLATE)
    write_bert(folder / "bert")
    return folder


@pytest.fixture(scope="module")
def server(build, folder):
    with Server(build, "--models-dir", folder, "-t", 1, "--log-prompts") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as client:
        yield client


def refusal(server, path, body, status=400):
    reply = server.json(path, body, status)
    assert list(reply) == ["error"]
    return reply["error"]


# ---- Chat ----


def test_chat_answers_under_the_name_that_was_asked_for(client):
    reply = client.chat("agent:latest", user("Hi"))
    assert (reply.model, reply.message.role) == ("agent:latest", "assistant")
    assert (reply.message.content, reply.done, reply.done_reason) == (GREETING, True, "stop")
    assert reply.prompt_eval_count > 0 and reply.eval_count > 1
    assert 0 < reply.prompt_eval_duration < reply.total_duration
    assert reply.eval_duration > 0
    assert datetime.datetime.fromisoformat(reply.created_at).tzinfo


def test_a_stream_is_the_default_and_has_a_line_for_each_piece(server):
    response = server.request("POST", "/api/chat", {"model": "agent", "messages": user("Hi")})
    assert response.headers.get_all("Content-Type") == ["application/x-ndjson"]
    *lines, rest = response.body.decode().split("\n")
    *pieces, last = map(json.loads, lines)
    assert rest == ""
    assert "".join(piece["message"]["content"] for piece in pieces) == GREETING
    assert all(piece["message"]["content"] and not piece["done"] for piece in pieces)
    assert (last["done"], last["done_reason"], last["message"]["content"]) == (True, "stop", "")


def test_a_waiting_stream_gets_blanks_that_spoil_no_line(build, tiny):
    body = {"messages": user("Hi"), "options": {"ignore_eos": True}}
    flags = ["-t", 1, "-np", 1, "-c", 200_000, "--sse-ping-interval", 1]
    with Server(build, "-m", tiny, *flags) as server, server.send("/api/chat", body) as endless:
        with read_response(endless) as ahead:
            assert not json.loads(ahead.readline())["done"]
        waiting = server.send("/api/chat", body | {"options": {"num_predict": 1}})
        with waiting, read_response(waiting) as response:
            assert response.read(1) == b" "
            endless.close()
            assert [json.loads(line) for line in response][-1]["done"]


@pytest.mark.parametrize("think", [None, True, "high"])
def test_thinking_comes_apart_from_the_answer(client, think):
    message = client.chat("agent", user("Ponder!"), think=think).message
    assert (message.thinking, message.content) == (THOUGHT, GREETING)
    parts = [part.message for part in client.chat("agent", user("Ponder!"), stream=True)]
    assert "".join(part.thinking or "" for part in parts) == THOUGHT
    assert "".join(part.content for part in parts) == GREETING


def test_thinking_can_be_turned_off(server, client):
    prompt = last_prompt(server, lambda: client.chat("agent", user("Hi"), think=False))
    assert prompt.endswith("assistant\n<think>\n\n</think>\n\n")


@pytest.mark.parametrize("stream", [False, True])
def test_calls_come_whole_with_objects_as_arguments(client, stream):
    reply = client.chat("agent", user("Both?"), tools=[WEATHER], stream=stream)
    calls = [
        call for part in (reply if stream else [reply]) for call in part.message.tool_calls or []
    ]
    assert [(call.function.name, call.function.arguments) for call in calls] == [
        ("weather", {"city": "Lima"}),
        ("weather", {"city": "Oslo"}),
    ]


def test_a_python_function_is_a_tool_and_its_result_is_read(server, client):
    def weather(city: str) -> str:
        """Looks up the weather."""

    messages = user("Lima?")
    messages.append(client.chat("agent", messages, tools=[weather]).message)
    messages.append({"role": "tool", "tool_name": "weather", "content": "21 C"})
    assert client.chat("agent", messages, tools=[weather]).message.content == FORECAST


def test_results_without_ids_find_their_calls_by_name(server):
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("a", "b", "a")]
    messages = [
        {"role": "User", "content": "Go"},
        {"role": "assistant", "thinking": "Hm.", "tool_calls": calls},
        *({"role": "tool", "tool_name": name, "content": name} for name in "baa"),
    ]
    body = {"model": "agent", "messages": messages, "stream": False}
    prompt = last_prompt(server, lambda: server.json("/api/chat", body))
    assert turn("user", "Go") + "<|im_start|>assistant\n<think>\nHm.\n</think>" in prompt
    assert "".join(turn("tool", text) for text in ("call_1: b", "call_0: a", "call_2: a")) in prompt


def test_a_call_that_is_cut_short_is_left_out(client):
    whole = client.chat("agent", user("Lima?"), tools=[WEATHER])
    for count in range(1, whole.eval_count):
        cut = client.chat("agent", user("Lima?"), tools=[WEATHER], options={"num_predict": count})
        assert cut.done_reason == "length"
        assert cut.message.tool_calls in (None, whole.message.tool_calls)


def test_a_format_holds_the_answer(client):
    schema = {"type": "object", "properties": {"ok": {"const": True}}, "required": ["ok"]}
    schema["additionalProperties"] = False
    reply = client.chat("agent", user("Hi"), format=schema, think=False)
    assert json.loads(reply.message.content) == {"ok": True}
    options = {"num_predict": 30}
    reply = client.chat("agent", user("Hi"), format="json", think=False, options=options)
    assert reply.message.content.lstrip().startswith("{")
    assert client.chat("agent", user("Hi"), format="").message.content == GREETING


def test_options_reach_the_sampler(client):
    def ask(**options):
        return client.chat("agent", user("Hi"), options=options)

    assert ask(stop=[" and"]).message.content == GREETING.split(" and")[0]
    assert (ask(num_predict=2).eval_count, ask(num_predict=2).done_reason) == (2, "length")
    hot = [ask(temperature=100, num_predict=12, seed=seed).message.content for seed in (1, 1, 2)]
    assert hot[0] == hot[1] != hot[2]
    habits = {"num_ctx": 8192, "num_gpu": 99, "mirostat": 2, "tfs_z": 1.0, "num_keep": 4}
    assert ask(num_predict=-2, **habits).message.content == GREETING


def test_log_probabilities_come_with_their_tokens(client):
    reply = client.chat("agent", user("Hi"), logprobs=True, top_logprobs=2)
    assert [len(entry.top_logprobs) for entry in reply.logprobs] == [2] * (reply.eval_count - 1)
    parts = client.chat("agent", user("Hi"), logprobs=True, top_logprobs=2, stream=True)
    assert [entry for part in parts for entry in part.logprobs or []] == reply.logprobs


def test_a_long_chat_loses_its_oldest_messages_unless_that_is_declined(server, client):
    old = [*user("old " * 200), {"role": "assistant", "content": "Yes."}] * 4
    messages = [{"role": "system", "content": "Rules."}, *old, *user("new")]
    prompt = last_prompt(server, lambda: client.chat("agent", messages))
    assert turn("system", "Rules.") in prompt and turn("user", "new") in prompt
    assert prompt.count("Yes.") < 4
    body = {"model": "agent", "messages": messages, "truncate": False}
    assert "context" in refusal(server, "/api/chat", body)


# ---- Generate ----


def test_generate_renders_one_turn(server, client):
    prompt = last_prompt(server, lambda: client.generate("agent", "Hi", system="Rules."))
    assert prompt.endswith(
        turn("system", "Rules.") + turn("user", "Hi") + "<|im_start|>assistant\n"
    )
    reply = client.generate("agent", "Ponder!")
    assert (reply.thinking, reply.response) == (THOUGHT, GREETING)
    *parts, last = client.generate("agent", "Ponder!", stream=True)
    assert "".join(part.response for part in parts) == GREETING
    assert last.context == reply.context
    assert len(reply.context) == reply.prompt_eval_count + reply.eval_count


def test_a_context_goes_before_the_next_prompt(server, client):
    context = client.generate("agent", "Hi").context
    second = client.generate("agent", "More", context=context)
    assert second.context[: len(context)] == context
    prompt = last_prompt(server, lambda: client.generate("agent", "More", context=context))
    assert prompt.index("Hi") < prompt.index(GREETING) < prompt.index("More")
    long = client.generate("agent", "More", context=context * 100)
    assert CONTEXT_SIZE // 2 < long.prompt_eval_count < CONTEXT_SIZE


def test_a_context_that_is_cut_keeps_the_token_that_starts_it(build, tmp_path):
    metadata = {"tokenizer.ggml.bos_token_id": 7}
    write_scripted(model := tmp_path / "m.gguf", "Yes.", metadata=metadata, context_size=256)
    with Server(build, "-m", model, "-t", 1) as server, client_of(server) as client:
        context = client.generate("m", "More", context=[7] + [9] * 999).context
    assert context[:2] == [7, 9] and len(context) < 256


def test_a_raw_prompt_is_left_alone(server, client):
    assert last_prompt(server, lambda: client.generate("agent", "Hi", raw=True)).endswith("Hi")
    assert client.generate("agent", "Hi", raw=True).context is None


def test_a_template_replaces_the_models_own(server, client):
    template = "[{{ .System }}] Q: {{ .Prompt }} A:"
    prompt = last_prompt(
        server, lambda: client.generate("agent", "Hi", template=template, system="S")
    )
    assert prompt.endswith("[S] Q: Hi A:")
    bare = client.generate("agent", "Hi", template="{{ .Prompt }}", system="Unseen.")
    assert bare.prompt_eval_count == client.generate("agent", "Hi", raw=True).prompt_eval_count


def test_a_suffix_asks_for_the_middle(server, client):
    prompt = last_prompt(server, lambda: client.generate("coder", "x = ", suffix="\nf()"))
    assert prompt.endswith(f"{PRE}x = {SUF}\nf(){MID}")
    assert client.generate("coder", "", suffix="\nf()", system="Passed over.").response == "a + b"


# ---- Embeddings ----


def test_embed_gives_the_vectors_of_openais_route(server, client):
    texts = ["one", "two words"]
    usual = server.json("/v1/embeddings", {"model": "bert", "input": texts, "normalize": True})
    reply = client.embed("bert:latest", texts)
    assert reply.embeddings == [item["embedding"] for item in usual["data"]]
    assert (reply.model, reply.prompt_eval_count) == (
        "bert:latest",
        usual["usage"]["prompt_tokens"],
    )
    [short] = client.embed("bert", "one", dimensions=4).embeddings
    assert len(short) == 4 and math.hypot(*short) == pytest.approx(1)
    assert client.embed("bert", "one", dimensions=10**6).embeddings == reply.embeddings[:1]
    assert client.embed("bert", []).embeddings == client.embed("bert", "").embeddings == []


def test_the_older_route_does_not_normalize(client):
    vector, [unit] = (
        client.embeddings("bert", "one").embedding,
        client.embed("bert", "one").embeddings,
    )
    length = math.hypot(*vector)
    assert length != pytest.approx(1)
    assert [value / length for value in vector] == pytest.approx(unit, abs=1e-6)
    assert client.embeddings("bert", "").embedding == []


def test_a_long_input_is_cut_unless_that_is_declined(client):
    assert len(client.embed("bert", "word " * 2000).embeddings) == 1
    with pytest.raises(ollama.ResponseError, match="tokens") as failure:
        client.embed("bert", "word " * 2000, truncate=False)
    assert failure.value.status_code == 400


# ---- Models ----


def test_tags_list_every_model_with_a_tag(client, folder):
    models = {model.model: model for model in client.list().models}
    assert sorted(models) == ["agent:latest", "bert:latest", "coder:latest"]
    agent, status = models["agent:latest"], (folder / "agent.gguf").stat()
    assert (agent.size, agent.modified_at.timestamp()) == (status.st_size, int(status.st_mtime))
    assert [models[name].details.format for name in sorted(models)] == [
        "gguf",
        "safetensors",
        "gguf",
    ]
    assert len({bytes.fromhex(model.digest) for model in models.values()}) == 3


def test_show_tells_what_each_model_can_do_without_waking_it(build, folder):
    with Server(build, "--models-dir", folder, "-t", 1) as server, client_of(server) as client:
        agent, coder, bert = map(client.show, ("agent", "coder", "bert"))
        assert client.ps().models == []
        assert server.json("/api/show", {"name": "coder"})["capabilities"] == coder.capabilities
    assert agent.capabilities == ["completion", "tools", "thinking"]
    assert coder.capabilities == ["completion", "insert"]
    assert bert.capabilities == ["embedding"]
    architecture = agent.modelinfo["general.architecture"]
    assert agent.modelinfo[f"{architecture}.context_length"] == CONTEXT_SIZE
    assert agent.details.family == architecture
    assert ".Suffix" in coder.template and ".Suffix" not in agent.template


def test_an_empty_request_loads_a_model_and_unloads_it(build, folder):
    with Server(build, "--models-dir", folder, "-t", 1) as server, client_of(server) as client:
        assert client.generate("agent", keep_alive=0).done_reason == "unload"
        assert client.ps().models == []
        assert client.chat("agent", [], keep_alive="1h").done_reason == "load"
        [running] = client.ps().models
        assert (running.name, running.size_vram) == ("agent:latest", 0)
        assert running.size > 0 and running.context_length == CONTEXT_SIZE
        left = running.expires_at - datetime.datetime.now(datetime.UTC)
        assert 3000 < left.total_seconds() <= 3602
        assert client.generate("agent", keep_alive=0).done_reason == "unload"
        wait_until(lambda: client.ps().models, [])
        assert client.generate("bert", keep_alive=-1).done_reason == "load"
        assert client.ps().models[0].expires_at.year > 2100


def test_only_an_admin_unloads(build, folder):
    arguments = "-m", folder / "agent.gguf", "--api-key", "a", "--admin-key", "b"
    with Server(build, *arguments) as server:
        body = {"keep_alive": 0}
        assert "key" in refusal(server, "/api/generate", body, 401)
        assert "admin" in server.json("/api/generate", body, 403, {"X-Api-Key": "a"})["error"]
        assert server.json("/api/generate", body, 200, {"X-Api-Key": "b"})["done"]


def test_the_version_is_new_enough_for_editors(server):
    assert tuple(map(int, server.json("/api/version")["version"].split("."))) >= (0, 6, 4)


# ---- Errors ----


def test_an_unknown_model_is_not_found(client):
    for ask in (client.show, client.chat, client.generate, lambda name: client.embed(name, "a")):
        with pytest.raises(ollama.ResponseError, match="no model 'nope'") as failure:
            ask("nope")
        assert failure.value.status_code == 404


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        ("chat", {"messages": "Hi"}, "'messages' must be an array"),
        ("chat", {"messages": [3]}, "'messages[0]'"),
        ("chat", {"messages": [{"role": "tool", "tool_name": 1}]}, "'messages[0].tool_name'"),
        ("chat", {"messages": [{"role": "assistant", "tool_calls": [1]}]}, "tool_calls[0]"),
        ("chat", {"messages": user("Hi"), "tools": [1]}, "'tools[0]'"),
        ("chat", {"messages": user("Hi"), "format": "xml"}, "'format' must be"),
        ("chat", {"messages": user("Hi"), "options": {"top_k": "a"}}, "'options.top_k'"),
        ("chat", {"messages": user("Hi"), "options": []}, "'options' must be an object"),
        ("chat", {"keep_alive": "soon"}, "'keep_alive'"),
        ("generate", {"prompt": 1}, "'prompt' must be a string"),
        ("generate", {"prompt": "a", "raw": True, "system": "S"}, "cannot be combined with 'raw'"),
        ("generate", {"prompt": "a", "suffix": "b"}, "fill-in-the-middle"),
        ("generate", {"prompt": "a", "context": [-1]}, "'context' has no token id"),
        ("generate", {"prompt": "a", "template": "{{ if }}"}, "line 1 of the Go template"),
        ("generate", {"prompt": "a", "template": DOUBLING}, "limit of 4194304 steps"),
        ("generate", {"prompt": "a", "images": ["AAAA"]}, "reads only text"),
        ("generate", {"model": "bert", "prompt": "a"}, "is for /v1/embeddings"),
        ("embed", {"model": "bert", "input": 1}, "'input' must be a string"),
        ("embeddings", {"model": "bert", "prompt": ["a"]}, "'prompt' must be a string"),
    ],
)
def test_a_faulty_field_is_named_in_ollamas_shape(server, path, fields, words):
    assert words in refusal(server, f"/api/{path}", {"model": "agent"} | fields)


def test_a_route_that_is_missing_is_refused_in_ollamas_shape(server):
    assert "/api/push" in refusal(server, "/api/push", {}, 404)
