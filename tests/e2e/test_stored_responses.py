"""Responses that are stored: continuing, reading and deleting them, and their folder."""

import json
import random
import re
import resource
import socket
import subprocess

import openai
import pytest
from support.agent_model import (
    CITY,
    FORECAST,
    GREETING,
    named_events,
    prompt_of,
    start_agent_server,
    turn,
)
from support.server import Server, code_of, failure_of, reply_of, wait_until
from support.stored_responses import (
    PATH,
    ask,
    bytes_in,
    connect,
    database_of,
    is_stored,
    key,
)

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
OPENING = "<|im_start|>assistant\n"


def heavy(size, text="x"):
    """A request that stores about so many bytes, of which the model reads few."""
    unread = {"type": "web_search_call", "query": text * (size // len(text))}
    return {"input": [unread, {"role": "user", "content": "Hi"}], "max_output_tokens": 1}


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("stored")) as server:
        yield server
        server.wait_until_idle()


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def start(build, tmp_path):
    return lambda *arguments: start_agent_server(build, tmp_path, *arguments)


def test_response_can_be_read_as_soon_as_it_is_seen(server, validate):
    plain = server.json(PATH, {"input": "Both?", "tools": [WEATHER], "truncation": "auto"})
    streamed = named_events(server, PATH, {"input": "Hi"})[-1]["response"]
    assert (plain["truncation"], streamed["truncation"]) == ("auto", "disabled")
    for response in plain, streamed:
        assert response["store"] and ask(server, "GET", response["id"]) == response
        validate(response, "Response")
    assert server.json(f"/responses/{plain['id']}") == plain
    unstored = server.json(PATH, {"input": "Hi", "store": False})
    assert not unstored["store"] and not is_stored(server, unstored)


def test_official_client_chains_a_tool_round_trip(server):
    responses = server.client.responses
    first = responses.create(model="m", input="Both?", tools=[WEATHER])
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "21 C"}
        for call in first.output[2:]
    ]
    chained = {"model": "m", "previous_response_id": first.id, "input": results, "tools": [WEATHER]}
    second = responses.create(**chained)
    assert (second.output_text, second.previous_response_id) == (FORECAST, first.id)
    assert responses.retrieve(second.id) == second
    assert responses.input_tokens.count(**chained).input_tokens == second.usage.input_tokens
    responses.delete(second.id)
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(second.id)


def test_chain_and_references_give_the_prompt_of_the_whole_conversation(server):
    added = {"type": "additional_tools", "role": "developer", "tools": [WEATHER]}
    asked = [added, {"role": "user", "content": 'Both? "\0🦙\\'}]
    first = server.json(PATH, {"input": asked, "instructions": "Be brief."})
    results = [
        {"type": "function_call_output", "call_id": call["call_id"], "output": "21 C"}
        for call in first["output"][2:]
    ]
    assert results
    second = server.json(PATH, {"previous_response_id": first["id"], "input": results})
    last = [{"role": "user", "content": "So?"}]
    whole = prompt_of(
        server, PATH, {"input": asked + first["output"] + results + second["output"] + last}
    )
    assert prompt_of(server, PATH, {"previous_response_id": second["id"], "input": last}) == whole
    assert "Be brief." not in whole

    inputs = ask(server, "GET", f"{second['id']}/input_items?order=asc")["data"]
    ids = [item["id"] for item in inputs + second["output"]]
    for spelling in {"type": "item_reference"}, {}, {"type": None}:
        references = [spelling | {"id": id} for id in ids]
        assert prompt_of(server, PATH, {"input": references + last}) == whole
    referring = server.json(PATH, {"input": references[:-1]})
    assert (
        prompt_of(server, PATH, {"previous_response_id": referring["id"], "input": last}) == whole
    )


def test_stored_answer_is_not_continued_as_a_prefill(server):
    first = server.json(PATH, {"input": "Hi"})
    prompt = prompt_of(server, PATH, {"previous_response_id": first["id"]})
    assert prompt == turn("user", "Hi") + turn("assistant", GREETING) + OPENING


