"""Words that pagoda merges in many windows get the ids that `tokenizers` gives them whole."""

import json
import random

import pytest
from support.tokenizer_driver import TokenizerDriver
from tokenizers import Tokenizer

pytestmark = pytest.mark.tier("check")


def check(driver, letters, merges, words, **options):
    tokens = dict.fromkeys(["<unk>", *letters, *(left + right for left, right in merges)])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    file = {"model": {"type": "BPE", "vocab": vocabulary, "merges": merges, **options}}
    oracle = Tokenizer.from_str(json.dumps(file))
    assert driver.encode(driver.write_folder(file), words) == [oracle.encode(w).ids for w in words]


@pytest.mark.parametrize("options", [{}, {"unk_token": "<unk>", "fuse_unk": True}])
@pytest.mark.parametrize("seed", range(4))
def test_random_merges(build, tmp_path, seed, options):
    generator, letters, merges = random.Random(seed), "aé漢", {}
    while len(merges) < 60:
        left, right = generator.choices([*letters * 3, *merges], k=2)
        merges.setdefault(left + right, [left, right])
    words = ["".join(generator.choices(some, k=20_000)) for some in (letters, letters + "??", "a")]
    words.append("a" + "?" * 9000 + "a" * 9000)
    check(TokenizerDriver(build, tmp_path), letters, list(merges.values()), words, **options)


def test_last_letter_decides_the_first_token(build, tmp_path):
    letters = [chr(0x4E00 + i) for i in range(5000)]
    merges = [letters[i : i + 2] for i in reversed(range(len(letters) - 1))]
    words = ["".join(letters), "".join(letters[:-1])]
    check(TokenizerDriver(build, tmp_path), letters, merges, words)


def test_word_that_no_window_settles_is_refused(build, tmp_path):
    driver = TokenizerDriver(build, tmp_path)
    model = driver.write_folder({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})
    assert "in parts of 1048576 bytes" in driver.refusal(model, "?" * (1 << 20) + "a")
