"""The kernels for x86-64 processors that this machine may not have."""

import platform
import signal

import pytest
from support.gpus import run_kernel_tests
from support.server import Server, available_devices
from support.tiny_models import write_llama


@pytest.mark.memory
def test_emulated_amx_keeps_within_its_memory(build):
    """A sanitizer cannot see what real tiles load and store. The emulation runs beside AVX2."""
    if "cpu:avx2" not in available_devices(build):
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