def test_faults_in_a_chained_request_name_its_own_items(server):
    first = server.json(PATH, {"input": "Hi"})
    body = {"previous_response_id": first["id"], "input": [{"role": "robot", "content": ""}]}
    assert server.json(PATH, body, 400)["error"]["param"] == "input[0].role"
    item = first["output"][0]["id"]
    for id in "msg_1", first["id"], item + "1", "x" * 300 + item:
        error = server.json(PATH, {"input": [{"id": id}]}, 404)["error"]
        assert (error["code"], error["param"]) == ("item_not_found", "input[0]")


def test_conversation_with_a_deleted_turn_is_refused_by_its_id(server):
    first = server.json(PATH, {"input": "Hi"})
    item = first["output"][0]["id"]
    chained = server.json(PATH, {"previous_response_id": first["id"], "input": "So?"})
    referring = server.json(PATH, {"input": [{"id": item}, {"role": "user", "content": "So?"}]})
    assert ask(server, "DELETE", first["id"])["deleted"]
    ask(server, "DELETE", first["id"], 404)
    for response, lost in (first, first["id"]), (chained, first["id"]), (referring, item):
        body = {"previous_response_id": response["id"], "input": "And?"}
        error = server.json(PATH, body, 400)["error"]
        assert error["code"] == "previous_response_not_found" and lost in error["message"]
        assert lost in ask(server, "GET", response["id"] + "/input_items", 404)["error"]["message"]
    assert ask(server, "GET", chained["id"]) == chained


def test_references_cannot_multiply_past_the_limit_on_bodies(server):
    first = server.json(PATH, heavy(1 << 20))
    item = ask(server, "GET", first["id"] + "/input_items?order=asc&limit=1")["first_id"]
    for count in 20, 20_000:
        refusal = server.request("POST", PATH, {"input": [{"id": item}] * count})
        assert code_of(refusal) == (413, "request_too_large")


def test_conversation_with_too_many_items_stays_out_of_the_store(server):
    items = [{"type": "web_search_call"}] * 32767 + [{"role": "user", "content": "Hi"}]
    fitting = server.json(PATH, {"input": items})
    unstored = server.json(PATH, {"input": items + items[-1:]})
    assert is_stored(server, fitting) and not unstored["store"] and not is_stored(server, unstored)
    for body in (
        {"input": items + items[-1:], "background": True},
        {"input": [*items, {"id": fitting["output"][0]["id"]}], "store": False},
        {"previous_response_id": fitting["id"]},
    ):
        assert "32769 items" in server.json(PATH, body, 413)["error"]["message"]


def test_input_items_come_in_pages(server, validate):
    items = [
        {"role": ("user", "assistant")[i % 2], "content": str(i), "id": f"msg_{i % 20}"}
        for i in range(23)
    ]
    response = server.json(PATH, {"input": items, "instructions": "Be brief."})
    listing = server.client.responses.input_items.list
    texts = [str(i) for i in range(23)]
    for order, wanted in ("asc", texts), ("desc", texts[::-1]):
        pages = listing(response["id"], limit=4, order=order)
        assert [item.content[0].text for item in pages] == wanted
    page = ask(server, "GET", response["id"] + "/input_items")
    assert (len(page["data"]), page["has_more"], page["last_id"]) == (20, True, "msg_3")
    assert page["first_id"] == page["data"][0]["id"]

    first = server.json(PATH, {"input": "Both?", "tools": [WEATHER]})
    result = {"type": "function_call_output", "call_id": "a", "output": "21 C", "status": None}
    second = server.json(PATH, {"previous_response_id": first["id"], "input": [result, *items[:2]]})
    page = ask(server, "GET", second["id"] + "/input_items?order=asc")
    assert page["data"][1:5] == first["output"]
    validate(page, "ResponseItemList")
    validate(server.json(PATH + "/input_tokens", {"input": "x" * 5000}), "TokenCountsResource")


@pytest.mark.parametrize(
    "query",
    [
        *(f"/input_items?{query}" for query in ("limit=0", "limit=101", "order=up", "after=x")),
        *("?stream=maybe", "?starting_after=x", "?starting_after=99999999999999999999"),
    ],
)
def test_bad_query_is_refused_by_name(server, query):
    response = server.json(PATH, {"input": "Hi"})
    error = ask(server, "GET", response["id"] + query, 400)["error"]
    assert error["param"] == re.search(r"\?(\w+)", query)[1]


