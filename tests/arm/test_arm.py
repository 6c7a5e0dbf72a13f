"""The Arm kernels under qemu. They have to give the bits of those for x86-64, which the harness
holds to the reference, wherever they compute in the same way."""

import csv
import platform
import subprocess

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for a cross build")


def bits_by_variant(*command):
    lines = subprocess.check_output(command, text=True).splitlines()
    bits = {}
    for variant, _, *rest in csv.reader(lines):
        bits.setdefault(variant, []).append(rest)
    return bits


def shared_with_x86(lines, variant):
    """x86 keeps wide heads as integers, and the pinned program has none. BFDOT rounds in its own
    way, so it is compared only on whole numbers."""
    own = ["attention ", "pages", *(["matmul BF16"] if variant == "cpu:bfdot" else [])]
    return [line for line in lines if line[0] == "pinned" or line[1] not in own]


@pytest.mark.parametrize(
    "processor, variants",
    [
        ("cortex-a72", []),
        ("neoverse-n1", ["cpu:neon"]),
        ("max", ["cpu:bfdot", "cpu:i8mm", "cpu:neon"]),
    ],
)
def test_arm_gives_the_same_bits(build, sanitized, tier, processor, variants):
    if sanitized:
        pytest.skip("sanitizers do not run under qemu")
    native = bits_by_variant(build / "tests/tools/kernel_bits")
    if "cpu:avx2" not in native:
        pytest.skip("this processor has no AVX2 to compare with")
    assert len({digest for *_, digest in native["cpu:avx2"]}) > 40
    folder = "arm-unrolled" if tier == "full" else "arm"
    arm = bits_by_variant("qemu-aarch64", "-cpu", processor, build / folder / "kernel_bits")
    assert list(arm) == [*variants, "cpu:portable"]
    assert arm.pop("cpu:portable") == native["cpu:portable"]
    for variant, lines in arm.items():
        assert shared_with_x86(lines, variant) == shared_with_x86(native["cpu:avx2"], variant)
