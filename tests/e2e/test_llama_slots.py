"""llama-server's /slots and /lora-adapters, and what it tells of itself."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.keys import reply_to, send_as
from support.llama_requests import COMPLETION, ENDLESS, TALE, complete, tokens_of
from support.server import Server, reply_of, wait_until
from support.tiny_models import write_llama_adapter, write_llama_folder

pytestmark = pytest.mark.tier("check")

LONG = {"prompt": "A knight rode out. " * 5, "n_predict": 20}  # 95 tokens


@pytest.fixture(scope="module")
def keyed(build, models_dir, tmp_path_factory):
    flags = "--api-key", "ann,bob", "--admin-key", "root", "-np", 2, "--seed", 42, "-t", 1
    saves = "--slot-save-path", tmp_path_factory.mktemp("saves")
    with Server(build, "-m", models_dir / "a.gguf", "-a", "one,two", *flags, *saves) as server:
        yield server


def test_properties_and_models_describe_the_server(keyed):
    properties = reply_to(keyed, "ann", "/props")
    settings = properties["default_generation_settings"]
    assert properties["model_path"].endswith("a.gguf") and properties["build_info"][0] == "b"
    assert (properties["total_slots"], settings["params"]["seed"]) == (2, 42)
    assert properties["endpoint_slots"] and properties["chat_template_caps"]["supports_system_role"]
    idle = {"n_ctx": settings["n_ctx"], "speculative": True, "is_processing": False}
    assert reply_to(keyed, "ann", "/slots") == [idle | {"id": id} for id in range(2)]
    listed = reply_to(keyed, "ann", "/models")
    assert [(model["id"], model["aliases"]) for model in listed["data"]] == [
        (name, ["one", "two"]) for name in ("one", "two")
    ]
    assert listed["models"][0] == {"name": "one", "model": "one", "capabilities": ["completion"]}


def test_slots_show_the_busy_but_only_ones_own_counts_until_their_clients_leave(keyed):
    def slots(key):
        return reply_to(keyed, key, "/slots")

    def busy_count():
        return sum(slot["is_processing"] for slot in slots("ann"))

    with send_as(keyed, "ann", COMPLETION, ENDLESS):
        wait_until(lambda: slots("ann")[0].get("next_token", [{}])[0].get("n_decoded", 0) > 0)
        assert slots("ann")[0]["n_prompt_tokens"] == slots("root")[0]["n_prompt_tokens"] == 16
        assert slots("bob")[0] == slots("bob")[1] | {"id": 0, "is_processing": True}
        assert "Once" not in json.dumps(slots("root"))
        reply_to(keyed, "bob", "/slots?fail_on_no_slot=1")
        with send_as(keyed, "bob", COMPLETION, ENDLESS), send_as(keyed, "bob", COMPLETION, ENDLESS):
            wait_until(busy_count, 2)
            error = reply_to(keyed, "bob", "/slots?fail_on_no_slot=1", status=503)["error"]
            assert error["type"] == "unavailable_error"
    wait_until(busy_count, 0)


@pytest.mark.parametrize(
    "path", [COMPLETION, "/completions", "/embedding", "/slots/0", "/lora-adapters"]
)
def test_routes_need_a_key(keyed, path):
    for headers in ({}, {"Authorization": "Bearer eve"}):
        assert keyed.json(path, TALE, 401, headers)["error"]["type"] == "authentication_error"


def test_key_opens_requests_but_only_the_admins_changes_the_server(keyed):
    assert keyed.json("/health") == {"status": "ok"}
    assert b"<!doctype html>" in keyed.request("GET", "/").body
    client = keyed.client.with_options(api_key="ann", base_url=keyed.url)
    messages = [{"role": "user", "content": "Hi"}]
    assert client.chat.completions.create(model="any", messages=messages, max_tokens=1).choices
    for headers in ({"Authorization": "Bearer ann"}, {"X-Api-Key": "ann"}):
        assert complete(keyed, headers=headers)["content"]
    for path in ("/slots/0?action=erase", "/lora-adapters"):
        assert reply_to(keyed, "ann", path, "[]", 403)["error"]["type"] == "permission_error"


def test_nobody_saves_what_another_has_put_in_a_slot(keyed):
    reply_to(keyed, "ann", COMPLETION, TALE | {"id_slot": 0})
    assert reply_to(keyed, "root", "/slots/0?action=save", {"filename": "a"})["n_saved"] == 0


def test_what_is_switched_off_says_so(build, tiny):
    with Server(build, "-m", tiny, "-t", 1, "--no-slots", "--no-ui") as server:
        for path, body in (("/slots", None), ("/slots/0?action=erase", {})):
            assert server.json(path, body, 501)["error"]["type"] == "not_supported_error"
        properties = server.json("/props")
        assert not properties["endpoint_slots"] and not properties["ui"]
        assert server.request("GET", "/").status == 404


# ---- Saving ----


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    return tmp_path_factory.mktemp("slots") / "saves"


@pytest.fixture(scope="module")
def saving(build, tiny, saves):
    with Server(build, "-m", tiny, "-t", 1, "-np", 2, "--slot-save-path", saves) as server:
        yield server


def act(server, slot, action, status=200, **body):
    return server.json(f"/slots/{slot}?action={action}", body, status)


def cached_count(server, **fields):
    return complete(server, **LONG | fields)["timings"]["cache_n"]


def test_saved_slot_is_in_another_servers_cache_once_it_is_restored(build, tiny, saving, saves):
    first = complete(saving, **LONG, id_slot=1, return_tokens=True)
    saved = act(saving, 1, "save", filename="knight.bin")
    file = saves / "knight.bin.tokens"
    assert (saved["n_saved"], saved["n_written"]) == (95 + 19, file.stat().st_size)
    assert file.stat().st_mode & 0o077 == 0
    with Server(build, "-m", tiny, "-t", 1, "--slot-save-path", saves) as other:
        assert act(other, 0, "restore", filename="knight.bin")["n_restored"] == 114
        assert act(other, 0, "save", filename="again")["n_saved"] == 114
        longer = [LONG["prompt"], *first["tokens"]]
        assert cached_count(other, prompt=longer, id_slot=0) == 112
        assert tokens_of(other, **LONG, id_slot=0) == first["tokens"]


def test_streamed_chat_fills_a_slot_too(saving):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9, "ignore_eos": True}
    more = {"id_slot": 0, "stream_options": {"include_usage": True}}
    usage = saving.chunks("/v1/chat/completions", body | more)[-1]["usage"]
    assert act(saving, 0, "save", filename="chat")["n_saved"] == usage["total_tokens"] - 1


@pytest.mark.parametrize("fields", [{"n_predict": 3}, {"n_predict": 4, "id_slot": -1}])
def test_request_without_a_slot_is_in_the_one_that_its_reply_names(saving, fields):
    slot = complete(saving, **fields)["id_slot"]
    assert act(saving, slot, "save", filename="any")["n_saved"] == 16 + fields["n_predict"] - 1


def test_request_that_ends_later_does_not_undo_an_erasure(build, models_dir, tmp_path):
    flags = "-m", models_dir / "a.gguf", "-t", 1, "-np", 1, "--slot-save-path", tmp_path
    with Server(build, *flags) as server:
        with server.send(COMPLETION, ENDLESS):
            server.wait_for_metrics(requests_running=1)
            waiting = server.send(COMPLETION, TALE | {"id_slot": 0})
            server.wait_for_metrics(requests_waiting=1)
            act(server, 0, "erase")
        reply_of(waiting)
        assert act(server, 0, "save", filename="a")["n_saved"] == 0


def test_erased_slot_computes_its_prompt_again_and_others_do_not(saving):
    own = {"cache_salt": "erase", "id_slot": 1}
    assert [cached_count(saving, **own) for _ in range(2)] == [0, 80]
    assert saving.json("/slots/1?action=erase", b"") == {"id_slot": 1, "n_erased": 114}
    assert act(saving, 1, "erase")["n_erased"] == 0
    assert [cached_count(saving, **own) for _ in range(2)] == [0, 80]
    assert cached_count(saving, cache_salt="erase") == 80


@pytest.mark.parametrize(
    ("slot", "action", "name", "param"),
    [
        (2, "erase", None, "id_slot"),
        ("x", "erase", None, "id_slot"),
        (0, "wipe", None, "action"),
        (0, "restore", "nothing", "filename"),
        *((0, "save", name, "filename") for name in (None, "", "../a", "a/b", "a\0", "a" * 201)),
    ],
)
def test_wrong_command_is_refused(saving, slot, action, name, param):
    assert act(saving, slot, action, 400, filename=name)["error"]["param"] == param


@pytest.mark.parametrize(
    "text", ["ggsq", "[]", '{"version": 1, "erased_us": 0, "tokens": [999]}', '{"version": 2}']
)
def test_file_that_is_no_slot_of_the_model_is_refused(saving, saves, text):
    saves.mkdir(exist_ok=True)
    (saves / "odd.tokens").write_text(text)
    assert "names no slot" in act(saving, 0, "restore", 400, filename="odd")["error"]["message"]


@pytest.mark.tier("test")
def test_model_that_sees_saves_only_text(build, seeing, tmp_path):
    from support.pictures import noise, saved

    data = [base64.b64encode(saved(noise(0))).decode()]
    with Server(build, "-m", seeing(), "-t", 1, "--slot-save-path", tmp_path) as server:
        prompt = {"prompt_string": "<__media__>?", "multimodal_data": data}
        complete(server, prompt=prompt, id_slot=1)
        assert act(server, 1, "save", 501, filename="a")["error"]["type"] == "not_supported_error"
        complete(server, **LONG, id_slot=1)
        count = act(server, 1, "save", filename="a")["n_saved"]
        assert act(server, 0, "restore", filename="a")["n_restored"] == count > 0
        assert act(server, 1, "erase")["n_erased"] == count
        assert cached_count(server, id_slot=1) == 0


# ---- Adapters ----

OFF, ON = ([{"id": 0, "scale": scale}] for scale in (0, 1))


@pytest.fixture(scope="module")
def adapted(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    flags = [
        f"--lora={name}={write_llama_adapter(folder / name, rank)}"
        for name, rank in {"a": 16, "b": 32}.items()
    ]
    with Server(build, "-m", write_llama_folder(folder / "base"), "-t", 1, *flags) as server:
        yield server


def scores(server, **fields):
    entries = complete(server, n_probs=1, **fields)["completion_probabilities"]
    return [entry["logprob"] for entry in entries]


def test_request_chooses_an_adapter_by_its_number(adapted):
    base, a, b = (scores(adapted, model=name) for name in ("base", "a", "b"))
    assert base != a != b != base
    choices = [OFF, ON, OFF + [{"id": 1, "scale": 1}], []]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda lora: scores(adapted, lora=lora), choices)) == [
            base,
            a,
            b,
            base,
        ]
    assert scores(adapted, model="b", lora=OFF) == base


def test_chosen_adapter_holds_until_a_request_or_a_name_says_otherwise(adapted):
    def scales():
        listed = adapted.json("/lora-adapters")
        return [(item["id"], item["path"][-2:], item["scale"]) for item in listed]

    base, a, b = (scores(adapted, model=name) for name in ("base", "a", "b"))
    assert adapted.json("/lora-adapters", json.dumps(ON)) == {"success": True}
    assert scales() == [(0, "/a", 1), (1, "/b", 0)]
    assert [scores(adapted), scores(adapted, lora=OFF), scores(adapted, model="b")] == [a, base, b]
    adapted.json("/lora-adapters", json.dumps(OFF))
    assert (scores(adapted), scales()) == (base, [(0, "/a", 0), (1, "/b", 0)])


def test_adapter_without_a_name_applies_at_the_scale_that_it_was_loaded_with(build, adapted):
    base, path = adapted.json("/props")["model_path"], adapted.json("/lora-adapters")[0]["path"]
    with Server(build, "-m", base, "-t", 1, "--lora-scaled", f"{path}:0.3") as server:
        listed = server.json("/lora-adapters")
        assert listed == [{"id": 0, "path": path, "scale": 0.3}]
        assert scores(server, lora=OFF) == scores(adapted)
        assert scores(server) == scores(server, lora=listed) != scores(adapted)
        assert "0.3" in complete(server, 400, lora=ON)["error"]["message"]


@pytest.mark.parametrize(
    ("lora", "param"),
    [
        ([{"id": 0, "scale": 0.5}], "lora[0].scale"),
        (ON + [{"id": 1, "scale": 1}], "lora[1].scale"),
        ([{"id": 2, "scale": 1}], "lora[0].id"),
        ([{"scale": 1}], "lora[0].id"),
        ({"id": 0}, "lora"),
    ],
)
def test_scales_that_cannot_be_had_are_refused(adapted, lora, param):
    assert complete(adapted, 400, lora=lora)["error"]["param"] == param
    assert adapted.json("/lora-adapters", json.dumps(lora), 400)["error"]["param"] == param


# ---- Drafts, metrics and sleep ----


def test_drafts_change_no_answer_and_metrics_add_up_the_timings(build, tiny, tiny_server):
    fields = {"temperature": 0, "return_tokens": True, "speculative.p_min": 0, "n_predict": 30}
    wanted = complete(tiny_server, **LONG | fields)["tokens"]
    for least, most in ((1, 2), (4, 12)):
        flags = "-md", tiny, "--spec-draft-n-min", least, "--spec-draft-n-max", most, "-c", 128
        forced = "--spec-type", "draft-simple", "--spec-draft-n-force", most
        with (
            Server(build, "-m", tiny, "-t", 1, "-np", 2, *flags, *forced) as server,
            ThreadPoolExecutor(2) as pool,
        ):
            replies = list(pool.map(lambda _: complete(server, **LONG | fields), range(2)))
            assert [reply["tokens"] for reply in replies] == [wanted, wanted]
            replies.append(complete(server, **LONG | fields | {"n_predict": -1}))
            assert (replies[2]["tokens"][:30], replies[2]["tokens_predicted"]) == (wanted, 33)
            metrics = server.wait_until_idle()

    def total(key):
        return sum(reply["timings"][key] for reply in replies)

    sums = {
        "prompt_tokens_total": total("prompt_n"),
        "prompt_seconds_total": total("prompt_ms") / 1e3,
        "prompt_tokens_seconds": total("prompt_n") / total("prompt_ms") * 1e3,
        "tokens_predicted_total": 93,
        "tokens_predicted_seconds_total": total("predicted_ms") / 1e3,
        "predicted_tokens_seconds": 90 / total("predicted_ms") * 1e3,
        "spec_decode_num_draft_tokens_total": total("draft_n"),
        "spec_decode_num_accepted_tokens_total": total("draft_n_accepted"),
        "n_tokens_max": 128,
        "requests_processing": 0,
    }
    assert {name: metrics["llamacpp:" + name] for name in sums} == pytest.approx(sums)
    assert 0 < metrics["llamacpp:spec_decode_num_drafts_total"] < total("draft_n")
    assert 1 <= metrics["llamacpp:n_busy_slots_per_decode"] <= 2


def test_idle_model_sleeps_until_a_completion(build, tiny):
    with Server(build, "-m", tiny, "-t", 1, "--sleep-idle-seconds", 1) as server:
        wait_until(lambda: server.json("/props")["is_sleeping"])
        assert server.json("/health") and not server.json("/slots")[0]["is_processing"]
        assert server.json("/props")["is_sleeping"]
        complete(server, keep_alive=-1)
        assert not server.json("/props")["is_sleeping"]
