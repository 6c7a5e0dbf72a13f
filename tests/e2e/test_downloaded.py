"""Models that are on the disk already, or arrive there: Ollama's stores, the caches and folders."""

import json
import os
import shutil
import signal
from pathlib import Path

import gguf
import numpy as np
import pytest
from support.fleet import COMPLETIONS, STORY
from support.forms import post_form
from support.mock_registry import MockRegistry
from support.ollama_store import blob_path, manifest_path, write_model
from support.scripted_whisper import write_whisper
from support.server import NO_HUB_CACHE, Server, reply_of, wait_until
from support.speech import silence
from support.tiny_models import WIDTH, finish, write_llama, write_llama_folder, write_scripted

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory, pytest.mark.threads]

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "ollama"


@pytest.fixture
def caches(tmp_path):
    return tmp_path / "caches"


@pytest.fixture
def start(build, store, caches, tmp_path):
    """Starts a server that sees only this test's downloads."""
    variables = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(caches), "OLLAMA_MODELS": str(store)}
    variables |= NO_HUB_CACHE
    variables |= {"LLAMA_CACHE": "", "HF_ENDPOINT": "http://127.0.0.1:1", "HF_HUB_OFFLINE": ""}
    return lambda *flags: Server(build, "--threads", 1, "--kv-memory", "1M", *flags, **variables)


def statuses(server):
    return {model["id"]: model["status"] for model in server.json("/v1/models")["data"]}


def complete(server, model, status=200, **fields):
    return server.json(COMPLETIONS, STORY | {"model": model} | fields, status)


def story(server, model):
    return complete(server, model, temperature=1, top_k=0, top_p=1)["choices"][0]["text"]


def prompt(server, model, messages=HELLO):
    return server.json("/apply-template", {"model": model, "messages": messages})["prompt"]


def properties(server, model):
    complete(server, model)
    return server.json(f"/props?model={model}")["default_generation_settings"]


def write_snapshot(caches, repository, write=Path.mkdir):
    folder = caches / "huggingface/hub" / ("models--" + repository.replace("/", "--"))
    snapshot = folder / "snapshots" / ("a" * 40)
    snapshot.parent.mkdir(parents=True)
    write(snapshot)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(snapshot.name)
    return snapshot


# ---- Ollama's store ----


def test_ollamas_models_are_served_under_their_names(start, store, caches, models_dir, stories):
    write_model(store, "llama3.2", models_dir / "a.gguf")
    write_model(store, "team/coder:7b", models_dir / "b.gguf")
    write_model(store, "hf.co/owner/repo:Q4_K_M", models_dir / "c.gguf")
    write_model(caches / "pagoda/ollama", "pulled:1b", models_dir / "b.gguf")
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    meant = {"llama3.2": "a", "LLAMA3.2:latest": "a", "library/llama3.2": "a", "pulled:1b": "b"}
    meant |= {"team/coder:7b": "b", "hf.co/owner/repo:q4_k_m": "c"}
    with start() as server:
        names = ["pulled:1b", "hf.co/owner/repo:Q4_K_M", "llama3.2:latest", "team/coder:7b"]
        assert statuses(server) == {name: {"value": "unloaded"} for name in names}
        for name, model in meant.items():
            assert story(server, name) == stories[model]
        for name in ("llama3.2:1b", "team/coder", "pulled"):
            complete(server, name, 404)
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


