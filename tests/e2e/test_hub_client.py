"""How downloads treat the environment, rate limits, large files and a hub that is away."""

import json
import os
import pwd
import random
import shutil
import signal
import subprocess
import sys
import time
from email.utils import formatdate

import pytest
from support.mock_hub import MockHub
from support.pulling import MODEL, REPO, SHARDS, Client, contents, downloaded, sharded_folder
from support.server import PATIENCE_SECONDS, Server, make_certificate

pytestmark = pytest.mark.tier("check")

LARGE_BYTES = 2 << 20  # more than the first look at a header takes


# ---- Variables ----

ENVIRONMENTS = [
    {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HOME": "~/home"},
    {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "~/new"},
    {"HF_HOME": "~"},
    {"HF_HUB_CACHE": "$HOME/a${PART}c/$UNSET/${UNSET}/$/${PART", "PART": "b"},
    {"HF_HUB_CACHE": "~no-such-user/x"},
    {"HUGGING_FACE_HUB_TOKEN": "old"},
    {"HUGGING_FACE_HUB_TOKEN": "old", "HF_TOKEN": "new"},
    {"HUGGING_FACE_HUB_TOKEN": " old\n", "HF_TOKEN": ""},
    {"HF_TOKEN_PATH": "$HOME/.cache/huggingface/token", "HF_HOME": "~/home"},
    {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes", "HF_TOKEN": "new"},
    {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"},
    *({"HF_HUB_OFFLINE": value} for value in ("1", "on", "Yes", "TRUE", "0", "no", "2")),
    {"TRANSFORMERS_OFFLINE": "1"},
    {"TRANSFORMERS_OFFLINE": "1", "HF_HUB_OFFLINE": ""},
    {"TRANSFORMERS_OFFLINE": "1", "HF_HUB_OFFLINE": "0"},
]
ORACLE = """
import importlib, json, os, sys
from huggingface_hub import constants
from huggingface_hub.utils import get_token_to_send

for environment in json.load(sys.stdin):
    os.environ.clear()
    os.environ.update(environment)
    importlib.reload(constants)
    print(json.dumps([constants.HF_HUB_CACHE, get_token_to_send(None), constants.HF_HUB_OFFLINE]))
"""


@pytest.mark.tier("test")
def test_variables_mean_what_they_do_to_huggingface_hub(client, hub):
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_text("saved")
    environments = [client.environment | variables for variables in ENVIRONMENTS]
    oracle = subprocess.check_output(
        [sys.executable, "-c", ORACLE], input=json.dumps(environments), text=True, env={}
    )
    for client.environment, line in zip(environments, oracle.splitlines(), strict=True):
        cache, token, is_offline = json.loads(line)
        hub.authorizations.clear()
        shutil.rmtree(client.folder, ignore_errors=True)
        if is_offline:
            assert "_OFFLINE forbids the network" in client.refusal(), client.environment
            assert not hub.authorizations
            continue
        path = client.finish(client.start("pull", REPO, cwd=client.home))
        assert str(path.parents[3]) == os.path.normpath(cache), client.environment
        assert set(hub.authorizations) == {token and f"Bearer {token}"}, client.environment


def test_tilde_takes_a_users_name(client):
    user = pwd.getpwuid(os.getuid())
    if not os.path.isdir(user.pw_dir):
        pytest.skip("this user has no home folder")
    way = os.path.relpath(client.home.resolve(), os.path.realpath(user.pw_dir))
    client.environment["HF_HUB_CACHE"] = f"~{user.pw_name}/{way}/named"
    assert client.pull().resolve().is_relative_to(client.home.resolve() / "named")


def test_offline_pull_and_serve_use_the_cache(client, hub):
    path = client.pull()
    hub.authorizations.clear()
    client.environment["HF_HUB_OFFLINE"] = "1"
    assert client.pull() == path
    assert f"{path} is not a GGUF file" in client.serve()
    assert "HF_HUB_OFFLINE forbids the network" in client.serve(REPO + ":Q8_0")
    assert not hub.authorizations


def test_variables_name_the_certificates_to_trust(build, tmp_path):
    own, other = tmp_path / "own", tmp_path / "other"
    own.mkdir(), other.mkdir()
    certificate, key = make_certificate(own)
    stranger, _ = make_certificate(other)
    subject_hash = subprocess.check_output(
        ["openssl", "x509", "-hash", "-noout", "-in", certificate]
    )
    (own / f"{subject_hash.decode().strip()}.0").symlink_to(certificate)
    with MockHub(contents(MODEL), (certificate, key)) as hub:
        client = Client(build, hub, tmp_path)
        plain = client.environment
        for variables, cause in [
            ({}, "SSL_CERT_FILE can name the certificates to trust"),
            ({"SSL_CERT_FILE": certificate}, None),
            ({"SSL_CERT_FILE": "", "SSL_CERT_DIR": own}, None),
            ({"SSL_CERT_FILE": stranger, "SSL_CERT_DIR": own}, f"SSL_CERT_FILE is {stranger}"),
            ({"SSL_CERT_FILE": own / "absent"}, f"SSL_CERT_FILE is {own}/absent"),
            ({"SSL_CERT_DIR": other}, f"SSL_CERT_DIR is {other}"),
        ]:
            client.environment = plain | variables
            if cause:
                assert cause in client.refusal()
            else:
                assert client.pull().read_bytes() == hub.files[MODEL]


# ---- Rate limits ----


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "10"}, [10]),
        (503, {"retry-after": " 600 "}, [600]),
        (429, {"Retry-After": "date"}, range(400 - PATIENCE_SECONDS, 401)),
        (429, {"RateLimit": '"api";r=0;t=55'}, [56]),
        (429, {"RateLimit": '"a";r=9;t=200, "b"; t=20; r=0', "Retry-After": "5"}, [21]),
    ],
)
@pytest.mark.parametrize("faults", ["api_faults", "faults"])
def test_wait_is_as_long_as_asked_and_can_be_interrupted(
    client, hub, faults, status, headers, seconds
):
    if headers.get("Retry-After") == "date":
        headers = {"Retry-After": formatdate(time.time() + 400, usegmt=True)}
    getattr(hub, faults).append((status, headers))
    with client.start("pull", REPO) as process:
        line = next(line for line in process.stderr if f"status {status}" in line)
        process.terminate()
    assert int(line.partition("; waiting ")[2].split()[0]) in seconds
    assert process.returncode == -signal.SIGTERM


