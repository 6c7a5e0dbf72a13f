"""Formats that no model has, which pagoda can know only from their templates."""

import os

import pytest
from support.invented_templates import SYNTAXES, invent
from support.spelling import CALLS, CONTENT, THOUGHT, Speller, assistant

SEEDS = range(int(os.environ.get("PAGODA_TEST_INVENTIONS", "6")))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("syntax", SYNTAXES)
def test_invented_format_comes_back_and_renders_again(build, tmp_path, syntax, seed):
    source, end, thinking, markers = invent(syntax, seed)
    (tmp_path / "invented.jinja").write_text(source)
    speller = Speller(build, tmp_path / "invented.jinja", [end, "<unused>"], thinking)
    speller.controls = markers if seed % 2 else []
    speller.check_calls()
    assert speller.check_thoughts() == 2
    speller.check_comes_back([assistant(content=CONTENT), assistant(CALLS, CONTENT, THOUGHT)])