def test_only_background_responses_are_streamed_again_or_cancelled(server):
    id = server.json(PATH, {"input": "Hi"})["id"]
    for method, tail in ("GET", "?stream=true"), ("POST", "/cancel"):
        assert "background" in ask(server, method, id + tail, 400)["error"]["message"]
    assert server.request("PUT", f"{PATH}/{id}").headers["Allow"] == "GET, DELETE"
    assert code_of(server.request("GET", f"{PATH}/{id}/other")) == (404, "unknown_url")


def test_responses_belong_to_their_key_across_restarts(start, state):
    ann, bob = key("ann-secret"), key("bob-secret")
    with start("--state-dir", state, "--api-key", "ann-secret,bob-secret") as server:
        response = server.json(PATH, {"input": "Hi"}, headers=ann)
    assert b"secret" not in bytes_in(state)
    id, item = response["id"], response["output"][0]["id"]
    with start("--state-dir", state, "--api-key", "bob-secret,new,ann-secret") as server:
        for tail in "", "?stream=true", "/input_items":
            ask(server, "GET", id + tail, 404, headers=bob)
        ask(server, "POST", id + "/cancel", 404, headers=bob)
        ask(server, "DELETE", id, 404, headers=bob)
        for path in PATH, PATH + "/input_tokens":
            server.json(path, {"previous_response_id": id, "input": "So?"}, 400, bob)
            server.json(path, {"input": [{"id": item}]}, 404, bob)
        assert ask(server, "GET", id, headers=ann) == response
    with start("--state-dir", state) as server:
        assert not is_stored(server, response)


def test_without_keys_a_client_may_change_its_address(server):
    response = server.json(PATH, {"input": "Hi"})
    body = {"previous_response_id": response["id"], "input": "So?"}
    elsewhere = socket.create_connection(server.address, source_address=("127.0.0.2", 0))
    assert reply_of(server.send(PATH, body, elsewhere))["status"] == "completed"


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_full_store_takes_from_the_caller_with_the_most(start, state, on_disk):
    folder = ("--state-dir", state) if on_disk else ()
    with start("--api-key", "ann,bob,cat", "--responses-size", "1M", *folder) as server:
        anns = [server.json(PATH, heavy(50_000), headers=key("ann")) for _ in range(4)]
        bobs = [server.json(PATH, heavy(100_000), headers=key("bob")) for _ in range(30)]
        kept = [is_stored(server, response, key("bob")) for response in bobs]
        assert kept == sorted(kept) and 5 <= sum(kept) <= 8
        for size in 900_000, 2_000_000:  # it is answered, and displaces nothing
            assert not server.json(PATH, heavy(size), headers=key("cat"))["store"]
        refusal = server.request("POST", PATH, heavy(900_000) | {"background": True}, key("cat"))
        assert code_of(refusal) == (507, "store_full")
        assert kept == [is_stored(server, response, key("bob")) for response in bobs]
        assert is_stored(server, server.json(PATH, heavy(200_000), headers=key("cat")), key("cat"))
        assert all(is_stored(server, response, key("ann")) for response in anns)
    assert not on_disk or database_of(state).stat().st_size <= 1 << 20


def test_a_chain_is_stored_once_and_outlives_what_is_not_in_use(start):
    with start("--responses-size", "1M") as server:
        last = first = server.json(PATH, heavy(300_000))
        others = []
        for _ in range(12):
            others.append(server.json(PATH, heavy(150_000)))
            last = server.json(PATH, heavy(1000) | {"previous_response_id": last["id"]})
            assert last["store"]
        assert is_stored(server, first) and not is_stored(server, others[0])


def test_size_0_stores_nothing(start):
    with start("--responses-size", 0) as server:
        response = server.json(PATH, {"input": "Hi", "store": True})
        assert not response["store"] and not is_stored(server, response)
        error = server.json(PATH, {"input": "Hi", "background": True}, 400)["error"]
        assert "--responses-size" in error["message"]


