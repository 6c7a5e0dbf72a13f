"""No caller can starve, swell or stall the server."""

import json
import re
import select
import socket
import time
from contextlib import ExitStack

import pytest
from support.fleet import COMPLETIONS, ENDLESS, STORY, Fleet, events_of, text_of
from support.hogs import TINY_ANSWER, ZEROS, Hog, large_reply
from support.keys import reply_to, send_as
from support.server import (
    PATIENCE_SECONDS,
    UnheardServer,
    code_of,
    read_response,
    reply_of,
    wait_until,
)

pytestmark = pytest.mark.memory

MIB = 1 << 20


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(build, models_dir):
    """The key `hog` and the key `other` are callers. Requests without one are a third, so metrics
    and health need none."""

    def start(*flags, **options):
        keys = "--admin-key", "hog,other", "--drain-seconds", 0
        return Fleet(build, "-m", models_dir / "a.gguf", *keys, *flags, **options)

    return start


def have_news(connections):
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    ready = {descriptor for descriptor, _ in poll.poll(0)}
    return [connection.fileno() in ready for connection in connections]


def memory_of(server):
    return server.metrics()["pagoda_request_memory_bytes"]


# ---- The queue ----


def test_key_that_fills_the_queue_loses_its_youngest_to_another(start, stack, stories):
    with start("--max-queue", 96, parallel=4) as server:
        hog, chats = Hog(server, stack), []
        for count in range(1, 101):
            chats += hog.endless_chats(1)
            server.wait_for_metrics(http_requests_active=count)
        assert reply_of(hog.endless_chats(1)[0], 429)["error"]["code"] == "queue_full"
        assert text_of(reply_to(server, "other", COMPLETIONS, STORY)) == stories["a"]
        assert "make room for another" in reply_of(chats.pop(), 429)["error"]["message"]
        assert not any(have_news(chats))


def test_without_keys_each_address_is_a_caller(build, models_dir, stack, stories):
    flags = "-m", models_dir / "a.gguf", "--max-queue", 2, "--drain-seconds", 0
    with Fleet(build, *flags, parallel=2) as server:
        Hog(server, stack).endless_chats(4)
        server.wait_for_metrics(requests_running=2, requests_waiting=2)
        assert code_of(server.request("POST", COMPLETIONS, STORY)) == (429, "queue_full")
        other = socket.create_connection(server.address, PATIENCE_SECONDS, ("127.0.0.2", 0))
        assert text_of(reply_of(server.send(COMPLETIONS, STORY, other))) == stories["a"]


def test_priority_orders_one_callers_requests(start, stack):
    with start() as server:
        with server.send(COMPLETIONS, ENDLESS | {"priority": -9}):
            server.wait_for_metrics(requests_running=1)
            queued = {}
            for priority in (5, -1, 0):
                queued[priority] = server.enqueue("a", priority=priority, max_tokens=2000)
        ids = {reply_of(queued[priority])["id"]: priority for priority in queued}
        wait_until(lambda: all(one in server.log for one in ids))
        assert [ids[one] for one in sorted(ids, key=server.log.index)] == [-1, 0, 5]
        error = server.json(COMPLETIONS, STORY | {"priority": 0.5}, 400)["error"]
        assert error["param"] == "priority"


def test_priority_takes_nothing_from_another_caller(start, stack, stories):
    with start(parallel=2) as server:
        Hog(server, stack).post(ENDLESS | {"priority": -(10**12)}, 8)
        server.wait_for_metrics(requests_running=2, requests_waiting=6)
        reply = reply_to(server, "other", COMPLETIONS, STORY | {"priority": 1000})
        assert text_of(reply) == stories["a"]


# ---- Memory ----


@pytest.mark.parametrize(
    "path, body, kept_bytes",
    [
        (COMPLETIONS, TINY_ANSWER | {"metadata": ZEROS[:40_000]}, 0),
        ("/v1/responses", {"input": "a", "metadata": {"repeated": ZEROS[:40_000]}}, 80_000),
    ],
    ids=["passed over", "repeated"],
)
def test_queued_request_keeps_only_what_it_needs(start, stack, sanitized, path, body, kept_bytes):
    with start() as server, server.occupy("a"):
        before, resident = memory_of(server), server.mebibytes()
        for _ in range(30):
            stack.enter_context(server.send(path, body))
        server.wait_for_metrics(requests_waiting=30)
        assert kept_bytes < (memory_of(server) - before) / 30 < kept_bytes + MIB / 2
        assert sanitized or server.mebibytes() - resident < 60  # their trees take 96