def test_parameters_beat_ollamas_defaults_and_flags_beat_both(start, store, tiny):
    given = {"temperature": 0.25, "top_p": 7, "num_predict": 9, "seed": 5, "num_ctx": 96}
    write_model(store, "tuned", tiny, params=given | {"num_gpu": 99})
    write_model(store, "long", tiny, params={"num_ctx": 1 << 24})
    write_model(store, "plain", tiny)
    keys = "temperature", "top_k", "top_p", "n_predict", "seed"
    with start() as server:
        tuned, plain = properties(server, "tuned"), properties(server, "plain")
        assert [tuned["params"][key] for key in keys] == [0.25, 40, 0.9, 9, 5]
        assert [plain["params"][key] for key in keys] == [0.8, 40, 0.9, -1, -1]
        assert (tuned["n_ctx"], properties(server, "long")["n_ctx"]) == (96, plain["n_ctx"])
        assert server.log.count("the parameter top_p of tuned:latest is not used") == 1
    with start("--temp", 0.5, "-c", 112, "-n", 3) as server:
        tuned = properties(server, "tuned")
        assert [tuned["params"][key] for key in keys] + [tuned["n_ctx"]] == [
            0.5,
            40,
            0.9,
            3,
            5,
            112,
        ]


def test_system_prompt_and_messages_open_a_conversation_in_every_dialect(start, store, tiny):
    system = {"role": "system", "content": "Be a pirate."}
    presets = [{"role": "user", "content": "Ship?"}, {"role": "assistant", "content": "Aye."}]
    own = {"role": "system", "content": "Be brief."}
    write_model(store, "plain", tiny)
    write_model(store, "pirate", tiny, system=system["content"], messages=presets)
    with start() as server:
        assert prompt(server, "pirate") == prompt(server, "plain", [system, *presets, *HELLO])
        assert prompt(server, "pirate", [own, *HELLO]) == prompt(
            server, "plain", [own, *presets, *HELLO]
        )
        late = [*HELLO, own, *HELLO]
        assert prompt(server, "pirate", late) == prompt(server, "plain", [system, *presets, *late])
        for path, key in [
            ("/v1/messages/count_tokens", "messages"),
            ("/v1/responses/input_tokens", "input"),
        ]:
            spelled_out = {"model": "plain", key: [system, *presets, *HELLO]}
            assert server.json(path, {"model": "pirate", key: HELLO}) == server.json(
                path, spelled_out
            )
        shown = server.json("/api/show", {"model": "pirate"})
        assert (shown["system"], shown["messages"]) == (system["content"], presets)
        assert server.log.count(" woke in ") == 0
        complete(server, "plain")
        assert statuses(server)["pirate:latest"] == {"value": "loaded"}  # they share their slot


def generated_prompt(server, model, **fields):
    body = {"model": model, "prompt": "Hi", "stream": False, "options": {"num_predict": 1}}
    reply = server.json("/api/generate", body | fields)
    return reply["context"][: reply["prompt_eval_count"]]


def test_messages_are_not_repeated_after_a_context(start, store, tiny):
    write_model(store, "plain", tiny)
    write_model(store, "primed", tiny, messages=[{"role": "user", "content": "Ship?"}])
    with start() as server:
        first = generated_prompt(server, "primed")
        assert first != generated_prompt(server, "plain")
        primed, plain = (generated_prompt(server, m, context=first) for m in ("primed", "plain"))
        assert primed == plain


def test_stops_end_an_answer_unless_the_request_has_its_own(start, store, tmp_path):
    model = tmp_path / "scripted.gguf"
    write_scripted(model, ["one ", "<|next|>", "two ", "END", " three"], control=["<|next|>"])
    write_model(store, "text", model, params={"stop": ["END"]})
    write_model(store, "token", model, params={"stop": ["<|next|>"]})

    def answer(model, **fields):
        body = {"model": model, "messages": HELLO, "temperature": 0, "max_tokens": 20} | fields
        return server.json("/v1/chat/completions", body)["choices"][0]["message"]["content"]

    with start() as server:
        assert [answer("text").strip(), answer("token").strip()] == ["one two", "one"]
        assert answer("text", stop="three").strip() == "one two END"
        options = {"stop": ["<|next|>"], "temperature": 0}
        body = {"model": "text", "prompt": "Hi", "options": options, "stream": False}
        assert server.json("/api/generate", body)["response"].strip() == "one"


