"""`make install` and `make deb`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.gpus import ask
from support.server import Server, run_pagoda
from support.tiny_models import write_llama

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make(build, *arguments):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    return output_of(
        "make", f"BUILD={os.path.relpath(build, ROOT)}", *arguments, cwd=ROOT, env=variables
    )


@pytest.fixture(scope="module")
def installed(build, tmp_path_factory):
    stage = tmp_path_factory.mktemp("a stage")
    make(build, "install", f"DESTDIR={stage}", "PREFIX=/opt/x")
    return stage / "opt/x"


@pytest.fixture(scope="module")
def packaged(build, tmp_path_factory):
    if not shutil.which("dpkg-deb"):
        pytest.skip("this takes Debian's tools")
    package = build / re.search(r"pagoda_\S+\.deb", make(build, "deb"))[0]
    version, needs = (
        output_of("dpkg-deb", "--field", package, name) for name in ("Version", "Depends")
    )
    assert run_pagoda(build, "--version").stdout == f"pagoda {version}" and "libmicrohttpd" in needs
    output_of("dpkg-deb", "--extract", package, root := tmp_path_factory.mktemp("root"))
    assert (root / "etc/pagoda/pagoda.ini").exists()
    return root / "usr"


@pytest.mark.parametrize("kind, prefix", [("installed", "/opt/x"), ("packaged", "/usr")])
def test_copy_serves_a_chat_and_its_web_ui(request, tmp_path, monkeypatch, kind, prefix):
    folder = request.getfixturevalue(kind)
    monkeypatch.chdir(tmp_path)
    with Server(folder / "bin", "-m", write_llama(tmp_path / "m.gguf")) as server:
        assert ask(server, "Hi")[0]
        assert b"<html" in server.request("GET", "/").body
    assert (
        f"ExecStart={prefix}/bin/pagoda "
        in (folder / "lib/systemd/system/pagoda.service").read_text()
    )


def test_installed_program_finds_its_modules(installed, emulator):
    assert re.search(
        r"cuda:0 +available", run_pagoda(installed / "bin", "devices", **emulator).stdout
    )


def test_man_page_has_every_flag(build, installed):
    page = installed / "share/man/man1/pagoda.1"
    result = subprocess.run(
        ["man", "--warnings", "-E", "ascii", "-l", page], capture_output=True, text=True
    )
    flags = set(
        re.findall(
            r"--[a-z-]+",
            "".join(run_pagoda(build, name, "--help").stdout for name in ("serve", "bench")),
        )
    )
    assert (
        not result.stderr
        and len(flags) > 50
        and flags <= set(re.findall(r"--[a-z-]+", result.stdout))
    )


@pytest.mark.parametrize(
    "line, wanted",
    [
        ("se", "serve"),
        ("serve --kv-d", "--kv-dir --kv-dir-size"),
        ("--kv-type q", "q8 q6 q4"),
        (
            "pull --",
            "--help --hf-repo --hf-file --revision --hf-token --offline --ollama-dir "
            "--ollama-registry --no-mmproj --no-speculation --hf-repo-draft --spec-type",
        ),
        ("serve --port 8", ""),
    ],
)
def test_bash_completes(installed, line, wanted):
    script = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _pagoda pagoda "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    file = installed / "share/bash-completion/completions/pagoda"
    assert output_of("bash", "-c", script, file, "pagoda", *line.split()).strip() == wanted


def test_uninstall_leaves_no_file(build, installed, tmp_path):
    shutil.copytree(installed, tmp_path / "copy")
    make(build, "uninstall", f"PREFIX={tmp_path / 'copy'}")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
