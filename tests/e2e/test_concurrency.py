"""Company, the cache and preemption change no answer, and a client that leaves costs nothing."""

from concurrent.futures import ThreadPoolExecutor
from signal import SIGINT, SIGTERM

import pytest
from support.server import (
    PATIENCE_SECONDS,
    Server,
    code_of,
    read_response,
    reply_of,
    reset_on_close,
)
from support.tiny_models import write_llama

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory, pytest.mark.threads]

COMPLETIONS = "/v1/completions"
CONTEXT_SIZE = 1 << 18
# Work for many minutes at that size: a test that waits behind it times out.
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


def test_streams_of_a_real_model_at_once_equal_their_answers_alone(chat_server):
    alone = [answer(chat_server, index, "alone") for index in range(8)]
    assert all(len(tokens) == 20 for tokens in alone)
    assert answers_at_once(chat_server, len(alone)) == alone


def test_more_requests_than_the_pool_holds_get_their_answers_alone(build, tiny):
    # The answers to one request enter the queue together, so they meet however slow the client is.
    prompts = [f"Poet {index} says" for index in range(6)]
    fields = {"max_tokens": 60, "ignore_eos": True, "seed": 1, "logprobs": 0}

    def scores(server, prompt):
        choices = server.json(COMPLETIONS, fields | {"prompt": prompt})["choices"]
        return [choice["logprobs"] for choice in choices]

    with Server(build, "-m", tiny, "-t", 2, "-c", 80, "--kv-memory", "48K", "-b", 24) as server:
        alone = [scores(server, prompt)[0] for prompt in prompts]
        assert server.metrics()["pagoda_preemptions_total"] == 0
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(scores, [server] * 3, [prompts] * 3)) == [alone] * 3
        assert server.wait_until_idle()["pagoda_preemptions_total"] > 0


def test_far_more_streams_than_run_at_once_all_finish(tiny_server):
    alone = [answer(tiny_server, index, "alone") for index in range(4)]
    with ThreadPoolExecutor(100) as pool:
        together = list(pool.map(lambda i: answer(tiny_server, i % 4, str(i)), range(100)))
    assert together == alone * 25


def test_cached_equals_cold_and_salts_share_nothing(tiny_server):
    body = {"prompt": "The cache keeps it. " * 8, "max_tokens": 6, "seed": 3, "logprobs": 1}
    replies = [tiny_server.json(COMPLETIONS, body | {"cache_salt": salt}) for salt in "aab"]
    cold, cached, salted = (r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in replies)
    assert cold == salted == 0 and cached >= 32
    assert replies[0]["choices"] == replies[1]["choices"] == replies[2]["choices"]


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("long") / "long.gguf", context_size=CONTEXT_SIZE)


@pytest.fixture(scope="module")
def one_at_a_time(build, long_model):
    flags = ["-t", 1, "-np", 1, "-b", 32, "--max-queue", 2]
    with Server(build, "-m", long_model, *flags, UV_THREADPOOL_SIZE="1") as server:
        yield server


def start_running(server, body):
    """Returns the request's socket, once the engine works on it."""
    connection = server.send(COMPLETIONS, body)
    server.wait_for_metrics(requests_running=1)
    return connection


def leave(server, connection, reset=False):
    """Closes `connection`, and waits for the server to notice."""
    count = server.log.count(" cancelled ")
    if reset:
        reset_on_close(connection)
    connection.close()
    server.wait_for_log(rf"(?s)^(?>.*? cancelled ){{{count + 1}}}")


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt_size", [2, CONTEXT_SIZE - 2], ids=["decode", "prefill"])
def test_work_stops_within_a_step_of_its_client_leaving(one_at_a_time, prompt_size, stream, reset):
    server = one_at_a_time
    body = ENDLESS | {"prompt": "x" * prompt_size, "stream": stream}
    running = start_running(server, body)
    # The thread that submitted the request has to return before it can be cancelled. The pool has
    # no other, so it has returned once this is answered.
    server.json("/tokenize", {"content": ""})
    leave(server, running, reset)
    steps = server.metrics()["pagoda_steps_total"]
    assert server.wait_until_idle()["pagoda_steps_total"] <= steps + 1


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_request_whose_client_left_the_queue_never_runs(one_at_a_time, stream, reset):
    server = one_at_a_time
    prompt_tokens = server.wait_until_idle()["pagoda_prompt_tokens_total"]
    running = start_running(server, ENDLESS)
    queued = server.send(COMPLETIONS, ENDLESS | {"stream": stream})
    server.wait_for_metrics(requests_waiting=1)
    leave(server, queued, reset)
    server.wait_for_metrics(requests_waiting=0, requests_running=1)
    leave(server, running)
    assert server.wait_until_idle()["pagoda_prompt_tokens_total"] == prompt_tokens + len("Hi")