def test_template_is_the_manifests_unless_the_files_own_is_better(start, store, tiny, tmp_path):
    go = "{{ range .Messages }}[{{ .Role }}] {{ .Content }}\n{{ end }}[assistant] "
    write_llama(bare := tmp_path / "bare.gguf", chat_template=None)
    write_llama(rich := tmp_path / "rich.gguf", chat_template="{{ tools }}own")
    write_model(store, "bare", bare, template=go, system="Hi.")
    write_model(store, "replaced", tiny, template=go, system="Hi.")
    write_model(store, "plain", tiny)
    write_model(store, "placeholder", tiny, template="{{ .Prompt }}")
    write_model(store, "faulty", tiny, template="{{ if }}")
    write_model(store, "rich", rich, template=go)
    write_model(store, "built-in", bare, config={"renderer": "laguna"}, template="{{ .Prompt }}")
    with start() as server:
        for name in ("bare", "replaced"):
            assert prompt(server, name) == "[system] Hi.\n[user] Hello\n[assistant] "
        assert prompt(server, "placeholder") == prompt(server, "faulty") == prompt(server, "plain")
        assert prompt(server, "rich").endswith("own")
        refusal = server.json("/apply-template", {"model": "built-in", "messages": HELLO}, 400)
        assert 'its format "laguna" built in' in refusal["error"]["message"]
    with start("--chat-template", "{{ 'given' }}") as server:
        assert prompt(server, "replaced") == "given"


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["base:latest", ""], "Q: Hello"),
        (["base:latest", "base:latest"], "own"),
        (["/models/blobs/sha256-0", ""], "own"),
        (["base.gguf", ""], "own"),
    ],
)
def test_template_that_replaces_another_models_beats_the_files_own(
    start, store, tmp_path, sources, expected
):
    write_llama(rich := tmp_path / "rich.gguf", chat_template="{{ tools }}own")
    write_model(store, "base", rich, template="Q: {{ .Prompt }}")
    manifest = write_model(store, "made", rich, template="Q: {{ .Prompt }}")
    for layer, source in zip(manifest["layers"], sources, strict=True):
        layer["from"] = source
    manifest_path(store, "made").write_text(json.dumps(manifest))
    with start() as server:
        assert prompt(server, "made").endswith(expected)


def write_adapter(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 4)
    random = np.random.default_rng(0)
    for half, shape in {"a": (4, WIDTH), "b": (WIDTH, 4)}.items():
        values = random.normal(0, 1, shape).astype(np.float32)
        writer.add_tensor(f"blk.0.attn_output.weight.lora_{half}", values)
    finish(writer)
    return path


def test_adapter_and_draft_layers_are_used(start, store, models_dir, stories, tmp_path):
    model, adapter = models_dir / "a.gguf", write_adapter(tmp_path / "adapter.gguf")
    with start("-m", model, "--lora", f"tuned={adapter}") as server:
        tuned = story(server, "tuned")
    write_model(store, "tuned", model, adapter=adapter)
    layers = write_model(store, "drafted", model, draft=models_dir / "b.gguf")["layers"]
    with start() as server:
        assert list(statuses(server)) == ["drafted:latest", "tuned:latest"]
        assert story(server, "tuned") == tuned != stories["a"]
        assert story(server, "drafted") == stories["a"]
        assert f"the drafter is {blob_path(store, layers[1])}" in server.log


