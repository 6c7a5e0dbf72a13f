"""Pulling and deleting models over HTTP, in Ollama's way and in llama-server's."""

import json
import shutil
import signal

import pytest
from support.ollama_client import client_of
from support.ollama_store import digest_of, write_model
from support.pulling import MODEL, REPO
from support.server import NO_HUB_CACHE, Server, read_response, wait_until

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory, pytest.mark.threads]


@pytest.fixture
def start(build, client, hub, registry, tiny):
    """Starts a server whose hubs are the mocks, and whose caches are empty."""
    weights = tiny.read_bytes()
    hub.files = {MODEL: weights}
    registry.add("small:1b", model=weights, system="Be brief.")
    unset = NO_HUB_CACHE | {"XDG_CACHE_HOME": "", "HF_HUB_OFFLINE": ""}
    variables = client.environment | unset | {"OLLAMA_MODELS": str(client.home / "ollama")}
    return lambda *flags: Server(build, "--threads", 1, *flags, **variables)


def names(server):
    return [model["id"] for model in server.json("/v1/models")["data"]]


def pull(server, **body):
    response = server.request("POST", "/api/pull", body)
    assert (response.status, response.headers["Content-Type"]) == (200, "application/x-ndjson")
    return [json.loads(line) for line in response.body.splitlines()]


def delete(server, name, status=200):
    response = server.request("DELETE", "/api/delete", {"model": name})
    assert response.status == status, response.body
    return response.body and json.loads(response.body)["error"]


def answer(server, name):
    return server.json("/v1/completions", {"model": name, "prompt": "a", "max_tokens": 1})


def events_of(response):
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: "))


def listen(server):
    with server.send_get("/models/sse") as connection:
        return read_response(connection)


@pytest.mark.parametrize("has_own_model", [False, True])
def test_model_is_served_once_pulled_and_gone_once_deleted(start, client, tiny, has_own_model):
    with start(*["-m", tiny] * has_own_model) as server:
        before = names(server)
        for name in "small:1b", f"hf.co/{REPO}:Q4_K_M", REPO, f"{REPO}@{'b' * 40}":
            lines = pull(server, model=name)
            assert (lines[0], lines[-1]) == ({"status": "pulling manifest"}, {"status": "success"})
            digest, size = digest_of(tiny.read_bytes()), tiny.stat().st_size
            progress = {"status": f"pulling {digest[7:19]}", "digest": digest}
            assert progress | {"total": size, "completed": size} in lines
            assert len(names(server)) == len(before) + 1
            assert answer(server, name)["model"] not in before
            assert not delete(server, name)
            assert names(server) == before
            assert "there is no model" in delete(server, name, 404)
    assert not client.folder.exists()
    assert not list(client.store.glob("blobs/*"))


def test_ollamas_client_pulls_and_deletes(start, tiny):
    with start() as server, client_of(server) as ollama:
        parts = list(ollama.pull("small:1b", stream=True))
        assert tiny.stat().st_size in [part.completed for part in parts]
        assert parts[-1].status == ollama.pull("small:1b").status == "success"
        assert [model.model for model in ollama.list().models] == ["small:1b"]
        assert ollama.show("small:1b").details.family == "llama"
        assert ollama.generate("small:1b", "a", options={"num_predict": 1}).eval_count == 1
        assert ollama.delete("small:1b").status == "success"
        assert ollama.list().models == []


def test_name_that_both_sources_have_is_the_registrys(start, hub, registry, tiny):
    registry.add(REPO, model=tiny.read_bytes())
    with start() as server:
        pull(server, model=REPO)
        assert names(server) == [f"{REPO}:latest"]
        assert not hub.authorizations


def test_failures_have_ollamas_shape(start, hub, registry):
    with start() as server:
        whole = {"name": "small:1b", "stream": False}
        assert server.json("/api/pull", whole) == {"status": "success"}
        assert "does not exist" in server.json("/api/pull", whole | {"name": "no"}, 404)["error"]
        assert "does not exist" in pull(server, model="no")[-1]["error"]
        registry.paths.clear()
        other_host = f"localhost:{registry.server_port}/library/small:1b"
        for body in {}, {"model": 1}, {"model": "../x"}, {"model": "a\0"}, {"model": other_host}:
            assert isinstance(server.json("/api/pull", body, 400)["error"], str)
        assert not registry.paths
        assert not hub.authorizations


def test_what_pagoda_did_not_download_or_would_fetch_again_stays(start, client, tiny):
    write_model(client.home / "ollama", "theirs", tiny)
    with start() as server:
        assert "`ollama rm theirs:latest`" in delete(server, "theirs", 400)
        assert names(server) == ["theirs:latest"]
    with start("-m", tiny, "-hf", "small:1b") as server:
        answer(server, "small:1b")
        assert f"delete {tiny} yourself" in delete(server, tiny.name, 400)
        assert "settings name it" in delete(server, "small:1b", 400)


