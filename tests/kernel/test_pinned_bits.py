"""The CPU's bits and pages for the ops and formats that the model of test_exact.c lacks."""

import csv
import hashlib
import subprocess

# Stored pages are found by a key that includes the numerics. If a kernel's bits or a page's layout
# were meant to change, raise the version in that kernel's `numerics`, and record the new hash.
KNOWN = {
    "cpu fused 2": "ddbb4ba78ec4b30c",
    "cpu arm 2": "ddbb4ba78ec4b30c",
    "cpu portable 2": "0221c4bfa5ae3e63",
}


def test_numerics_names_stand_for_fixed_bits(build):
    lines = subprocess.check_output([build / "tests/tools/kernel_bits"], text=True).splitlines()
    hashes = {}
    for variant, numerics, program, _, digest in csv.reader(lines):
        if program == "pinned":
            hashes.setdefault((variant, numerics), hashlib.sha256()).update(digest.encode())
    assert hashes
    for (variant, numerics), whole in hashes.items():
        assert whole.hexdigest()[:16] == KNOWN.get(numerics.split("+")[0]), variant