def test_unusable_entries_are_skipped_with_one_warning_each(start, store, tiny, models_dir):
    write_model(store, "good", tiny)
    write_model(store, "cloud", None, config={"remote_host": "https://ollama.com"})
    write_model(store, "tensors", None, tensor=b"weights")
    write_model(store, "ggml", b"lmgg and so on")
    write_model(store, "stops", tiny, params={"stop": 5})
    blob_path(store, write_model(store, "missing", tiny, system="gone")["layers"][1]).unlink()
    os.truncate(blob_path(store, write_model(store, "cut", models_dir / "b.gguf")["layers"][0]), 99)
    escaping = write_model(store, "escaping", tiny)
    escaping["layers"][0]["digest"] = f"sha256:/../../{tiny}"
    manifest_path(store, "escaping").write_text(json.dumps(escaping))
    manifest_path(store, "good:damaged").write_text('{"layers": [')
    causes = {
        "cloud:latest": "it runs in Ollama's cloud",
        "tensors:latest": "not in GGUF",
        "ggml:latest": "not in GGUF",
        "stops:latest": "not a list of strings",
        "missing:latest": "No such file",
        "cut:latest": "is not a file of",
        "escaping:latest": "is not a SHA-256 digest",
        "good:damaged": "good/damaged",
    }
    with start() as server:
        assert list(statuses(server)) == ["good:latest"]
        write_model(store, "new", tiny)
        assert list(statuses(server)) == ["good:latest", "new:latest"]
        lines = server.log.splitlines()
    for name, cause in causes.items():
        (line,) = [line for line in lines if f" {name} is not listed: " in line]
        assert cause in line


def test_replaced_tag_is_served_anew(start, store, models_dir, stories):
    old = write_model(store, "model", models_dir / "a.gguf")
    with start() as server:
        write_model(store, "model", models_dir / "b.gguf")
        blob_path(store, old["layers"][0]).unlink()
        assert story(server, "model") == stories["b"]


def test_tag_that_is_made_again_while_it_is_awake_has_its_new_system_prompt(start, store, tiny):
    write_model(store, "model", tiny, system="Be a pirate.")
    with start() as server:
        complete(server, "model")
        write_model(store, "model", tiny, system="Be a knight, and brave.")
        assert "knight" in prompt(server, "model")
        manifest_path(store, "model").unlink()
        complete(server, "model", 404)


def test_named_model_is_found_in_the_store_and_hides_the_others(start, store, models_dir, stories):
    write_model(store, "wanted", models_dir / "a.gguf", system="Be a pirate.")
    write_model(store, "private", models_dir / "b.gguf")
    with start("wanted") as server:
        assert list(statuses(server)) == ["wanted"]
        assert story(server, "private") == stories["a"]  # a single model answers to any name
        assert "Be a pirate." in prompt(server, "wanted:latest")


def test_model_that_is_downloaded_for_a_request_has_its_parameters_at_once(start, tiny):
    with MockRegistry() as registry:
        layers = {"system": "Be a pirate.", "template": "{{ .System }}|{{ .Prompt }}"}
        registry.add("pirate", model=tiny.read_bytes(), params={"num_ctx": 96}, **layers)
        with start("-m", tiny, "-hf", "pirate", "--ollama-registry", registry.url) as server:
            assert prompt(server, "pirate") == prompt(server, "pirate") == "Be a pirate.|Hello"
            assert properties(server, "pirate")["n_ctx"] == 96
            assert server.log.count("the plan for pirate") == 1


def test_pulled_model_is_served_beside_a_single_one(start, store, models_dir, stories):
    write_model(store, "private", models_dir / "c.gguf")
    write_model(store, "pulled", models_dir / "c.gguf")
    with MockRegistry() as registry:
        registry.add("pulled", model=(models_dir / "b.gguf").read_bytes())
        with start("-m", models_dir / "a.gguf", "--ollama-registry", registry.url) as server:
            server.json("/api/pull", {"model": "pulled", "stream": False})
            server.process.send_signal(signal.SIGHUP)
            server.wait_for_log("reloaded")
            assert list(statuses(server)) == ["a.gguf", "pulled:latest"]
            assert story(server, "pulled") == stories["b"]
            assert story(server, "private") == story(server, None) == stories["a"]
            assert server.request("DELETE", "/api/delete", {"model": "pulled"}).status == 200
            assert list(statuses(server)) == ["a.gguf"]


def test_section_has_settings_for_a_model_of_a_store_that_is_the_models_folder(
    start, store, tiny, tmp_path
):
    write_model(store, "pirate", tiny, system="Be a pirate.", params={"top_k": 3, "seed": 4})
    (tmp_path / "settings.ini").write_text("[pirate:latest]\nalias = captain\ntop-k = 7\n")
    with start("--models-dir", store, "--config", tmp_path / "settings.ini") as server:
        params = properties(server, "captain")["params"]
        assert (params["top_k"], params["seed"]) == (7, 4)
        assert "Be a pirate." in prompt(server, "captain")


