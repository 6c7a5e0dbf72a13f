"""Three replicas and Redis behind HAProxy, with config/haproxy.cfg."""

import contextlib
import itertools
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fleet import COMPLETIONS, ENDLESS
from support.gpus import ask
from support.server import PATIENCE_SECONDS, Server, code_of, read_response, wait_until
from support.services import Gateway

CHAT = "/v1/chat/completions"
TEXTS = [f"Question {i}. " * 12 for i in range(12)]


class Cluster:
    def __init__(self, stack, build, *flags):
        self.start = lambda port: stack.enter_context(
            Server(build, "-t", 1, "-np", 1, *flags, "--port", port)
        )
        self.replicas = [self.start(0) for _ in range(3)]
        self.gateway = stack.enter_context(Gateway(replica.address[1] for replica in self.replicas))
        self.connection = stack.enter_context(self.gateway.connect())

    def replica_for(self, *messages, **fields):
        """On one connection, so that HAProxy no longer counts the request before as open."""
        self.gateway.send(CHAT, {"messages": messages, "max_tokens": 1} | fields, self.connection)
        with read_response(self.connection) as response:
            body = response.read()
        assert response.status == 200, body
        return response.headers["X-Replica"]

    def restart(self, index):
        old = self.replicas[index]
        assert old.stop() == 0
        new = self.replicas[index] = self.start(old.address[1])
        wait_until(lambda: new.metrics()["pagoda_generated_tokens_total"] > 0)


@pytest.fixture
def cluster(build, model, redis, request):
    with contextlib.ExitStack() as stack:
        delay = getattr(request, "param", 0)
        cluster = Cluster(
            stack, build, "-m", model, "--kv-store", redis.url, "--drain-delay-seconds", delay
        )
        yield cluster
        for replica in cluster.replicas:
            replica.stop(signal.SIGINT)


@contextlib.contextmanager
def load_on(cluster, **fields):
    """Four clients ask without a pause, and every answer must be the one from before. Yields a
    function that waits for so many more."""
    wanted = {text: ask(cluster.replicas[0], text, max_tokens=40)[0] for text in TEXTS}
    stop, answered = threading.Event(), []

    def run(first):
        for text in itertools.islice(itertools.cycle(TEXTS), first, None):
            if stop.is_set():
                return
            salt = {"cache_salt": str(len(answered) % 7)}
            assert ask(cluster.gateway, text, max_tokens=40, **salt, **fields)[0] == wanted[text]
            answered.append(text)

    def wait_for(count):
        goal = len(answered) + count
        wait_until(lambda: len(answered) >= goal or any(client.done() for client in clients))

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(run, 3 * i) for i in range(4)]
        try:
            wait_for(20)
            yield wait_for
        finally:
            stop.set()
        for client in clients:
            client.result(PATIENCE_SECONDS)


def test_conversation_stays_on_one_replica_and_conversations_spread(cluster):
    system, answer = (
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "Yes."},
    )
    for start in ([], [system]):
        used = set()
        for text in TEXTS:
            question = {"role": "user", "content": text}
            used.add(first := cluster.replica_for(*start, question))
            assert cluster.replica_for(*start, question, answer, question) == first
        assert used == set("abc")
    assert (
        len(
            {
                cluster.replica_for({"role": "user", "content": text}, prompt_cache_key="k")
                for text in TEXTS
            }
        )
        == 1
    )


def test_stream_is_not_buffered_and_a_client_that_leaves_cancels(cluster):
    def running():
        return sum(replica.metrics()["pagoda_requests_running"] for replica in cluster.replicas)

    with cluster.gateway.send(COMPLETIONS, ENDLESS):
        wait_until(running, 1)
    wait_until(running, 0)
    # Behind an endless request, a stream has only its short first event to send.
    with contextlib.ExitStack() as stack:
        for replica in cluster.replicas:
            stack.enter_context(replica.send(COMPLETIONS, ENDLESS))
        wait_until(running, 3)
        body = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
        response = read_response(stack.enter_context(cluster.gateway.send(CHAT, body)))
        assert json.loads(stack.enter_context(response).readline().removeprefix(b"data: "))[
            "choices"
        ]
    assert cluster.gateway.request("POST", "/sleep").status == 403


# Only the delay can save a request that is too large for HAProxy to send again.
@pytest.mark.parametrize("cluster, padding", [(0, 0), (3, 300000)], indirect=["cluster"])
def test_rolling_restart_under_load_fails_no_request(cluster, padding):
    with load_on(cluster, user="x" * padding) as wait_for:
        for index in range(3):
            cluster.restart(index)
            wait_for(10)
    assert all(replica.metrics()["pagoda_kv_store_hits_total"] for replica in cluster.replicas)


def test_killing_the_store_fails_no_request(cluster, redis):
    with load_on(cluster) as wait_for:
        redis.kill()
        wait_for(60)
    assert not any(replica.metrics()["pagoda_kv_store_up"] for replica in cluster.replicas)


def test_readiness_turns_false_while_requests_are_still_taken(build, model):
    with Server(build, "-m", model, "--drain-delay-seconds", 86400) as server:
        server.process.send_signal(signal.SIGTERM)
        server.wait_for_log("stopping on SIGTERM")
        assert code_of(server.request("GET", "/health")) == (503, "server_stopping")
        assert ask(server, "Hi")[0]
