"""Mistakes planted in the CUDA kernels, which the emulator and the kernel tests must find."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from support.fp4_card import with_fp4
from support.gpus import assert_passed, run_kernel_tests

ROOT = Path(__file__).resolve().parents[2]

EDGES = "test_ops", "*tile_edge"
NARROW = "test_ops", "*_fp4_is_right*"
SPANS = "test_ops", "attention_matches_across*"
LATENT = "test_ops", "attention_reads_a_latent*"
MASKS = "test_ops", "cross_attention_keeps*"
SCAN = "test_ops", "recurrence_scans*"
SAMPLING = "test_ops", "*large_vocabulary"
FUSION = "test_exact", "*without_fusion"


class Mistake(NamedTuple):
    file: str
    right: str
    wrong: str  # an expression, or a statement, in its place
    test: tuple[str, str]
    capability: int = 90


MISTAKES = {
    "PART": Mistake(
        "matmul_streaming.cuh", "part += warp_count()", "part += 2 * warp_count()", EDGES, 80
    ),
    "WAIT": Mistake(
        "matmul_tiled.cuh",
        "copy_wait_for_groups<STAGES - 2>()",
        "copy_wait_for_groups<STAGES - 1>()",
        EDGES,
        80,
    ),
    "FP8": Mistake("fp8_tiles.cuh", "rows[i / 2]", "rows[i % 2]", NARROW, 89),
    "FP4": Mistake("blackwell/fp4_tile.cuh", "quad_lane() % 2", "quad_lane() / 2", NARROW, 120),
    "RELEASE": Mistake("hopper/products.cuh", "previous.release()", "ring.release()", EDGES),
    "DIGIT": Mistake("hopper/products.cuh", "Digits::BASE", "4", EDGES),
    "FENCE": Mistake("hopper/products.cuh", "wgmma_begin()", "void()", EDGES),
    "BYTES": Mistake("hopper/matmul.cuh", "tile_count() * tile_bytes", "0", EDGES),
    "STRIDE": Mistake("hopper/ring.cuh", "(tile_bytes / 16)", "(tile_bytes / 32)", EDGES),
    "SWIZZLE": Mistake("hopper/ring.cuh", "(CORE_MATRIX_BYTES / 16 << 16)", "(1ull << 62)", EDGES),
    "WINDOW": Mistake(
        "softmax.cuh",
        "position < firsts[half]",
        "position + 1 < firsts[half]",
        ("test_ops", "*window"),
        75,
    ),
    "RING": Mistake(
        "shared_attention.cuh",
        "copy_wait_for_groups<SHARED_ATTENTION_STAGES - 2>()",
        "copy_wait_for_groups<SHARED_ATTENTION_STAGES - 1>()",
        SPANS,
        80,
    ),
    "SECTION": Mistake("merge.cuh", "first + i == next_section", "false", SPANS, 80),
    "STALE": Mistake(
        "hopper/attention.cuh", "position + PAGE_TOKENS <= unit.end", "position < unit.end", SPANS
    ),
    "EARLY": Mistake("hopper/attention.cuh", "wgmma_wait<1>()", "wgmma_wait<2>()", SPANS),
    "PROXY": Mistake("hopper/attention.cuh", "publish_shared_stores()", "void()", SPANS),
    "LATENT": Mistake("latent_attention.cuh", "pages.stage_count == 1", "false", LATENT, 75),
    "SCORES": Mistake("scores.cuh", "!row.wants_scores", "false", MASKS),
    "SCAN": Mistake("scan.cuh", "memory.decays[index]", "memory.decays[0]", SCAN),
    "OCTAVE": Mistake("summaries.cuh", "(octave + 1)", "(octave / 2)", SAMPLING),
    "TICKET": Mistake("tickets.cuh", "*count = 0", "*count = 1", FUSION),
}


@pytest.fixture(scope="module")
def faulty(build, emulator, sanitized, tmp_path_factory):
    """The variables for an emulator that has every mistake. PLANTED names the one that is on."""
    if sanitized:
        pytest.skip("the mistakes are planted in the plain build")
    folder = tmp_path_factory.mktemp("faulty")
    shutil.copytree(ROOT / "kernels" / "cuda", folder / "kernels" / "cuda")
    for number, mistake in enumerate(MISTAKES.values()):
        path = folder / "kernels" / "cuda" / mistake.file
        assert mistake.right in path.read_text(), mistake
        either = f"(planted == {number} ? ({mistake.wrong}) : ({mistake.right}))"
        path.write_text(path.read_text().replace(mistake.right, either))
    switch = folder / "switch.h"
    switch.write_text('#include <cstdlib>\nstatic const int planted = atoi(getenv("PLANTED"));\n')
    names = ("driver", "fibres", "mma", "hopper")
    others = [build / "tests" / "emulator" / f"{name}.o" for name in names]
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    sources = (ROOT / "tests" / "emulator").glob("*kernels.cpp")
    command = ["c++", *flags, "-include", switch, "-I", folder, "-I", ROOT, *sources, *others]
    subprocess.run([*command, "-o", folder / "libcuda.so.1"], check=True)
    return emulator | {"LD_LIBRARY_PATH": str(folder)}


def run(build, faulty, mistake, number):
    variables = faulty | {"EMULATOR_CAPABILITY": str(mistake.capability), "PLANTED": str(number)}
    program, pattern = mistake.test
    variables = with_fp4(variables) if mistake.capability == 120 else variables
    return run_kernel_tests(build / "tests/kernel" / program, "cuda", pattern, **variables)


@pytest.mark.parametrize("name", MISTAKES)
def test_planted_mistake_is_found(build, faulty, name):
    result = run(build, faulty, MISTAKES[name], list(MISTAKES).index(name))
    assert result.returncode and re.search("FAILED|emulator: ", result.stdout), result.stdout


def test_nothing_is_found_while_none_is_on(build, faulty):
    result = run(build, faulty, MISTAKES["WINDOW"], -1)
    assert_passed(result)