# ---- All that is downloaded ----


def test_server_without_models_starts_and_takes_the_first_that_comes(start, store, tiny):
    with start() as server:
        assert (server.json("/health"), statuses(server)) == ({"status": "ok"}, {})
        complete(server, "late", 404)
        write_model(store, "late", tiny)
        assert complete(server, "late")["model"] == complete(server, None)["model"] == "late:latest"
        complete(server, "gpt-4", 404)
    with start() as server:
        assert statuses(server) == {"late:latest": {"value": "unloaded"}}


def test_caches_are_served_without_what_pagoda_cannot_run(start, caches, models_dir, stories):
    write_snapshot(caches, "owner/folder", write_llama_folder)
    for name in ("speech", "untokenized", "partial"):
        snapshot = write_snapshot(caches, f"owner/{name}", write_llama_folder)
        if name == "speech":
            (snapshot / "config.json").write_text('{"model_type": "wav2vec2"}')
        else:
            (snapshot / ("model.safetensors" if name == "partial" else "tokenizer.json")).unlink()
    quants = write_snapshot(caches, "owner/quants")
    shutil.copy(models_dir / "a.gguf", quants / "m-Q8_0.gguf")
    strange = (models_dir / "a.gguf").read_bytes().replace(b"llama", b"mumba")
    (write_snapshot(caches, "owner/strange") / "m-Q8_0.gguf").write_bytes(strange)
    (caches / "llama.cpp").mkdir()
    shutil.copy(models_dir / "c.gguf", caches / "llama.cpp/owner_old_m.gguf")
    with start() as server:
        assert list(statuses(server)) == ["owner/folder", "owner/quants:Q8_0", "owner_old_m"]
        assert story(server, "owner/quants") == stories["a"]
        shutil.copy(models_dir / "b.gguf", quants / "m-UD-Q4_K_M.gguf")
        meant = {"owner/quants:ud-q4_k_m": "b", "owner/quants": "b", "owner_old_m:latest": "c"}
        meant |= {"hf.co/owner/quants:Q8_0": "a", "owner/quants:m-Q8_0.gguf": "a"}
        for name, model in meant.items():
            assert story(server, name) == stories[model]
        assert complete(server, "owner/folder:latest")["model"] == "owner/folder"
        complete(server, "owner/quants:Q2_K", 404)


# ---- Without a signal ----


@pytest.fixture
def folder(tmp_path, models_dir):
    (folder := tmp_path / "models").mkdir()
    shutil.copy(models_dir / "a.gguf", folder)
    return folder


def test_models_come_and_go_with_their_files(start, folder, models_dir, stories):
    with start("--models-dir", folder) as server:
        assert story(server, "any name") == stories["a"]
        shutil.copy(models_dir / "b.gguf", folder)
        assert story(server, "b") == stories["b"]
        shutil.copy(models_dir / "c.gguf", folder)
        server.json("/models/load", {"model": "c"})
        (folder / "b.gguf").unlink()
        assert statuses(server) == {"a": {"value": "loaded"}, "c": {"value": "loaded"}}
        complete(server, "b", 404)
        assert server.log.count("a woke in") == 1


