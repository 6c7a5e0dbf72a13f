"""What the Dockerfile and the compose file assume about the server. No container engine is used."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.server import PATIENCE_SECONDS, Server, environment, run_pagoda

pytestmark = pytest.mark.tier("check")

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")


@pytest.fixture
def health_check(tmp_path):
    """Runs the image's health check as if process 1 had these arguments, and returns its status."""
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    command = re.search(r"^HEALTHCHECK .*? CMD (.*)", DOCKERFILE, re.MULTILINE)[1]

    def check(*arguments, **variables):
        (tmp_path / "cmdline").write_text("".join(f"{word}\0" for word in ("pagoda", *arguments)))
        return subprocess.run(
            ["sh", "-c", command.replace("/proc/1/cmdline", "cmdline")],
            cwd=tmp_path,
            env=environment(**variables),
            timeout=PATIENCE_SECONDS,
        ).returncode

    return check


@pytest.mark.parametrize("name", ["Dockerfile", "config/compose.yaml", "docs/docker.md"])
def test_variables_are_settings(name):
    variables = set(re.findall(r"PAGODA_\w+", (ROOT / name).read_text()))
    assert variables
    assert variables <= set(re.findall(r"PAGODA_\w+", (ROOT / "docs/settings.md").read_text()))


def test_flags_after_the_image_name_need_no_command(build, tmp_path):
    assert 'ENTRYPOINT ["pagoda"]' in DOCKERFILE
    result = run_pagoda(build, "-m", tmp_path / "missing.gguf", "--port", 0)
    assert result.returncode == 1
    assert "missing.gguf" in result.stderr


def test_health_check_finds_the_port_and_needs_no_key(build, tiny, health_check):
    with Server(build, "-m", tiny, "-t", 1, "--api-key", "secret") as server:
        port = server.address[1]
        assert health_check("serve", PAGODA_PORT=str(port)) == 0
        assert health_check("--port", port, "-t", 1, PAGODA_PORT="0") == 0
        assert health_check("serve", f"--port={port}", PAGODA_PORT="0") == 0
    assert health_check("--port", port) == 1
