"""`pagoda bench`: on its own engine, on pagoda, and on a mock that records what it is asked."""

import json
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.server import Server, run_pagoda

pytestmark = pytest.mark.tier("check")

SMALL = ["-p", "40", "-n", "6", "--streams", "3", "--stream-prompt", "36", "--rounds", "1"]
TINY = ["-p", "4", "-n", "2", "--streams", "2", "--stream-prompt", "2", "--rounds", "1"]


def piece(text, finish=None):
    return {"choices": [{"text": text, "finish_reason": finish}]}


def events(*chunks, line_end="\n"):
    return "".join(f"data: {json.dumps(chunk)}{line_end * 2}" for chunk in chunks)


def answer_in_one_piece(request):
    usage = {"completion_tokens": request["max_tokens"]}
    chunks = piece("all of it", "length"), {"choices": [], "usage": usage}
    return 200, events(*chunks) + "data: [DONE]\n\n"


class MockHandler(BaseHTTPRequestHandler):
    def send(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.send(200 if self.path == "/v1/models" else 404, json.dumps(self.server.models))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"key": self.headers["Authorization"]})
        self.send(*self.server.answer(request) if self.path == "/v1/completions" else (404, ""))

    def log_message(self, *_):
        pass


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.models = {"data": [{"id": "first"}, {"id": "second"}]}
        server.requests, server.answer = [], answer_in_one_piece
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(build):
    return partial(run_pagoda, build, "bench")