def test_grammars_count_and_other_callers_still_get_in(start, stack, stories):
    with start("--request-memory", "4M", parallel=2) as server:
        hog = Hog(server, stack)
        hog.endless_chats(2)
        server.wait_for_metrics(requests_running=2)
        before, schemas = memory_of(server), hog.large_schemas(5)
        wait_until(lambda: any(have_news(schemas)))
        metrics = server.wait_for_metrics(jobs_waiting=0, jobs_running=0)
        held_bytes = metrics["pagoda_request_memory_bytes"]
        assert before + have_news(schemas).count(False) * MIB / 2 < held_bytes <= 4 * MIB
        refused = schemas[have_news(schemas).index(True)]
        assert reply_of(refused, 429)["error"]["code"] == "server_busy"
        assert text_of(reply_to(server, "other", COMPLETIONS, STORY)) == stories["a"]


def test_unread_reply_counts_and_goes_when_another_caller_needs_the_memory(start, stack):
    with start("--request-memory", "128M", "--timeout", 3600, parallel=8) as server:
        (unread,) = Hog(server, stack).post(large_reply(2000))
        unread.recv(1, socket.MSG_PEEK)
        response = read_response(unread)
        size = int(response.headers["Content-Length"])
        assert size > 8 * MIB and server.wait_for_metrics(request_memory_bytes=size)
        count = (112 * MIB - size) // (7 * MIB)
        Hog(server, stack).stalled_uploads(count, 7 * MIB)
        server.wait_for_metrics(request_memory_bytes=size + count * (7 * MIB - 1))
        time.sleep(1)  # after which a client counts as stalled
        Hog(server, stack, "other").stalled_uploads(1, 7 * MIB)
        server.wait_for_log(f"POST {COMPLETIONS} timed out.* prompt tokens")
        assert memory_of(server) <= 112 * MIB


def test_answer_that_grows_outlasts_its_callers_queued_requests(start, stack):
    with start("--request-memory", "4M") as server:
        hog = Hog(server, stack)
        (running,) = hog.endless_chats(1)
        wait_until(lambda: server.metrics()["pagoda_generated_tokens_total"] > 0)
        queued = []
        while True:
            queued += hog.endless_chats(1)
            server.wait_for_metrics(jobs_waiting=0, jobs_running=0)
            running_has_ended, *have_ended = have_news([running, *queued])
            assert not running_has_ended, read_response(running).read()
            ended = [one for one, has_ended in zip(queued, have_ended, strict=True) if has_ended]
            queued = [one for one in queued if one not in ended]
            if any("make room" in reply_of(one, 429)["error"]["message"] for one in ended):
                break


def test_what_a_stalled_stream_has_left_in_the_engine_counts(start, stack):
    with start() as server:
        Hog(server, stack).post(ENDLESS | {"stream": True, "logprobs": 20, "n": 12})
        server.wait_for_metrics(requests_stalled=12)
        assert memory_of(server) > 11 * MIB / 4


def test_stalled_stream_that_was_aborted_lets_its_model_go(start, stack):
    with start("--timeout", 3600) as server:
        (stream,) = Hog(server, stack).unread_streams(1)
        server.wait_for_metrics(requests_stalled=1)
        reply_to(server, "other", "/sleep", {"mode": "abort"})
        reply_to(server, "other", "/models/unload", {})
        assert events_of(stream)[-1]["error"]["code"] == "model_unavailable"


def test_request_that_can_never_fit_is_told_so(start):
    with start("--request-memory", "8M") as server:
        error = server.json(COMPLETIONS, TINY_ANSWER | {"metadata": ZEROS[:50_000]}, 413)["error"]
        assert re.search(r"needs 11\.\d MiB .* --request-memory leaves 7\.0", error["message"])
        server.wait_until_idle()


# ---- Jobs ----


def test_small_request_passes_its_own_callers_slow_schemas(start, stack, stories):
    with start() as server:
        schemas = Hog(server, stack).slow_schemas(24)
        server.wait_for_metrics(http_requests_active=24)
        assert text_of(reply_to(server, "hog", COMPLETIONS, STORY)) == stories["a"]
        assert sum(have_news(schemas)) < 12


