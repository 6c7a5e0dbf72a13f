"""Responses in the background: their readers, their limits, and their replay after a restart."""

import concurrent.futures
import itertools
import json
import re
import resource
import signal

import jsonschema
import pytest
from support.agent_model import CITY, GREETING, named_events, outline, start_agent_server
from support.server import Server, code_of, wait_until
from support.stored_responses import (
    PATH,
    ask,
    bytes_in,
    connect,
    frames_of,
    is_stored,
    key,
    open_stream,
    parse,
    stream_again,
    wait_for_end,
)
from support.tiny_models import CHAT_TEMPLATE, write_llama

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
ENDLESS = {"input": "Hi", "ignore_eos": True, "temperature": 1, "background": True}
WORDS = {"enum": ["a drab cab", "llama 🦙", "漢字 and kana", 'a "quote"', "yes", "no"]}
SCHEMA = {"type": "array", "items": WORDS, "minItems": 120, "maxItems": 120}
LISTING = {
    "input": "List some words, as many as you can think of.",
    "temperature": 1.5,
    "text": {"format": {"type": "json_schema", "name": "words", "schema": SCHEMA}},
}


@pytest.fixture(scope="module")
def agent(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("background")) as server:
        yield server
        server.wait_until_idle()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its prompts differ from one time zone to the next, as they would from day to day."""
    return write_llama(
        tmp_path_factory.mktemp("long") / "long.gguf",
        context_size=1 << 16,
        chat_template="{{ strftime_now('%Z') }}" + CHAT_TEMPLATE,
    )


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def start(build, model, state):
    """Starts a server on the state folder. Those that a test leaves running are killed."""
    servers = []

    def start(*arguments, name="m", **variables):
        options = "-m", model, "-a", name, "-t", 1, "--state-dir", state, *arguments
        servers.append(Server(build, *options, **{"TZ": "UTC"} | variables))
        return servers[-1]

    yield start
    for server in servers:
        server.stop(signal.SIGKILL)


def take(frames, count):
    return list(itertools.islice(frames, count))


def id_of(frames):
    return parse(frames[0])["response"]["id"]


def test_official_client_polls_and_streams_again(agent):
    responses = agent.client.responses
    created = responses.create(model="m", input="Hi", background=True)
    assert created.background
    wait_until(lambda: responses.retrieve(created.id).status, "completed")
    assert responses.retrieve(created.id).output_text == GREETING
    assert responses.cancel(created.id).status == "completed"

    events = list(responses.create(model="m", input="Hi", background=True, stream=True))
    id = events[0].response.id
    assert list(responses.retrieve(id, stream=True, starting_after=3)) == events[4:]
    with responses.stream(response_id=id) as stream:
        assert stream.get_final_response().output_text == GREETING
    assert responses.create(model="m", input="So?", previous_response_id=id).status == "completed"


@pytest.mark.parametrize("limit", [None, 5])
def test_events_are_those_of_any_stream(agent, limit):
    def texts(events):
        return [e[k] for e in events for k in ("text", "arguments") if k in e]

    body = {"input": "Both?", "tools": [WEATHER], "max_output_tokens": limit}
    plain = named_events(agent, PATH, body)
    events = named_events(agent, PATH, body | {"background": True})
    assert outline(events) == outline(plain) and texts(events) == texts(plain)
    assert "".join(event.get("delta", "") for event in events) == "".join(texts(events))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    response = events[-1]["response"]
    assert ask(agent, "GET", response["id"]) == response
    for name in "output_tokens", "output_tokens_details":
        assert response["usage"][name] == plain[-1]["response"]["usage"][name]
    for after in -1, 0, 7, len(events) - 1, len(events) + 9:
        assert list(map(parse, stream_again(agent, response["id"], after))) == events[after + 1 :]


def test_bad_request_is_refused_at_once(agent):
    body = {"input": "x" * 5000, "background": True}
    assert code_of(agent.request("POST", PATH, body)) == (400, "context_length_exceeded")


@pytest.mark.threads
def test_it_outlives_its_client_has_several_readers_and_can_be_cancelled(start):
    with start() as server, concurrent.futures.ThreadPoolExecutor() as pool:
        with open_stream(server, ENDLESS) as frames:
            first = take(frames, 10)
        id = id_of(first)
        readers = [pool.submit(stream_again, server, id, after) for after in (None, 9, 30)]
        with open_stream(server, path=f"{id}?stream=true&starting_after=60") as frames:
            assert parse(next(frames))["sequence_number"] == 61
        error = server.json(PATH, {"previous_response_id": id, "input": "So?"}, 400)["error"]
        assert "in progress" in error["message"]
        cancelled = ask(server, "POST", id + "/cancel")
        assert cancelled["status"] == "cancelled"
        assert ask(server, "POST", id + "/cancel") == ask(server, "GET", id) == cancelled
        whole = stream_again(server, id)
        assert [reader.result() for reader in readers] == [whole, whole[10:], whole[31:]]
        assert whole[:10] == first
        server.wait_until_idle()
    with start() as server:
        assert ask(server, "GET", id) == cancelled


def test_deleting_it_ends_it_and_its_readers(start):
    with start() as server, open_stream(server, ENDLESS) as frames:
        ask(server, "DELETE", id_of(take(frames, 5)))
        last = parse(list(frames)[-1])
        assert (last["type"], last["code"]) == ("error", "response_not_found")
        server.wait_until_idle()


def test_it_holds_a_place_in_the_queue_and_can_lose_it(start):
    ann, bob = key("ann"), key("bob")
    with start("--api-key", "ann,bob", "-np", 1, "--max-queue", 2) as server:
        ids = [server.json(PATH, ENDLESS, headers=ann)["id"] for _ in range(3)]
        assert code_of(server.request("POST", PATH, ENDLESS, ann)) == (429, "queue_full")
        server.json(PATH, {"input": "Hi", "max_output_tokens": 1}, headers=bob)

        def failures():
            responses = [ask(server, "GET", id, headers=ann) for id in ids]
            return [r["error"]["message"] for r in responses if r["status"] == "failed"]

        wait_until(lambda: len(failures()), 1)
        assert "queue is full" in failures()[0]


def test_running_responses_do_not_keep_others_out_of_the_store(start):
    def padded(size):
        return {"input": "Hi", "metadata": {"padding": "x" * size}, "max_output_tokens": 1}

    ann, bob = key("ann"), key("bob")
    with start("--api-key", "ann,bob", "--responses-size", "9M") as server:
        body = padded(950_000) | ENDLESS | {"max_output_tokens": None}
        running = [server.json(PATH, body, headers=ann) for _ in range(2)]
        assert server.json(PATH, padded(2_500_000), headers=bob)["store"]
        assert [is_stored(server, response, ann) for response in running] == [True, False]


def test_copy_of_a_deleted_turn_goes_when_it_ends(start, state):
    with start() as server:
        first = server.json(PATH, {"input": "my little secret", "max_output_tokens": 1})
        second = server.json(PATH, ENDLESS | {"previous_response_id": first["id"]})
        ask(server, "DELETE", first["id"])
        ask(server, "POST", second["id"] + "/cancel")
        assert b"little secret" not in bytes_in(state)


def test_it_fails_when_it_outgrows_the_store(start, validate):
    with start("--responses-size", "128K") as server:
        events = named_events(server, PATH, ENDLESS)
        response = events[-1]["response"]
        assert events[-1]["type"] == "response.failed"
        assert "--responses-size" in response["error"]["message"]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert ask(server, "GET", response["id"]) == response
        for event in events[0], events[-1]:
            validate(event, "ResponseStreamEvent")


def test_full_disk_stops_it_and_is_recorded_once_there_is_room(start):
    with start() as server, open_stream(server, ENDLESS) as frames:
        sent = take(frames, 5)
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
        *more, last = frames
        assert parse(last)["code"] == "storage_full"
        url = f"{PATH}/{id_of(sent)}"
        assert code_of(server.request("GET", url)) == (507, "storage_full")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        wait_until(lambda: server.request("GET", url).status, 200)
        *stored, last = stream_again(server, id_of(sent))
        assert stored == sent + more and "is full" in parse(last)["response"]["error"]["message"]


# ---- Restarts ----


def without_identity(frames):
    digits = id_of(frames).removeprefix("resp_").encode()
    return [re.sub(rb'"created_at":\d+', b"", frame.replace(digits, b"")) for frame in frames]


def read_through_restarts(start, body, stride, stops):
    """Stops the server after every `stride` events. Returns all that were read, and the number of
    times that the response was resumed."""
    server, seen, resumed_count = start(), [], 0
    for restart in itertools.count(1):
        path = seen and f"{id_of(seen)}?stream=true&starting_after={len(seen) - 1}"
        with open_stream(server, None if seen else body, path) as frames:
            more = take(frames, stride if seen else 1)
            seen += more
            server.stop(stops[restart % len(stops)])
        resumed_count += "resuming" in server.log
        if not more or parse(more[-1])["type"] == "response.completed":
            return seen, resumed_count
        # Nothing of this may show: the date, the defaults, the seed and the batching.
        changes = "--top-k", 2, "--seed", restart, "--repeat-penalty", 2, "-b", 16 + restart
        server = start(*changes, TZ=f"ZONE{'X' * restart}")


def test_stream_that_is_killed_again_and_again_equals_an_undisturbed_one(start):
    body = LISTING | {"seed": 2**64 - 5}
    with start() as server, open_stream(server, body) as frames:
        undisturbed = list(frames)
    stops = signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGINT
    total = 0
    for _ in range(20):  # the model may finish before a kill reaches it
        seen, resumed_count = read_through_restarts(start, body, len(undisturbed) // 12, stops)
        assert without_identity(seen) == without_identity(undisturbed)
        if (total := total + resumed_count) >= 10:
            break
    assert total >= 10
    text = parse(seen[-1])["response"]["output"][0]["content"][0]["text"]
    jsonschema.validate(json.loads(text), SCHEMA)
    assert len(set(json.loads(text))) > 2


def test_replay_from_every_kind_of_event_gives_the_same_bytes(build, tmp_path, state):
    """The model is too quick to be killed at a chosen event, so the database is put back to what a
    kill there leaves. The response has a drawn seed, thinking, calls and a cached prompt."""
    body = {"input": "Both?", "tools": [WEATHER], "background": True, "stream": True}
    with start_agent_server(build, tmp_path, "--state-dir", state):
        pass
    with connect(state) as database:
        database.executescript(
            """CREATE TABLE kept_replay AS SELECT * FROM replays;
            CREATE TABLE kept_object AS SELECT * FROM objects;
            CREATE TRIGGER keep AFTER INSERT ON replays BEGIN
                INSERT INTO kept_replay SELECT * FROM replays;
                INSERT INTO kept_object SELECT * FROM objects; END"""
        )
    with start_agent_server(build, tmp_path, "--state-dir", state) as server:
        server.json(PATH, body | {"background": False, "stream": False, "store": False})
        whole = frames_of(server.request("POST", PATH, body).body)
    assert parse(whole[-1])["response"]["usage"]["input_tokens_details"]["cached_tokens"]
    kinds = {parse(frame)["type"]: count for count, frame in enumerate(whole[:-1], 1) if count > 1}
    for count in kinds.values():
        with connect(state) as database:
            database.executescript(
                f"""DROP TRIGGER IF EXISTS keep;
                UPDATE responses SET is_running = 1, event_count = {count};
                DELETE FROM events WHERE sequence >= {count};
                DELETE FROM items WHERE is_output;
                REPLACE INTO objects SELECT * FROM kept_object;
                REPLACE INTO replays SELECT * FROM kept_replay"""
            )
        arguments = "-m", tmp_path / "agent.gguf", "-t", 1, "--state-dir", state
        with Server(build, *arguments) as server:
            assert stream_again(server, id_of(whole)) == whole
            assert "resuming" in server.log


def test_replay_has_the_samplers_of_the_server_that_began_it(start, state):
    body = ENDLESS | {"temperature": 3, "min_p": 0.2, "logit_bias": {"99": 25, "100": 25}}
    dry = "--dry-multiplier", 1, "--dry-sequence-breaker", "cdd"
    server = start("--samplers", "dmt", *dry)
    with open_stream(server, body) as frames:
        sent = take(frames, 60)
        server.stop(signal.SIGKILL)
    with connect(state) as database:
        ((count,),) = database.execute("SELECT count(*) FROM events")
    path = f"{id_of(sent)}?stream=true&starting_after={count - 1}"
    with start() as server, open_stream(server, None, path) as frames:
        assert parse(next(frames))["type"] == "response.output_text.delta"


def test_each_of_several_is_resumed_with_its_key_and_its_history(start):
    ann, keys = key("ann"), ("--api-key", "ann")
    with start(*keys) as server:  # an orderly stop does not wait for them
        first = server.json(PATH, {"input": "Hi", "max_output_tokens": 3}, headers=ann)
        body = ENDLESS | {"previous_response_id": first["id"]}
        ids = [server.json(PATH, body, headers=ann)["id"] for _ in range(3)]
        ask(server, "DELETE", first["id"], headers=ann)
    with start(*keys) as server:
        for id in ids:
            server.wait_for_log("resuming " + id)
        wait_until(lambda: len(server.json("/status", headers=ann)["slots"][0]["requests"]), 3)
        for id in ids:
            assert ask(server, "POST", id + "/cancel", headers=ann)["status"] == "cancelled"


def test_one_that_ran_for_longer_than_responses_last_is_resumed(start, state):
    with start() as server:
        id = server.json(PATH, ENDLESS)["id"]
    with connect(state) as database:
        database.execute("UPDATE responses SET used_ms = used_ms - 120000")
    with start("--responses-seconds", 60) as server:
        assert ask(server, "GET", id)["status"] == "in_progress"
        server.wait_for_log("resuming " + id)


@pytest.mark.parametrize("keys", [(), ("--api-key", "ann")])
def test_one_whose_caller_is_no_longer_let_in_is_not_resumed(start, keys):
    with start(*keys) as server:
        id = server.json(PATH, ENDLESS, headers=key("ann"))["id"]
    with start("--api-key", "bob") as server:
        server.wait_for_log(f"{id} has failed|resuming")
        assert "resuming" not in server.log
    with start(*keys) as server:
        assert "API keys" in ask(server, "GET", id, headers=key("ann"))["error"]["message"]


@pytest.mark.parametrize(("arguments", "name"), [(("--rope-freq-base", 3), "m"), ((), "other")])
def test_replay_that_differs_fails_and_adds_no_text(start, state, arguments, name):
    server = start()
    with open_stream(server, ENDLESS) as frames:
        sent = take(frames, 60)
        server.stop(signal.SIGKILL)
    with connect(state) as database:
        stored = [text.encode() for (text,) in database.execute("SELECT text FROM events")]
    assert stored[:60] == sent
    with start(*arguments, name=name) as server:
        *again, last = stream_again(server, id_of(sent))
        failed = wait_for_end(server, id_of(sent))
        assert again == stored and parse(last)["response"] == failed
        assert failed["status"] == "failed" and "came out differently" in failed["error"]["message"]
