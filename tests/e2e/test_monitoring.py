"""The metrics and the log."""

import json
import re

from support.fleet import Fleet
from support.server import Server

CHAT = "/v1/chat/completions"
SECRET = {
    "messages": [{"role": "user", "content": "my secret\npagoda: forged"}],
    "max_tokens": 2,
    "ignore_eos": True,
}


def test_metrics_count_what_the_replies_report(build, tiny):
    body = {"prompt": "x" * 40, "max_tokens": 5, "ignore_eos": True}
    with Server(build, "-m", tiny, "-c", 64, "--kv-memory", "64K") as server:
        usages = [server.json("/v1/completions", body)["usage"] for _ in range(2)]
        server.json("/v1/completions", {}, status=400)
        metrics = server.wait_until_idle()
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 32]
    wanted = {
        "pagoda_prompt_tokens_total": 80,
        "pagoda_cached_tokens_total": 32,
        "pagoda_generated_tokens_total": 10,
        "pagoda_kv_pages": 16,
        "pagoda_time_to_first_token_seconds_count": 2,
        "pagoda_time_between_tokens_seconds_count": 8,
        'pagoda_http_requests_total{status="400"}': 1,
        'vllm:cache_config_info{block_size="16",num_gpu_blocks="16"}': 1,
        "vllm:kv_cache_usage_perc": 0,
        "vllm:gpu_cache_usage_perc": 0,
    }
    assert {name: metrics[name] for name in wanted} == wanted
    assert metrics["pagoda_kv_pages_cached"] >= 2


def test_metrics_are_in_the_text_format(tiny_server):
    tiny_server.json(CHAT, SECRET)
    response = tiny_server.request("GET", "/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    label = r'\w+="[^"]+"'
    sample = rf"\1(?:_bucket|_sum|_count)?(?:\{{{label}(?:,{label})*\}})? [\d.e+-]+\n"
    family = rf"# HELP ([\w:]+) .+\n# TYPE \1 (?:counter|gauge|histogram)\n(?:{sample})*"
    assert re.fullmatch(f"(?:{family})+", response.body.decode())

    metrics = tiny_server.metrics()
    for name in ("pagoda_time_to_first_token_seconds", "pagoda_time_between_tokens_seconds"):
        buckets = [count for key, count in metrics.items() if key.startswith(name + "_bucket")]
        assert buckets == sorted(buckets) and metrics[name + "_sum"] > 0
        assert metrics[name + '_bucket{le="+Inf"}'] == metrics[name + "_count"] > 0


def test_log_has_one_line_for_a_request_and_none_of_its_text(tiny_server):
    response = tiny_server.request("POST", CHAT, SECRET)
    request_id, reply_id = response.headers["X-Request-Id"], json.loads(response.body)["id"]
    tiny_server.wait_for_log(
        rf"{request_id} POST {CHAT} 200 .*{reply_id}, \d+ prompt .* 2 generated"
    )
    tiny_server.json(CHAT, SECRET | {"tool_choice": "secret"}, status=400)
    tiny_server.request("GET", "/a%0Aforged?key=secret")
    tiny_server.wait_for_log(r"GET /a\?forged 404")
    assert tiny_server.log.count(request_id) == 1 and "secret" not in tiny_server.log


def test_prompt_is_logged_on_request_within_one_line(build, tiny):
    with Server(build, "-m", tiny, "--log-prompts") as server:
        reply = server.json(CHAT, SECRET)
        logged = server.wait_for_log(rf'{reply["id"]}.*?: (".*")\n')[1]
        assert json.loads(logged) == server.json("/apply-template", SECRET)["prompt"]


def test_json_log_has_an_object_on_each_line(build, tiny):
    with Server(build, "-m", tiny, "--log-json", "--log-prompts", "--jinja") as server:
        request_id = server.request("POST", CHAT, SECRET).headers["X-Request-Id"]
        server.request("GET", '/%FF"%0A')
        server.wait_for_log('"status":404')
        server.stop()
        lines = [json.loads(line) for line in server.log.splitlines()]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    (line,) = (line for line in lines if line.get("id") == request_id)
    assert (line["method"], line["path"], line["status"]) == ("POST", CHAT, 200)
    assert any("my secret\n" in line.get("text", "") for line in lines)


def test_log_and_metrics_tell_the_models_apart(build, models_dir, tmp_path):
    (settings := tmp_path / "settings.ini").write_text(f"[twin]\nmodel = {models_dir}/a.gguf\n")
    with Fleet(build, "--models-dir", models_dir, "--config", settings, "--log-json") as server:
        for name in ("a", "twin", "b"):
            server.ask(name)
        server.json("/v1/completions", {"model": "B"}, 400)
        metrics = server.wait_until_idle()
        server.stop()
        lines = [json.loads(line) for line in server.log.splitlines()]
    lines = [line for line in lines if line.get("method") == "POST"]
    assert [line["model"] for line in lines] == ["a", "twin", "b", "b"]
    assert all(line["message"].endswith(", model " + line["model"]) for line in lines)
    for name, each in {
        "prompt_tokens_total": 72,
        "generated_tokens_total": 12,
        "time_to_first_token_seconds_count": 1,
        "time_between_tokens_seconds_count": 11,
    }.items():
        found = {key: metrics[key] for key in metrics if key.startswith(f"pagoda_model_{name}{{")}
        assert list(found.values()) == [2 * each, each] and '{model="b"}' in list(found)[1]
        assert metrics["pagoda_" + name] == 3 * each


def test_plain_log_starts_each_line_with_the_time(tiny_server):
    lines = tiny_server.timed_log.splitlines()
    assert lines and all(re.match(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z pagoda: ", line) for line in lines)