def test_expired_response_leaves_the_disk_by_itself(start, state):
    with start("--state-dir", state, "--responses-seconds", 2) as server:
        response = server.json(PATH, {"input": "my little secret"})
        assert b"little secret" in bytes_in(state)
        wait_until(lambda: b"little secret" in bytes_in(state), False)
        assert not is_stored(server, response)


def test_deleted_text_is_in_no_file(start, state):
    """Long rows among short ones make SQLite rebuild pages, which leaves copies that its
    secure_delete does not overwrite."""
    chance = random.Random(5)
    with start("--state-dir", state) as server:
        ids = {}
        for n in range(100, 220):
            body = heavy(0) | {"metadata": {"n": f"<{n}>"}, "background": n % 10 == 0}
            body["input"][:0] = [
                {"type": "web_search_call", "query": f"<{n}>" * chance.choice([2] * 9 + [600])}
                for _ in range(chance.randrange(1, 20))
            ]
            ids[n] = server.json(PATH, body)["id"]
        for n in chance.sample(sorted(ids), 110):
            ask(server, "DELETE", ids.pop(n))
            assert set(map(int, set(re.findall(rb"<(\d+)>", bytes_in(state))))) == set(ids)


def test_folder_is_private_and_serves_one_server(build, start, state, tiny):
    with start("--state-dir", state) as server:
        response = server.json(PATH, {"input": "Hi"})
        modes = {path.name: path.stat().st_mode & 0o777 for path in [state, *state.rglob("*")]}
        assert modes == {"state": 0o700, "responses": 0o700} | dict.fromkeys(
            ["responses.sqlite", "responses.sqlite-wal"], 0o600
        )
        assert "another server is using" in failure_of(build, "-m", tiny, "--state-dir", state)
        assert is_stored(server, response)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("PRAGMA user_version = 2", "has version 2"),
        ("PRAGMA application_id = 7", "another program's"),
        (0, "not a database"),
        (3 * 4096, "damaged|malformed"),
    ],
)
def test_unusable_file_is_refused_and_left_alone(build, tiny, state, harm, cause):
    with Server(build, "-m", tiny, "--state-dir", state):
        pass
    file = database_of(state)
    if isinstance(harm, str):
        with connect(state) as connection:
            connection.execute(harm)
    else:
        with file.open("r+b") as opened:
            opened.seek(harm)
            opened.write(b"\xff" * 64)
    before = file.read_bytes()
    message = failure_of(build, "-m", tiny, "--state-dir", state)
    assert re.search(cause, message) and str(file) in message
    assert file.read_bytes() == before


def test_full_disk_is_an_error_and_loses_nothing(start, state):
    with start("--state-dir", state) as server:
        earlier = server.json(PATH, {"input": "Hi"})
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (200_000, limits[1]))
        for fields in {}, {"background": True}, {"background": True, "stream": True}:
            refusal = server.request("POST", PATH, heavy(300_000) | fields)
            assert code_of(refusal) == (507, "storage_full")
        last = named_events(server, PATH, heavy(300_000))[-1]["response"]
        assert last["status"] == "failed" and "is full" in last["error"]["message"]
        assert server.json(PATH, heavy(300_000) | {"store": False})["output"]
        assert is_stored(server, earlier)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        later = server.json(PATH, heavy(300_000))
    with start("--state-dir", state) as server:
        assert is_stored(server, earlier) and is_stored(server, later)


def test_deleting_makes_room_on_a_disk_that_responses_have_filled(build, tiny, tmp_path):
    mount = 'mount -t tmpfs -o size=18m none "$0" && exec "$@"'
    runner = "unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path
    if subprocess.run([*runner, "true"], capture_output=True).returncode:
        pytest.skip("this needs a mount namespace, for a small disk")
    with Server(build, "-m", tiny, "-t", 1, "--state-dir", tmp_path, runner=runner) as server:
        ids = []
        while (reply := server.request("POST", PATH, heavy(200_000))).status == 200:
            ids.append(json.loads(reply.body)["id"])
        assert ids and code_of(reply) == (507, "storage_full")
        for id in ids:
            ask(server, "DELETE", id)
        assert server.json(PATH, heavy(200_000))["store"]
