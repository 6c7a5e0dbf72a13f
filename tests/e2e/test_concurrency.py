"""Company, the cache and preemption change no answer, and a client that leaves costs nothing."""

import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.server import Server, read_response

COMPLETIONS = "/v1/completions"
# Work for many minutes: a test that waits behind it times out.
ENDLESS = {"prompt": "Hi", "max_tokens": -1, "ignore_eos": True}
SHORT = {"prompt": "Hi", "max_tokens": 1}


def answer(server, index, salt):
    """Streams a sampled chat, and returns each token with its log probability."""
    stream = server.client.chat.completions.create(
        model="any",
        messages=[
            {"role": "system", "content": f"You are poet {index}."},
            {"role": "user", "content": "Go on." * (1 + index)},
        ],
        seed=index,
        max_tokens=20,
        logprobs=True,
        stream=True,
        extra_body={"ignore_eos": True, "cache_salt": salt},
    )
    scores = [chunk.choices[0].logprobs for chunk in stream]
    return [(entry.token, entry.logprob) for part in scores if part for entry in part.content]


def answers_at_once(server, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda index: answer(server, index, "together"), range(count)))


def final_counts(server):
    """The tokens that a stopped server computed, and its preemptions."""
    return map(int, server.wait_for_log(r"computed (\d+) tokens .* (\d+) preemptions").groups())


@pytest.fixture(scope="module")
def answers_alone(chat_server):
    answers = [answer(chat_server, index, "alone") for index in range(8)]
    assert all(len(tokens) == 20 for tokens in answers)
    return answers


def test_streams_at_once_equal_their_answers_alone(chat_server, answers_alone):
    assert answers_at_once(chat_server, len(answers_alone)) == answers_alone


def test_small_pool_preempts_and_changes_no_answer(build, smollm, answers_alone):
    flags = ["--quantize", "q8_0", "-c", 96, "--kv-memory", "3M", "-b", 24]
    with Server(build, "-m", smollm, *flags) as server:
        assert answers_at_once(server, len(answers_alone)) == answers_alone
        server.stop()
        _, preemptions = final_counts(server)
    assert preemptions > 0


def test_far_more_streams_than_run_at_once_all_finish(tiny_server):
    alone = [answer(tiny_server, index, "alone") for index in range(4)]
    with ThreadPoolExecutor(100) as pool:
        together = list(pool.map(lambda i: answer(tiny_server, i % 4, str(i)), range(100)))
    assert together == alone * 25


def test_cached_equals_cold_and_salts_share_nothing(chat_server):
    body = {"prompt": "The cache keeps it. " * 8, "max_tokens": 6, "seed": 3, "logprobs": 1}
    replies = [chat_server.json(COMPLETIONS, body | {"cache_salt": salt}) for salt in "aab"]
    cold, cached, salted = (r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in replies)
    assert cold == salted == 0 and cached >= 32
    assert replies[0]["choices"] == replies[1]["choices"] == replies[2]["choices"]


@pytest.fixture(scope="module")
def one_at_a_time(build, smollm):
    with Server(build, "-m", smollm, "--quantize", "q8_0", "-np", 1) as server:
        yield server


def start_endless_stream(server):
    """Returns its socket, once the first token has come."""
    connection = server.send(COMPLETIONS, ENDLESS | {"stream": True})
    with read_response(connection) as response:
        assert response.readline().startswith(b"data: ")
    return connection


def wait_until_queued(server):
    """A request that is refused on the way to the queue takes as long as one that gets there."""
    server.json(COMPLETIONS, {"prompt": [2**30]}, status=400)


def leave(server, connection, reset=False):
    """Closes `connection`, and waits for the server to notice."""
    count = server.log.count(" cancelled ")
    if reset:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
    server.wait_for_log(rf"(?s)^(.*? cancelled ){{{count + 1}}}")


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_client_that_leaves_frees_its_place(one_at_a_time, stream, reset):
    server = one_at_a_time
    running = start_endless_stream(server)
    queued = [server.send(COMPLETIONS, ENDLESS | {"stream": stream}) for _ in range(2)]
    wait_until_queued(server)
    leave(server, queued[1], reset)
    leave(server, running, reset)
    leave(server, queued[0], reset)  # which runs by now
    assert server.json(COMPLETIONS, SHORT)["usage"]["completion_tokens"] == 1


def test_health_answers_during_a_prefill_which_stops_when_its_client_leaves(build, smollm):
    with Server(build, "-m", smollm, "--quantize", "q8_0", "-b", 32) as server:
        reader = server.send(COMPLETIONS, SHORT | {"prompt": [11] * 8000})
        wait_until_queued(server)
        for _ in range(20):
            assert server.json("/health") == {"status": "ok"}
        leave(server, reader)
        server.json(COMPLETIONS, SHORT)
        server.stop()
        computed, _ = final_counts(server)
    assert computed < 8000


def test_signal_ends_running_and_queued_requests(build, smollm):
    with Server(build, "-m", smollm, "--quantize", "q8_0", "-np", 1) as server:
        connections = [start_endless_stream(server), server.send(COMPLETIONS, ENDLESS)]
        wait_until_queued(server)
        assert server.stop() == 0
        assert server.log.count(" cancelled ") == 2
    for connection in connections:
        connection.close()


def test_idle_server_never_wakes(one_at_a_time):
    def activity():
        """Each thread's CPU time and count of context switches."""
        threads = Path(f"/proc/{one_at_a_time.process.pid}/task").iterdir()
        return [
            (
                (thread / "stat").read_text().split()[13:15],
                re.findall(r"ctxt_switches:\s*(\d+)", (thread / "status").read_text()),
            )
            for thread in threads
        ]

    def is_quiet():
        before = activity()
        time.sleep(0.5)
        return activity() == before

    one_at_a_time.json(COMPLETIONS, SHORT)
    assert any(is_quiet() for _ in range(10))