def test_schema_that_moved_to_the_slow_lane_gets_its_verdict(start, stack):
    with start() as server:
        (schema,) = Hog(server, stack).slow_schemas(1)
        assert "steps to turn into a grammar" in reply_of(schema, 400)["error"]["message"]
        assert server.wait_until_idle()["pagoda_jobs_stopped_total"] == 1


def test_work_stops_when_its_client_leaves(start):
    with start() as server:
        with ExitStack() as stack:
            Hog(server, stack).slow_schemas(24)
            wait_until(lambda: server.metrics()["pagoda_jobs_stopped_total"] >= 24)
            metrics = server.metrics()
            assert metrics["pagoda_jobs_waiting"] > 10
        after = server.wait_until_idle()
        assert after["pagoda_jobs_stopped_total"] > metrics["pagoda_jobs_stopped_total"]
        assert after['pagoda_http_requests_total{status="499"}'] > 10


def test_tokenizing_stops_when_its_client_leaves(start):
    with start() as server:
        # On a busy machine, the texts may all be done before their client has left.
        for _ in range(10):
            with ExitStack() as stack:
                Hog(server, stack).long_texts(4)
                deadline = time.monotonic() + 2
                while not server.metrics()["pagoda_jobs_waiting"] and time.monotonic() < deadline:
                    time.sleep(0.01)
            after = server.wait_until_idle()
            if after["pagoda_jobs_stopped_total"]:
                break
        assert after["pagoda_jobs_stopped_total"] > 0
        assert after['pagoda_http_requests_total{status="499"}'] > 0


# ---- Connections ----


def test_oldest_idle_connection_goes(start, stack):
    with start("--max-connections", 64) as server:
        idle = Hog(server, stack).idle_connections(100)
        assert server.json("/health") == {"status": "ok"}
        assert have_news(idle) == [True] * 37 + [False] * 63
        assert server.metrics()["pagoda_http_connections_displaced_total"] in (37, 38)


def test_health_and_orders_get_in_when_requests_want_every_connection(start, stack):
    with start("--max-connections", 16) as server:
        hog, chats = Hog(server, stack), []
        for count in range(1, 13):
            chats += hog.endless_chats(1)
            server.wait_for_metrics(http_requests_active=count)
        # An abort leaves out a request that has not reached the engine yet.
        server.wait_for_metrics(requests_running=1, requests_waiting=11)
        assert reply_of(hog.endless_chats(1)[0], 429)["error"]["code"] == "queue_full"
        hog.idle_connections(40)
        assert server.json("/health") == {"status": "ok"}
        assert not any(have_news(chats))
        reply_of(send_as(server, "other", "/sleep", {"mode": "abort"}))
        assert all(reply_of(chat, 503) for chat in chats)


def test_stalled_uploads_keep_no_body_out(start, stack, stories):
    with start("--request-memory", "16M") as server:
        hog, uploads = Hog(server, stack), []
        for count in range(1, 15):
            uploads += hog.stalled_uploads(1, MIB)
            server.wait_for_metrics(http_body_bytes=count * (MIB - 1))
        assert text_of(reply_to(server, "hog", COMPLETIONS, STORY)) == stories["a"]

        def status_of_large_body():
            body = json.dumps(STORY | {"user": "x" * 70_000})
            return server.request("POST", COMPLETIONS, body, {"X-Api-Key": "hog"}).status

        wait_until(status_of_large_body, 200)  # once the first upload counts as stalled
        for upload in uploads[0], uploads[-1]:
            upload.sendall(b" ")
        first, last = (read_response(uploads[index]).read() for index in (0, -1))
        assert b"make room for another" in first and b"make room" not in last


# ---- The log ----


def test_log_that_nobody_reads_loses_lines_and_nothing_else(build, tiny):
    with UnheardServer(build, "-m", tiny, "-t", 1, "--log-prompts") as server:
        for _ in range(100):
            server.json(COMPLETIONS, {"prompt": "x" * 20_000}, 400)
        assert server.metrics()["pagoda_log_dropped_lines_total"] > 0
        server.json(COMPLETIONS, TINY_ANSWER)
