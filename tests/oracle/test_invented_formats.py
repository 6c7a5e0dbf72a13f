"""Formats that no model has, which pagoda can know only from their templates."""

import os
import random

import pytest
from support.invented_templates import SYNTAXES, invent
from support.spelling import CALLS, CONTENT, THOUGHT, TOOLS, Speller, assistant
from support.turns import calls_of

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

    draw, whole = random.Random(seed), speller.spell(assistant(CALLS, CONTENT, THOUGHT))
    answers = [whole[:size] for size in draw.sample(range(len(whole)), 20)]
    for _ in range(40):
        at, start = draw.randrange(len(whole)), draw.randrange(len(whole))
        piece = whole[start : start + draw.choice([0, 1, 9, 40])]
        answers.append(whole[:at] + piece + whole[at + draw.choice([0, 1, 9]) :])
    [broken] = speller.run([{"tools": TOOLS, "answers": answers}])
    for text, answer in zip(answers, broken["answers"], strict=True):
        assert answer["stable"], text
        assert not answer["allowed"] or all(
            isinstance(values, dict) for _, values in calls_of(answer)
        ), text
