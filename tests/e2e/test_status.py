"""GET /status, and the web UI's files as any HTTP client gets them."""

import gzip
import json

import pytest
from support.fleet import COMPLETIONS, ENDLESS, Fleet
from support.mock_hub import MockHub
from support.server import Server, code_of, reply_of, wait_until

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory, pytest.mark.threads]

SECRET = "My secret is a long one, long enough to fill three pages. "


def slot_of(server, name):
    return next(slot for slot in server.json("/status")["slots"] if name in slot["names"])


def test_requests_and_pages_are_shown_without_any_text(build, models_dir):
    with Fleet(build, "--models-dir", models_dir, "--kv-memory", "4M", parallel=2) as server:
        assert slot_of(server, "a") == {
            "names": ["a"],
            "status": "unloaded",
            "pinned": False,
            "hears": False,
            "requests": [],
        }
        with server.send(COMPLETIONS, ENDLESS | {"model": "a", "prompt": SECRET, "n": 3}):
            wait_until(
                lambda: [bool(r["generated_tokens"]) for r in slot_of(server, "a")["requests"]],
                [True, True, False],
            )
            status = server.json("/status")
        slot = status["slots"][0]
        assert "secret" not in json.dumps(status)
        assert [r["running"] for r in slot["requests"]] == [True, True, False]
        assert [r["read_tokens"] for r in slot["requests"]] == [len(SECRET), len(SECRET), 0]
        assert (status["totals"]["running"], status["totals"]["waiting"]) == (2, 1)
        assert slot["pages"]["shared"] == len(SECRET) // 16 and slot["pages"]["used"] >= 2
        metrics = server.wait_until_idle()
        assert sum(slot["pages"].values()) == metrics["pagoda_kv_pages"]
        assert slot_of(server, "a")["pages"]["cached"] == metrics["pagoda_kv_pages_cached"] > 0

        server.json("/sleep", {"model": "a"})
        slot, tiers = slot_of(server, "a"), server.json("/status")["tiers"]
        assert (slot["status"], slot["level"], "pages" in slot) == ("sleeping", 1, False)
        assert 0 < tiers["host"]["bytes"] <= tiers["host"]["limit_bytes"]
        assert tiers["disk"]["limit_bytes"] == 0


def test_watching_keeps_nothing_awake_and_stays_out_of_the_log(build, tiny):
    with Server(build, "-m", tiny, "--sleep-idle-seconds", 2, "-a", "t") as server:
        assert 0 <= slot_of(server, "t").get("sleeps_in_seconds", 0) <= 2
        wait_until(lambda: slot_of(server, "t").get("level"), 2)
        assert server.metrics()['pagoda_model_wakes_total{model="t"}'] == 1
        assert "/status" not in server.log


def test_download_shows_its_progress(build, tiny, tmp_path):
    data = tiny.read_bytes()
    with MockHub({"m.gguf": data}) as hub:
        hub.faults = ["pause"]
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path)}
        with Server(
            build, "-hf", "owner/repo", "-a", "h", "-m", tiny, "-a", "t", **variables
        ) as server:
            loading = server.send("/models/load", {"model": "h"})
            half = {"done_bytes": len(data) // 2, "total_bytes": len(data)}
            wait_until(lambda: slot_of(server, "h").get("progress"), half)
            assert slot_of(server, "h")["status"] == "downloading"
            hub.released.set()
            reply_of(loading)
            assert "progress" not in slot_of(server, "h")


def test_page_needs_no_key_and_status_does(build, tiny):
    with Server(build, "-m", tiny, "--api-key", "secret") as server:
        assert [server.request("GET", path).status for path in ("/", "/ui/main.js", "/status")] == [
            200,
            200,
            401,
        ]
        assert server.request("GET", "/elsewhere").status == 401


def test_files_come_compressed_and_are_not_sent_twice(tiny_server):
    plain = tiny_server.request("GET", "/")
    packed = tiny_server.request("GET", "/", headers={"Accept-Encoding": "br, gzip"})
    assert plain.body.startswith(b"<!doctype html>") and gzip.decompress(packed.body) == plain.body
    assert "default-src 'none'" in plain.headers["Content-Security-Policy"]
    assert "unsafe" not in plain.headers["Content-Security-Policy"]
    known = {"If-None-Match": plain.headers["ETag"]}
    assert tiny_server.request("GET", "/", headers=known).status == 304
    assert tiny_server.request("GET", "/ui/main.js", headers=known).status == 200


@pytest.mark.parametrize("path", ["/ui/", "/ui/../Makefile", "/ui/webui.mk", "/ui/main.js.gz"])
def test_nothing_else_is_served(tiny_server, path):
    assert code_of(tiny_server.request("GET", path)) == (404, "unknown_url")
