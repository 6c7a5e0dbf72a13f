"""Whisper's tokenizer, from each set of files that people publish, against `transformers`."""

import json

import pytest
from support.tokenizer_driver import varied_texts
from transformers import AutoTokenizer

END, FIRST_TIMESTAMP, VOCAB_SIZE = 50257, 50364, 51865


@pytest.fixture(scope="module")
def expected(whisper_tiny):
    texts = varied_texts(5, 1000)
    oracle = AutoTokenizer.from_pretrained(whisper_tiny)
    return texts, oracle(texts, add_special_tokens=False).input_ids


def link_files(source, target, *names):
    for name in ("config.json", "model.safetensors", *names):
        (target / name).symlink_to(source / name)
    return target


@pytest.mark.parametrize(
    "names",
    [("tokenizer.json",), ("vocab.json", "added_tokens.json", "tokenizer_config.json")],
    ids=["tokenizer.json", "vocab.json"],
)
def test_text_is_encoded_alike(driver, whisper_tiny, tmp_path, expected, names):
    folder = link_files(whisper_tiny, tmp_path, *names)
    texts, ids = expected
    assert driver.encode(folder, texts) == ids
    description = driver.describe(folder)
    assert description["control"] == list(range(END, VOCAB_SIZE))
    assert description["end"] == [END]


def test_an_older_folder_has_no_timestamps(driver, whisper_tiny, tmp_path, expected):
    added = json.loads((whisper_tiny / "added_tokens.json").read_text())
    added = {token: id for token, id in added.items() if id < FIRST_TIMESTAMP}
    (tmp_path / "added_tokens.json").write_text(json.dumps(added))
    folder = link_files(whisper_tiny, tmp_path, "vocab.json")
    texts, ids = expected
    assert driver.encode(folder, texts) == ids
    assert len(driver.describe(folder)["pieces"]) == FIRST_TIMESTAMP


def test_a_prompt_cannot_spell_a_timestamp(driver, whisper_tiny):
    [ids] = driver.encode(whisper_tiny, ["<|0.00|> Hi <|translate|>"], parse_control=False)
    assert max(ids) < END


def test_a_folder_without_a_vocabulary_is_refused(driver, whisper_tiny, tmp_path):
    folder = link_files(whisper_tiny, tmp_path)
    assert "there is no tokenizer.json or vocab.json" in driver.refusal(folder)
