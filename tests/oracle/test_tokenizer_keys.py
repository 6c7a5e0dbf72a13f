"""Tokenizers as Ollama's converter writes them, and the keys that change a tokenizer's steps."""

import base64
import json

import pytest
from support.tokenizer_driver import varied_texts
from support.trained_tokenizers import (
    CONTROLS,
    MARK_SPACES,
    PATTERNS,
    assemble,
    assert_same_ids,
    split_by,
)
from tokenizers import Tokenizer, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

TEXTS = varied_texts(5, 150, CONTROLS)


def write_as_ollama(driver, oracle, architecture, **keys):
    """It gives ids as scores, no byte a type of its own, and no key for a leading space."""
    vocabulary = oracle.get_vocab()
    tokens = sorted(vocabulary, key=vocabulary.get)
    added = oracle.get_added_tokens_decoder()
    usual = {
        "model": "gpt2",
        "pre": "default",
        "tokens": tokens,
        "scores": [float(index) for index in range(len(tokens))],
        "token_type": [3 if index in added else 1 for index in range(len(tokens))],
        "merges": [" ".join(merge) for merge in json.loads(oracle.to_str())["model"]["merges"]],
        "add_padding_token": False,
        "padding_token_id": 0,
    }
    return driver.write_gguf(architecture, **usual | keys)


@pytest.mark.parametrize(
    ("architecture", "keys"),
    [
        ("gemma4", {"model": "llama", "pre": "gemma4"}),
        ("gemma4", {"model": "llama", "pre": None}),
        ("gemma3", {}),
        ("llama", {}),
        ("llama", {"model": "llama"}),
    ],
)
def test_pieces_with_ids_as_scores_are_cut_by_their_merges(
    driver, character_model, architecture, keys
):
    normalizer = MARK_SPACES if architecture == "llama" else norm.Replace(" ", "▁")
    oracle = assemble(character_model, normalizer, byte_fallback=True)
    model = write_as_ollama(driver, oracle, architecture, bos_token_id=1, **keys)
    assert_same_ids(driver, model, oracle, TEXTS)
    assert driver.encode(model, [""], add_special=True) == [[1]]


def test_gemmas_whole_pieces_are_known_by_their_score(driver):
    """From tokenizer.model, Ollama keeps the scores and calls these pieces ordinary."""
    tokens = ["<unk>", "<bos>", "<eos>", "<b>", "<start_of_image>", "<>", "<", ">", "b", "<bb>"]
    keys = {"model": "llama", "tokens": tokens, "token_type": [2, 3, 3] + [1] * 7}
    keys["scores"] = [0.0] * 6 + [-1.0] * 4
    model = driver.write_gguf("gemma3", **keys, merges=["< >"])
    texts = ["b<b><bb>", "<start_of_image>", ["", "<start_of_image>"]]
    whole, control, typed = driver.encode(model, texts)
    assert whole == [8, 3, 6, 8, 8, 7] and control == [4] and 4 not in typed
    assert driver.encode(driver.write_gguf("gemma3", **keys), ["<b>"]) == [[6, 8, 7]]


@pytest.mark.parametrize("key", ["metaspace.prepend_scheme", "metaspace_prepend_scheme"])
@pytest.mark.parametrize("scheme", ["first", "always", "never"])
def test_gguf_names_its_prepend_scheme(driver, character_model, key, scheme):
    metaspace = pre.Metaspace(prepend_scheme=scheme, split=False)
    oracle = assemble(character_model, None, metaspace, byte_fallback=True)
    assert_same_ids(
        driver, write_as_ollama(driver, oracle, "llama", **{key: scheme}), oracle, TEXTS
    )


@pytest.mark.parametrize(
    ("keys", "normalizer"),
    [
        ({"normalizer.nfc": True, "clean_spaces": True}, norm.NFC()),
        ({"normalizer.nfc": False}, None),
        ({"normalizer.nfc": False, "normalizer.lowercase": True}, norm.Lowercase()),
        ({"normalizer.strip_accents": True}, norm.BertNormalizer(False, False, True, False)),
    ],
)
def test_gguf_names_its_normalizers(driver, byte_model, keys, normalizer):
    oracle = assemble(byte_model, normalizer, split_by(PATTERNS["qwen2"]))
    assert_same_ids(driver, write_as_ollama(driver, oracle, "qwen2", **keys), oracle, TEXTS)


def test_gemma_with_real_scores_gets_no_leading_space(driver):
    keys = {"model": "llama", "tokens": ["<unk>", "▁", "a", "▁a"], "scores": [0.0] * 4}
    assert driver.encode(driver.write_gguf("gemma3", **keys), ["a a"]) == [[2, 3]]
    assert driver.encode(driver.write_gguf("llama", **keys), ["a a"]) == [[3, 3]]


@pytest.mark.parametrize(
    ("name", "architecture", "signs", "written"),
    [
        ("tekken", "mistral3", "", "default"),
        ("tekken", "mistral3", "", None),
        ("tekken", "llama", "[INST] [TOOL_CALLS]", "default"),
        ("llama-bpe", "llama", "<|start_header_id|> <|eot_id|>", None),
        ("gpt-4o", "gpt-oss", "", "default"),
        ("gpt-4o", "phi3", "<|endofprompt|> <|assistant|>", "default"),
        ("qwen2", "qwen3", "", "default"),
        ("qwen35", "qwen35moe", "", "default"),
        ("qwen2", "qwen3next", "", "default"),
        ("llama-bpe", "lfm2moe", "", "default"),
        ("dbrx", "olmo3", "", "default"),
    ],
)
def test_family_shows_an_unnamed_pattern(driver, byte_model, name, architecture, signs, written):
    oracle = assemble(
        byte_model,
        norm.NFC() if name.startswith("qwen") else None,
        split_by(PATTERNS["llama-bpe" if name == "dbrx" else name]),
        ignore_merges=name in ("llama-bpe", "tekken"),
    )
    oracle.add_special_tokens(signs.split())
    model = write_as_ollama(driver, oracle, architecture, pre=written)
    assert_same_ids(driver, model, oracle, TEXTS)