def test_server_of_particular_models_deletes_no_other(start, client):
    path = client.pull(REPO)
    for flags in ["-hf", REPO], ["-m", path]:
        with start(*flags, "--alias", "mine") as server:
            assert "there is no model" in delete(server, REPO, 404)
    assert path.exists()


@pytest.mark.parametrize("has_own_model", [False, True])
def test_status_says_what_can_be_removed(start, client, hub, tiny, has_own_model):
    write_model(client.home / "ollama", "theirs", tiny)
    client.pull("other/repo")
    shutil.rmtree(client.cache / "models--other--repo/.pagoda")
    with start(*["-m", tiny] * has_own_model) as server:
        for name in "small:1b", f"hf.co/{REPO}":
            pull(server, model=name)
        slots = server.json("/status")["slots"]
        removable = {slot["names"][0] for slot in slots if slot.get("removable")}
        assert removable == {"small:1b", f"{REPO}:Q4_K_M"}
        assert len(slots) == (3 if has_own_model else 4)
        for name in names(server):
            delete(server, name, 200 if name in removable else 400)


def test_admin_key_is_needed_where_there_are_keys(start, registry):
    with start("--api-key", "user", "--admin-key", "admin") as server:
        routes = ["POST /api/pull", "DELETE /api/delete", "POST /models", "DELETE /models"]
        body = {"model": "small:1b", "stream": False}

        def statuses(key, routes):
            headers = {"Authorization": f"Bearer {key}"}
            return {server.request(*route.split(), body, headers).status for route in routes}

        assert (statuses("none", routes), statuses("user", routes)) == ({401}, {403})
        assert not registry.paths
        assert statuses("admin", routes[:2]) == {200}


def test_pulls_are_bounded_and_end_when_their_clients_leave(start, registry):
    registry.faults = ["stall"]
    with start() as server:
        connections = [server.send("/api/pull", {"model": "small:1b"}) for _ in range(4)]
        for connection in connections:
            with read_response(connection) as response:
                assert b"pulling manifest" in response.readline()
        assert "at most 4" in server.json("/api/pull", {"model": "small:1b"}, 429)["error"]
        wait_until(lambda: registry.faults, [])
        registry.faults = ["stall"] * 3
        for connection in connections:
            connection.close()
        wait_until(lambda: server.log.count("was cancelled"), 4)
        assert not names(server)
        registry.faults = []
        assert pull(server, model="small:1b")[-1] == {"status": "success"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stop_waits_for_no_download_or_listener(start, registry, number):
    registry.faults = [(429, {"Retry-After": 500})]
    with start("--drain-seconds", 500) as server, listen(server), server.connect() as connection:
        server.send("/api/pull", {"model": "small:1b"}, connection)
        server.wait_for_log("waiting 500 s")
        assert server.stop(number) == 0
        if number == signal.SIGTERM:
            assert b'{"error":"the server is stopping"}' in read_response(connection).read()


def test_llama_servers_routes_download_in_the_background(start, hub):
    name = f"{REPO}:Q4_K_M"
    with start() as server, listen(server) as stream:
        events = events_of(stream)

        def await_event(wanted):
            return next(event for event in events if event["event"] == wanted)

        hub.files["m-Q8_0.gguf"] = b"weights" * 1000
        hub.faults = ["stall"]
        assert server.json("/models", {"model": f"{REPO}:Q8_0"}) == {"success": True}
        wait_until(lambda: hub.faults, [])
        assert server.json("/models/unload", {"model": f"{REPO}:Q8_0"}) == {"success": True}
        assert await_event("download_failed")["model"] == f"{REPO}:Q8_0"
        assert (
            "has no Q2_K"
            in server.json("/models", {"model": f"{REPO}:Q2_K"}, 404)["error"]["message"]
        )

        assert server.json("/models", {"model": name}) == {"success": True}
        [progress] = await_event("download_progress")["data"].values()
        assert progress["total"] == len(hub.files[MODEL])
        assert await_event("download_finished")["model"] == name
        assert names(server) == [name]
        await_event("models_reload")
        answer(server, name)
        assert {"status": "loaded"} in (event.get("data") for event in events)

        assert server.request("DELETE", f"/models?model={name}").body == b'{"success":true}'
        assert await_event("model_remove")["model"] == name
        assert not names(server)
        assert server.request("PUT", "/models").headers["Allow"] == "GET, POST, DELETE"
