"""Runs the cmocka programs, so that one command reports on all tests."""

import platform
import signal
import subprocess
from pathlib import Path

import pytest
from support.gpus import IS_THOROUGH, run_kernel_tests
from support.server import Server, environment, run_pagoda
from support.tiny_models import write_llama

TESTS = Path(__file__).parent
THREADED = {"test_exact", "test_chat", "test_store", "test_steps", "test_log_sink", "test_quotas"}
PROGRAMS = [
    pytest.param(source, id=source.stem, marks=[pytest.mark.threads] * (source.stem in THREADED))
    for source in sorted(TESTS.glob("*/test_*.c"))
]


@pytest.fixture(scope="module")
def devices(build):
    """The names of those that are available, best first."""
    rows = map(str.split, run_pagoda(build, "devices").stdout.splitlines())
    return [row[0] for row in rows if row[1] == "available"]


@pytest.mark.parametrize("source", PROGRAMS)
def test_program_passes(build, sanitized, devices, source):
    variables = {}
    if sanitized and not IS_THOROUGH:  # only the best instruction set, for the time
        variables["PAGODA_TEST_DEVICE"] = devices[0]
    program = build / source.relative_to(TESTS.parent).with_suffix("")
    result = subprocess.run(
        program,
        cwd=TESTS.parent,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stdout
    if "SKIPPED" in result.stdout:
        lines = result.stdout.splitlines()
        pytest.skip(next(lines[i - 1] for i, line in enumerate(lines) if "SKIPPED" in line))


def test_emulated_amx_keeps_within_its_memory(build, devices):
    """A sanitizer cannot see what real tiles load and store. The emulation runs beside AVX2."""
    if "cpu:avx2" not in devices:
        pytest.skip("the emulation needs AVX2")
    result = run_kernel_tests(build / "tests/kernel/test_ops", "cpu:avx2", "matmul_*_tile_edge")
    assert result.returncode == 0 and "[       OK ]" in result.stdout, result.stdout


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this is about x86-64 processors")
@pytest.mark.parametrize("processor, device", [("qemu64", "cpu:portable"), ("Haswell", "cpu:avx2")])
def test_one_binary_runs_on_older_processors(build, sanitized, tmp_path, processor, device):
    if sanitized:
        pytest.skip("sanitizers do not run under qemu")
    model = write_llama(tmp_path / "tiny.gguf")
    runner = ["qemu-x86_64", "-cpu", processor]
    server = Server(build, "-m", model, "--quantize", "q4_0", runner=runner)
    try:
        body = {"prompt": "a" * 20, "max_tokens": 4, "ignore_eos": True}
        assert server.json("/v1/completions", body)["usage"]["completion_tokens"] == 4
        assert f"on {device}\n" in server.log
    finally:
        server.stop(signal.SIGKILL)  # qemu 7.2 calls signal handlers on a misaligned stack