def test_file_that_was_still_being_copied_does_not_stay_failed(start, folder, models_dir, stories):
    whole = (models_dir / "b.gguf").read_bytes()
    with start("--models-dir", folder) as server:
        (folder / "b.gguf").write_bytes(whole[: len(whole) // 2])
        complete(server, "b", 500)
        assert statuses(server)["b"]["failed"]
        (folder / "b.gguf").write_bytes(whole)
        assert statuses(server)["b"] == {"value": "unloaded"}
        assert story(server, "b") == stories["b"]


def test_rescan_takes_no_edit_of_the_settings_file(start, folder, models_dir, tmp_path):
    shutil.copy(models_dir / "c.gguf", folder)
    (settings := tmp_path / "settings.ini").write_text("top-k = 3\n[c]\ntop-k = 4\n")
    with start("--models-dir", folder, "--config", settings) as server:
        settings.write_text("top-k = 5\n")
        (folder / "c.gguf").rename(folder / "b.gguf")  # which leaves a section without its model
        assert list(statuses(server)) == ["a", "b"]
        assert properties(server, "b")["params"]["top_k"] == 3
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: properties(server, "b")["params"]["top_k"], 5)


def test_reloaded_guard_outlasts_rescans(start, folder, tmp_path):
    (settings := tmp_path / "settings.ini").write_text("cors-origins = http://old.test\n")
    with start("--models-dir", folder, "--config", settings) as server:
        settings.write_text("cors-origins = http://new.test\n")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("reloaded")
        for name in "bcd":  # each replaces the catalog that the guard was opened from
            shutil.copy(folder / "a.gguf", folder / f"{name}.gguf")
            assert name in statuses(server)
            for origin, status in [("http://old.test", 403), ("http://new.test", 200)]:
                server.json("/tokenize", {"model": "a", "content": ""}, status, {"Origin": origin})


def test_folder_that_cannot_be_read_keeps_its_models_and_warns_once(start, folder, stories):
    with start("--models-dir", folder) as server:
        folder.rename(folder.with_name("away"))
        assert list(statuses(server)) == list(statuses(server)) == ["a"]
        assert story(server, "a") == stories["a"]
        assert server.log.count("the list of models stays as it is") == 1


def test_rescans_leave_running_requests_alone(start, folder):
    write_llama(folder / "long.gguf")
    body = STORY | {"model": "long", "max_tokens": 100, "ignore_eos": True}
    with start("--models-dir", folder) as server:
        expected = server.json(COMPLETIONS, body)["choices"]
        server.json("/sleep", {"model": "long"})
        connections = [server.send(COMPLETIONS, body | {"cache_salt": str(i)}) for i in range(8)]
        for _ in range(8):  # clients that leave while they wait for a scan
            server.send(COMPLETIONS, STORY | {"model": "unknown"}).close()
            shutil.copy(folder / "a.gguf", folder / f"copy{len(statuses(server))}.gguf")
        for connection in connections:
            assert reply_of(connection)["choices"] == expected
        server.wait_until_idle()


@pytest.mark.parametrize("is_named", [False, True])
def test_a_found_whisper_leaves_the_only_chat_model_the_default(start, caches, tiny, is_named):
    folder = caches / "llama.cpp"
    folder.mkdir(parents=True)
    write_whisper(folder / "ggml-base.bin")
    shutil.copy(tiny, folder / "tiny.gguf")
    with start(*["--models-dir", folder] * is_named) as server:
        listed = [(name, status["value"]) for name, status in statuses(server).items()]
        assert listed == [("tiny", "loaded" if is_named else "unloaded"), ("ggml-base", "unloaded")]
        assert server.json(COMPLETIONS, STORY)["model"] == "tiny"
        assert server.json("/props")["model_alias"] == "tiny"
        status = 200 if is_named else 404
        complete(server, "any", status)
        assert post_form(server, model="any", file=silence(1).wav).status == status
        assert post_form(server, file=silence(1).wav).status == 200


def test_a_folder_with_a_file_of_whisper_cpp_has_its_size(start, tiny, tmp_path):
    lone, mixed = tmp_path / "lone", tmp_path / "mixed"
    for folder in lone, mixed:
        folder.mkdir()
        whisper = write_whisper(folder / "ggml-base.bin")
        (folder / "firmware.bin").write_bytes(bytes(99))
    shutil.copy(tiny, mixed)
    with start("-m", lone, "-m", mixed) as server:
        sizes = [model["size"] for model in server.json("/api/tags")["models"]]
        assert sorted(sizes) == sorted(path.stat().st_size for path in (whisper, tiny))