def test_download_goes_on_after_the_wait(client, hub):
    hub.api_faults = [(429, {"Retry-After": "1"})]
    start = time.monotonic()
    assert client.pull().read_bytes() == hub.files[MODEL]
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize(
    "fault",
    [
        (429, {"Retry-After": "soon"}),
        (429, {"Retry-After": "-5000"}),
        (429, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}),
        (429, {"RateLimit": '"api";r=7;t=5000'}),
        (429, {"RateLimit": ";;=,r,t="}),
        (503, {"RateLimit": '"api";r=0;t=5000'}),
    ],
)
def test_header_that_asks_for_no_wait_leaves_the_usual_pause(client, hub, fault):
    hub.api_faults = [fault]
    assert client.pull().read_bytes() == hub.files[MODEL]


@pytest.mark.parametrize("value", ["601", "9" * 400])
def test_wait_past_the_limit_is_refused(client, hub, value):
    hub.api_faults = [(429, {"Retry-After": value})]
    assert "the limit is 600 s" in client.refusal()
    assert len(hub.authorizations) == 1


def test_server_stops_while_it_waits(client, hub):
    hub.api_faults = [(429, {"Retry-After": "600"})]
    process = client.start("serve", "-hf", REPO, "--port", "0", "-t", "1")
    assert any("waiting 600 s" in line for line in process.stderr)
    process.terminate()
    client.finish(process)


# ---- Older commits ----


def pull_under_older_commit(client, hub):
    hub.files |= contents("m-Q8_0.gguf")
    path = client.pull(REPO + ":Q4_K_M")
    hub.commit = "b" * 40
    client.pull(REPO + ":Q8_0")
    return path


@pytest.mark.parametrize("trouble", ["away", "offline", "limited", 404, 503, "removed"])
def test_quant_of_an_older_commit_is_served_when_the_hub_fails(build, client, hub, tiny, trouble):
    hub.files[MODEL] = tiny.read_bytes()
    pull_under_older_commit(client, hub)
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(client.cache)}
    if trouble == "away":
        hub.server_close()
    elif trouble == "offline":
        variables["HF_HUB_OFFLINE"] = "1"
    elif trouble == "limited":
        hub.api_faults = [(429, {"Retry-After": "600"})]
    elif trouble == "removed":
        del hub.files[MODEL]
    else:
        hub.status = trouble
    with Server(build, "-hf", REPO + ":Q4_K_M", "-t", 1, **variables) as server:
        reply = server.request("POST", "/v1/completions", {"prompt": "a", "max_tokens": 1})
        assert reply.status == 200
        assert ("older commit" in server.log) == (trouble != "offline")


def test_hub_that_answers_is_preferred_to_an_older_commit(client, hub):
    pull_under_older_commit(client, hub)
    hub.files[MODEL] = b"mended"
    assert f"{hub.commit}/{MODEL} is not a GGUF file" in client.serve(REPO + ":Q4_K_M")


def test_pull_does_not_pass_an_older_commit_off_as_an_update(client, hub):
    pull_under_older_commit(client, hub)
    hub.status = 404
    assert "does not exist" in client.refusal(REPO + ":Q4_K_M")


def test_latest_complete_snapshot_is_taken_with_no_ref(client, hub):
    hub.files = sharded_folder()
    snapshots = []
    for age, hub.commit in enumerate(letter * 40 for letter in "bca"):
        snapshots.append(client.pull())
        os.utime(snapshots[-1], (1000 - age, 1000 - age))
    (snapshots[0] / SHARDS[1]).unlink()
    (client.folder / "refs/main").unlink()
    client.environment["HF_HUB_OFFLINE"] = "1"
    assert client.pull() == snapshots[1]


# ---- Ranges ----


def test_file_that_is_given_only_by_range_is_downloaded(client, hub):
    hub.files[MODEL], hub.most_range_bytes = random.Random(1).randbytes(LARGE_BYTES), 100_000
    process = client.start("pull", REPO)
    output, log = process.communicate(timeout=30)
    assert log == f"pagoda: downloading {MODEL} (2.1 MB)\n"
    with open(output.strip(), "rb") as file:
        assert file.read() == hub.files[MODEL]


def test_no_range_is_longer_than_a_gibibyte(client, hub):
    if shutil.disk_usage(client.home).free < 3 << 30:
        pytest.skip("the disk has no room for the file that is listed")
    hub.files[MODEL], hub.entry_changes = bytes(LARGE_BYTES), {"size": 2 << 30}
    hub.faults = [None, None, 404]
    client.refusal()
    assert hub.ranges[1:] == [f"bytes={at}-{at + 2**30 - 1}" for at in (0, LARGE_BYTES)]


def test_server_that_ignores_ranges_still_gives_a_large_file(client, hub):
    hub.files[MODEL], hub.faults = random.Random(1).randbytes(LARGE_BYTES), ["ignore range"] * 2
    assert client.pull().read_bytes() == hub.files[MODEL]
    assert downloaded(hub) == [MODEL] * 2