def test_health_answers_during_a_prefill(one_at_a_time):
    server = one_at_a_time
    generated = server.wait_until_idle()["pagoda_generated_tokens_total"]
    with start_running(server, SHORT | {"prompt": "y" * (CONTEXT_SIZE - 2)}):
        for _ in range(20):
            assert server.json("/health") == {"status": "ok"}
    assert server.wait_until_idle()["pagoda_generated_tokens_total"] == generated


def test_full_queue_answers_429_until_there_is_room(one_at_a_time):
    server = one_at_a_time
    with start_running(server, ENDLESS):
        queued = [server.send(COMPLETIONS, SHORT) for _ in range(2)]
        metrics = server.wait_for_metrics(requests_waiting=2)
        assert (
            metrics["vllm:num_requests_waiting"] == 2 and metrics["vllm:num_requests_running"] == 1
        )
        assert 0 < metrics["vllm:kv_cache_usage_perc"] <= 1
        response = server.request("POST", COMPLETIONS, SHORT)
        assert (*code_of(response), response.headers["Retry-After"]) == (429, "queue_full", "1")
        assert server.json("/health") == {"status": "ok"}
    for connection in queued:
        with connection:
            assert read_response(connection).status == 200
    server.json(COMPLETIONS, SHORT)


def test_waiting_in_the_queue_is_no_timeout(build, long_model):
    flags = ["-t", 1, "-np", 1, "--timeout", 1, "--sse-ping-interval", -1]
    with Server(build, "-m", long_model, *flags) as server:
        with start_running(server, ENDLESS):
            queued = [server.send(COMPLETIONS, SHORT | {"stream": flag}) for flag in (False, True)]
            server.wait_for_metrics(requests_waiting=2)
            for _ in range(2):  # the timeout passes twice, by the server's own clock
                with server.connect() as mute:
                    assert mute.recv(1) == b""
        for connection in queued:
            with connection, read_response(connection) as response:
                assert response.status == 200 and b'"finish_reason":"' in response.read()
        assert "timed out" not in server.log


@pytest.mark.parametrize(
    ("drain_seconds", "signals"),
    [(9999, [SIGINT]), (9999, [SIGTERM, SIGTERM]), (9999, [SIGTERM, SIGINT]), (0, [SIGTERM])],
)
def test_impatient_stop_cuts_requests_off(build, long_model, drain_seconds, signals):
    flags = ["-t", 1, "-np", 1, "--drain-seconds", drain_seconds]
    with (
        Server(build, "-m", long_model, *flags) as server,
        start_running(server, ENDLESS | {"stream": True}),
        server.send(COMPLETIONS, ENDLESS),
    ):
        server.wait_for_metrics(requests_waiting=1)
        for number in signals[:-1]:
            server.process.send_signal(number)
            server.wait_for_log("stopping on")
        assert server.stop(signals[-1]) == 0
        assert server.log.count(" cancelled ") == 2


def test_sigterm_refuses_new_requests_and_finishes_the_others(build, long_model):
    with Server(build, "-m", long_model, "-t", 1, "-np", 1, "--drain-seconds", 9999) as server:
        with start_running(server, ENDLESS):
            queued = server.send(COMPLETIONS, SHORT)
            server.wait_for_metrics(requests_waiting=1)
            server.process.send_signal(SIGTERM)
            server.wait_for_log("stopping on SIGTERM")
            assert code_of(server.request("POST", COMPLETIONS, SHORT)) == (503, "server_stopping")
        assert reply_of(queued)["usage"]["completion_tokens"] == 1
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_idle_server_never_wakes(one_at_a_time, sanitized):
    if sanitized:
        pytest.skip("a sanitizer has a thread of its own")
    one_at_a_time.json(COMPLETIONS, SHORT)
    one_at_a_time.wait_until_quiet()
