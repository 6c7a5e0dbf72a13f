"""Users' text in the log, and the log's file."""

import json
import stat
from urllib.parse import quote

import pytest
from support.server import Server, failure_of

pytestmark = pytest.mark.tier("check")

ESCAPES = {
    "\x85": r"\u0085",
    "\x9b": r"\u009b",
    "\u2028": r"\u2028",
    "\u2029": r"\u2029",
    "\u202e": r"\u202e",
    "\u2066": r"\u2066",
    "\u200b": r"\u200b",
    "\U000e0041": r"\udb40\udc41",
}
UNSEEN = "".join(ESCAPES)


@pytest.mark.parametrize("flags", [[], ["--log-json"]], ids=["plain", "json"])
def test_invisible_characters_and_stray_bytes_are_escaped(build, tiny, tmp_path, flags):
    file, prompt = tmp_path / "log", f"é{UNSEEN}\x1b\x7f"
    with Server(build, "-m", tiny, "-t", 1, "--log-prompts", "--log-file", file, *flags) as server:
        server.request("GET", "/" + quote(f"é{UNSEEN}") + "%9b%ff%e2%80")
        server.request("GET", "/" + "%9b" * 500)
        server.json("/v1/completions", {"prompt": prompt, "max_tokens": 1})
    lines = file.read_bytes().decode().split("\n")[:-1]
    assert all(line.isprintable() for line in lines)
    prompt_line = next(line for line in lines if "prompt of" in line)
    if flags:
        assert json.loads(prompt_line)["text"] == prompt
        lines = [json.loads(line)["message"] for line in lines]
    else:
        assert json.loads(prompt_line[prompt_line.index('"') :]) == prompt
    path = "/é" + "".join(ESCAPES.values()) + r"\x9b\xff\xe2\x80"
    assert any(f"GET {path} 404" in line for line in lines)


def test_file_gets_the_whole_log_of_each_run(build, tiny, tmp_path):
    file, logs = tmp_path / "pagoda.log", ""
    (tmp_path / "pagoda.ini").write_text("log-file = pagoda.log\n")
    for flags in (["--log-file", file], ["--config", tmp_path / "pagoda.ini"]):
        with Server(build, "-m", tiny, "-t", 1, *flags) as server:
            server.json("/v1/models")
            server.wait_for_log("GET /v1/models 200")
            assert file.read_text().count("GET /v1/models 200") == 1 + bool(logs)
            server.stop()
            logs += server.timed_log
    assert file.read_text() == logs
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_file_gets_the_reason_for_a_failed_start(build, tmp_path):
    line = failure_of(build, "-m", tmp_path / "missing.gguf", "--log-file", tmp_path / "log")
    assert line in (tmp_path / "log").read_text()


def test_file_that_cannot_be_written_stops_the_start(build, tiny, tmp_path):
    assert f"the log file {tmp_path}" in failure_of(build, "-m", tiny, "--log-file", tmp_path)
