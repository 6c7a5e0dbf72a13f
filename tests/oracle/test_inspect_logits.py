"""The logits that the engine shows to a caller."""

import subprocess

import pytest
from support.server import environment
from support.tiny_models import VOCABULARY_SIZE, write_llama

pytestmark = pytest.mark.tier("check")


@pytest.mark.parametrize("new_count", [0, 2])
def test_there_is_one_row_for_each_scored_token(build, tmp_path, new_count):
    rows, prompt = tmp_path / "rows", ["1", "2", "3"]
    command = [build / "tests/tools/logits", "-n", str(new_count), "-o", rows]
    model = write_llama(tmp_path / "m.gguf")
    subprocess.run([*command, model, *prompt], env=environment(), check=True)
    assert rows.stat().st_size == (len(prompt) - 1 + new_count) * VOCABULARY_SIZE * 4