@pytest.fixture
def bench(run):
    def bench(*flags):
        result = run(*flags, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return bench


def assert_refused(result, sentence):
    assert (result.returncode > 0, result.stdout) == (True, "")
    assert sentence in result.stderr.splitlines()[-1]


def total(test, what="tokens"):
    return round(test[f"{what}_per_second"] * test["seconds"])


def totals(report):
    return {name: total(test) for name, test in report["tests"].items()}


def test_counts_come_from_usage(bench, mock):
    assert totals(bench("--url", mock.url, *SMALL)) == {"prefill": 40, "decode": 6, "streams": 18}


def test_without_usage_each_piece_of_text_is_a_token(bench, mock):
    chunks = piece("a"), piece("b"), piece("", "length")
    mock.answer = lambda _: (200, "\ufeff" + events(*chunks, line_end="\r\n") + ": bye\r\n")
    assert totals(bench("--url", mock.url, *SMALL)) == {"prefill": 40, "decode": 2, "streams": 6}


def test_cached_tokens_are_not_counted_as_prefill(bench, mock):
    usage = {"completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 16}}
    mock.answer = lambda _: (200, events(piece("a", "length") | {"usage": usage}))
    assert totals(bench("--url", mock.url, *SMALL))["prefill"] == 24


def test_requests_are_greedy_and_no_run_repeats_a_prompt(bench, mock):
    for _ in range(2):
        bench("--url", mock.url, *SMALL, "--rounds", "2")
    wanted = {"model": "first", "temperature": 0, "ignore_eos": True, "stream": True, "key": None}
    assert all(request.items() >= wanted.items() for request in mock.requests)
    sizes = [(len(request["prompt"]), request["max_tokens"]) for request in mock.requests]
    assert [sizes.count(size) for size in [(40, 1), (1, 6), (36, 6)]] == [4, 4, 12]
    pages = [tuple(each["prompt"][:16]) for each in mock.requests if len(each["prompt"]) > 1]
    assert len(set(pages)) == len(pages)


@pytest.mark.tier("test")
def test_depth_is_read_once_and_not_counted(bench, run, mock, tiny, tiny_server):
    for target in (["-m", tiny], ["--url", tiny_server.url]):
        tests = bench(*target, *SMALL, "--depth", 320)["tests"]
        assert [test["depth"] for test in tests.values()] == [320] * 3
        assert (total(tests["prefill"]), total(tests["streams"])) == (40, 18)
    decode = bench("-m", tiny, *SMALL, "-d", 320)["tests"]["decode"]
    after_first = decode["seconds"] - decode["first_token_seconds"]
    assert decode["tokens_per_second"] * after_first == pytest.approx(5)
    assert_refused(run("-m", tiny, *SMALL, "-c", 128, "-d", 126), "it needs a context of 167")
    assert total(bench("--url", mock.url, *SMALL, "-d", 320)["tests"]["prefill"]) == 40
    assert_refused(run("-m", tiny, "-d", 16, "--no-prefix-cache"), "--depth needs the cache")


def test_streams_are_all_in_flight_at_once(bench, mock):
    everyone = threading.Barrier(3, timeout=20)

    def answer(request):
        if len(request["prompt"]) > 1 and request["max_tokens"] > 1:
            everyone.wait()
        return answer_in_one_piece(request)

    mock.answer = answer
    assert totals(bench("--url", mock.url, *SMALL))["streams"] == 18


@pytest.mark.parametrize("ending", ["/", "/v1", "/v1/"])
def test_alias_and_key_reach_the_server_as_given(bench, mock, ending):
    name = 'a "model" \\ 漢'
    assert bench("--url", mock.url + ending, "-a", name, "--api-key", "k", *TINY)["model"] == name
    assert {(each["model"], each["key"]) for each in mock.requests} == {(name, "Bearer k")}


@pytest.mark.parametrize(
    ("flag", "left"),
    [("-p", ["decode", "streams"]), ("-n", ["prefill"]), ("--streams", ["prefill", "decode"])],
)
def test_a_size_of_zero_leaves_its_tests_out(bench, mock, flag, left):
    assert list(bench("--url", mock.url, *TINY, flag, "0")["tests"]) == left


def test_the_table_has_a_row_for_each_test_and_no_control_characters(run, mock):
    mock.models = {"data": [{"id": "a\x1b[2J\nb"}]}
    heading, _, _, *rows = run("--url", mock.url, *SMALL).stdout.splitlines()
    assert heading.split() == ["model", "a?[2J?b"]
    assert [" ".join(row.split()[:4]) for row in rows] == [
        "prefill 1 40 1",
        "decode 1 1 6",
        "streams 3 36 6",
    ]


@pytest.mark.parametrize(
    ("status", "body", "sentence"),
    [
        (401, '{"error": {"message": "wrong key"}}', "answered 401: wrong key"),
        (400, '{"message": "too long"}', "answered 400: too long"),
        (502, "Bad gateway", "answered 502: Bad gateway"),
        (200, json.dumps(piece("a", "length")), "not a stream"),
        (200, events(piece("a")), "ended before its answer was finished"),
        (200, events(piece("a"), {"error": "out of memory"}), "gave up: out of memory"),
        (200, "data: {\n\n", "bad event: invalid JSON"),
    ],
)
def test_a_failing_server_gets_one_sentence(run, mock, status, body, sentence):
    mock.answer = lambda _: (status, body)
    assert_refused(run("--url", mock.url, *TINY), sentence)


def test_an_endless_answer_is_cut_off(run, mock):
    mock.answer = lambda _: (200, ":" * (17 << 20))
    assert_refused(run("--url", mock.url, *TINY), "far longer than was asked for")


def test_a_server_without_models_asks_for_an_alias(run, mock):
    mock.models = {"data": []}
    assert_refused(run("--url", mock.url), "lists no model; name one with --alias")


def test_a_server_that_is_down_is_named(run):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert_refused(run("--url", url), f"{url}/v1/models: the request failed")


@pytest.mark.parametrize(
    ("flags", "sentence"),
    [
        (["--profile"], "--profile cannot see inside"),
        (["--shape", "1B"], "--url"),
        (["--api-key", "k\r\nHeader: x"], "line break"),
        (["-p", "0", "-n", "0"], "nothing to measure"),
    ],
)
def test_flags_that_make_no_sense_send_nothing(run, mock, flags, sentence):
    assert_refused(run("--url", mock.url, *flags), sentence)
    assert not mock.requests


def test_compare_prints_the_first_server_over_the_others(build, mock):
    script = Path(__file__).parents[1] / "bench" / "compare.py"
    command = [sys.executable, script, f"a={mock.url}", f"b={mock.url}", *TINY]
    result = subprocess.run(
        [*command, "--pagoda", build / "pagoda"], capture_output=True, text=True
    )
    _, ours, theirs, *others = (line.split() for line in result.stdout.splitlines())
    assert (ours[:2], theirs[:2], len(others)) == (["prefill", "a"], ["prefill", "b"], 4)
    assert float(theirs[5][:-1]) == pytest.approx(float(ours[2]) / float(theirs[2]), 0.01, 0.01)


def test_the_work_reported_for_a_shape_is_what_its_matrices_take(bench, sanitized):
    if sanitized:
        pytest.skip("a billion weights take minutes under a sanitizer")
    report = bench("--shape", "1b", "--quantize", "q4_0", "--profile", *TINY)
    assert (report["format"], report["parameters"]) == ("Q4_0", 1235814400)
    assert totals(report) == {"prefill": 4, "decode": 2, "streams": 4}
    decode = report["tests"]["decode"]
    # Norms, attention and the padding of repacked weights are all that may come on top.
    assert total(decode, "multiply_adds") == pytest.approx(2 * report["parameters"], rel=0.01)
    assert total(decode, "bytes") == pytest.approx(2 * report["weight_bytes"], rel=0.01)
    bandwidth = report["limits"]["read_bytes_per_second"]
    assert 0 < report["limits"]["least_read_bytes_per_second"] <= bandwidth
    assert decode["memory_share"] == pytest.approx(decode["bytes_per_second"] / bandwidth)
    assert decode["outside_device_share"] >= 0
    assert report["resident_bytes"] > report["weight_bytes"]
    assert 0 <= report["wake_seconds"] < report["load_seconds"]


def test_a_real_model_gets_a_table_of_ops_for_each_test(run, smollm):
    result = run("-m", smollm, "--quantize", "q8_0", "--profile", *TINY)
    assert "mostly Q8_0" in result.stdout, result.stderr
    assert result.stdout.count("outside the device") == 3


def test_pagoda_itself_is_measured_through_its_api(bench, run, build, smollm):
    with Server(build, "-m", smollm, "--api-key", "k") as server:
        report = bench("--url", server.url, "--api-key", "k", *TINY)
        assert totals(report) == {"prefill": 4, "decode": 2, "streams": 4}
        assert_refused(run("--url", server.url), "answered 401")


def test_a_prompt_past_the_context_is_refused(run, smollm):
    assert_refused(run("-m", smollm, "-c", "64", "-p", "100"), "100")


def test_a_missing_file_and_an_unknown_format_are_named(run, tmp_path):
    assert_refused(run("-m", tmp_path / "absent.gguf"), "absent.gguf")
    assert_refused(run("--shape", "1B", "--quantize", "q9"), '"q9"')
