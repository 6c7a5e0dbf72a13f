"""The plugins that give tests their tiers and report the cases of C programs, each tried on a
project of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.tier("check")
ROOT = Path(__file__).resolve().parent.parent


def run_pytest(project, *arguments):
    """Returns the exit status, the outcome of each test by its name, and all that was printed."""
    (project / "pytest.ini").touch()
    variables = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    variables |= {
        "PYTHONPATH": str(ROOT / "tests"),
        "PAGODA_TEST_BUILD": "build",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    plugins = "-p", "support.tiers", "-p", "support.c_programs"
    command = sys.executable, "-m", "pytest", "-v", "-ra", *plugins, *arguments
    done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
    outcomes = dict(re.findall(r"(?m)^\S+::(\w+) ([A-Z]+)", done.stdout))
    return done.returncode, outcomes, done.stdout + done.stderr


MARKED = """
import pytest
pytestmark = pytest.mark.tier("check")
def test_quick(): pass
@pytest.mark.tier("full")
def test_slow(): pass
"""


@pytest.mark.parametrize(
    "tier, names",
    [
        ("check", "test_quick"),
        ("test", "test_quick test_unmarked"),
        ("full", "test_quick test_unmarked test_slow"),
    ],
)
def test_tier_includes_those_below_and_skips_nothing(tmp_path, tier, names):
    (tmp_path / "test_marked.py").write_text(MARKED)
    (tmp_path / "test_plain.py").write_text("def test_unmarked(): pass")
    status, outcomes, _ = run_pytest(tmp_path, "--tier", tier)
    assert (status, outcomes) == (0, dict.fromkeys(names.split(), "PASSED"))


def test_misspelt_tier_is_refused(tmp_path):
    (tmp_path / "test_marked.py").write_text(MARKED.replace("full", "ful"))
    status, _, output = run_pytest(tmp_path)
    assert status and "'ful' is not one of" in output


def test_check_cannot_import_torch_and_reads_no_file_of_another_tier(tmp_path):
    (tmp_path / "torch.py").touch()
    (tmp_path / "test_marked.py").write_text(MARKED + "def test_heavy(): import torch")
    (tmp_path / "test_plain.py").write_text("import torch")
    _, outcomes, output = run_pytest(tmp_path, "--tier", "check")
    assert outcomes == {"test_quick": "PASSED", "test_heavy": "FAILED"}, output


PROGRAM = """
#include <stdlib.h>
#include "tests/support/testing.h"
static void first(void **state) {}
static void second(void **state) { SECOND; }
static void third(void **state) {}
static void third_at_length(void **state) { abort(); }
int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first),
        cmocka_unit_test(second),
        cmocka_unit_test_setup_teardown(third, NULL,
                                        NULL),
        cmocka_unit_test(third_at_length), // tier: full
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + STATUS;
}
"""


@pytest.mark.parametrize(
    "second, exit_status, wanted, explanation",
    [
        ('print_message("no moon\\n"); skip()', 0, "PASSED SKIPPED PASSED", "second: no moon"),
        ("skip()", 0, "PASSED FAILED PASSED", "say why"),
        ("assert_int_equal(1, 2)", 0, "PASSED FAILED PASSED", "1 != "),
        ("_Exit(0)", 0, "PASSED FAILED FAILED", "ended with status 0"),
        ("", 23, "PASSED PASSED FAILED", "ended with status 23"),
    ],
    ids=["skip", "silent skip", "failure", "early exit", "failure at exit"],
)
def test_each_case_of_a_c_program_is_reported(tmp_path, second, exit_status, wanted, explanation):
    source, program = tmp_path / "test_cases.c", tmp_path / "build" / "test_cases"
    source.write_text(PROGRAM.replace("SECOND", second).replace("STATUS", str(exit_status)))
    program.parent.mkdir()
    support = ROOT / "tests" / "support" / "testing.c"
    subprocess.run(["cc", "-I", ROOT, source, support, "-lcmocka", "-o", program], check=True)
    status, outcomes, output = run_pytest(tmp_path)
    assert outcomes == dict(zip(["first", "second", "third"], wanted.split(), strict=True)), output
    assert explanation in output and bool(status) == ("FAILED" in wanted)