def test_smollm_as_ollama_converts_it_keeps_its_tokens(driver, smollm):
    oracle = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    assert_same_ids(driver, write_as_ollama(driver, oracle, "llama"), oracle, TEXTS)


def test_every_id_of_ollamas_list_ends_an_answer(driver, byte_model):
    model = write_as_ollama(driver, assemble(byte_model), "qwen2", eos_token_ids=[2, 40, 10**6])
    assert driver.describe(model)["end"] == [2, 40]


def test_character_map_may_be_the_letters_of_its_base64(driver, multilingual_minilm):
    file = json.loads((multilingual_minilm / "tokenizer.json").read_text())
    spelled = file["normalizer"]["precompiled_charsmap"]
    keys = {"model": "t5", "tokens": [*CONTROLS, "?", "▁", "A", "fi"], "scores": [0.0] * 7}
    for charsmap in list(spelled), list(base64.b64decode(spelled)):
        model = driver.write_gguf("bert", precompiled_charsmap=charsmap, **keys)
        assert driver.encode(model, ["Ａﬁ"]) == [[4, 5, 6]]


@pytest.mark.parametrize(
    ("key", "on", "off"),
    [
        ("remove_extra_whitespaces", True, False),
        ("metaspace.prepend_scheme", "first", "never"),
        ("precompiled_charsmap", [1, 2], None),
        ("pretokenizer", r"\s+", None),
        ("add_padding_token", True, False),
        ("novel", 3, 0),
    ],
)
def test_gguf_key_that_is_not_read_has_to_be_off(driver, byte_model, key, on, off):
    oracle = assemble(byte_model)
    model = write_as_ollama(driver, oracle, "qwen2", **{key: on})
    assert f"tokenizer.ggml.{key} is not supported" in driver.refusal(model)
    assert driver.encode(write_as_ollama(driver, oracle, "qwen2", **{key: off}), ["a"])[0]


def assert_agrees_with_class(driver, oracle, texts, **settings):
    """The settings must matter, and give the ids that `transformers` has with them."""
    import transformers

    folder = driver.write_folder(json.loads(oracle.to_str()), tokenizer_config=settings)
    reference = getattr(transformers, settings["tokenizer_class"]).from_pretrained(folder)
    expected = reference(texts, add_special_tokens=False).input_ids
    assert driver.encode(folder, texts) == expected
    assert [oracle.encode(text).ids for text in texts] != expected


@pytest.mark.parametrize(
    "settings",
    [{"do_lower_case": False}, {"strip_accents": False}, {"tokenize_chinese_chars": False}],
    ids=str,
)
def test_settings_beat_berts_normalizer(driver, settings):
    tokens = ["[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]", "e", "é", "É", "你", "好", "##好"]
    oracle = Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}))
    oracle.normalizer, oracle.pre_tokenizer = norm.BertNormalizer(), pre.BertPreTokenizer()
    assert_agrees_with_class(
        driver, oracle, ["É é 你好"], tokenizer_class="BertTokenizer", **settings
    )


def test_settings_decide_on_a_leading_space(driver, byte_model, character_model):
    texts = ["the fox", "quick"]
    oracle = assemble(byte_model, None, pre.ByteLevel(add_prefix_space=False))
    assert_agrees_with_class(
        driver, oracle, texts, tokenizer_class="GPT2Tokenizer", add_prefix_space=True
    )
    for steps in (MARK_SPACES, None), (None, pre.Metaspace(split=False)):
        oracle = assemble(character_model, *steps, byte_fallback=True)
        assert_agrees_with_class(
            driver, oracle, texts, tokenizer_class="LlamaTokenizer", add_prefix_space=False
        )


def test_settings_make_an_ordinary_token_special(driver, byte_model):
    oracle = assemble(byte_model, None, pre.ByteLevel(add_prefix_space=False))
    settings = {"tokenizer_class": "GPT2Tokenizer", "additional_special_tokens": ["o"]}
    assert_agrees_with_class(driver, oracle, ["the brown fox"], **settings)


@pytest.mark.parametrize(("model_type", "name"), [("mistral3", "tekken"), ("qwen3", "llama-bpe")])
def test_settings_may_fix_mistrals_pattern(driver, byte_model, model_type, name):
    file = json.loads(assemble(byte_model, None, split_by(PATTERNS["llama-bpe"])).to_str())
    settings, config = {"fix_mistral_regex": True}, {"model_type": model_type}
    folder = driver.write_folder(file, tokenizer_config=settings, config=config)
    assert_same_ids(driver, folder, assemble(byte_model, None, split_by(PATTERNS[name])), TEXTS)


def test_splitting_special_tokens_is_refused(driver, byte_model):
    file = json.loads(assemble(byte_model).to_str())
    folder = driver.write_folder(file, tokenizer_config={"split_special_tokens": True})
    assert "split_special_tokens" in driver.refusal(folder)
