"""Small BPE models that `tokenizers` trains, and the published patterns to put before them."""

import json

from support.tokenizer_driver import varied_texts
from tokenizers import Regex, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
# By their names in GGUF.
PATTERNS = {
    "llama-bpe": [LLAMA3],
    "qwen2": [LLAMA3.replace("{1,3}", "")],
    "qwen35": [
        rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|"
        + SPACES
    ],
    "tekken": [
        rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|"
        r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
    ],
    "gpt-4o": [
        rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?|"
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
    ],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
        r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
    ],
}
CONTROLS = ["<unk>", "<s>", "</s>"]
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
MARK_SPACES = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])


def train(pre_tokenizer, alphabet):
    """A model whose merges cross every kind of boundary, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=2500, special_tokens=CONTROLS, show_progress=False, **alphabet
    )
    tokenizer.train_from_iterator(varied_texts(2, 1500), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def train_on_bytes():
    return train(BYTES, {"initial_alphabet": pre.ByteLevel.alphabet()})


def train_on_characters():
    model = train(pre.Metaspace(split=False), {"limit_alphabet": 110})
    for byte in range(256):
        model["vocab"].setdefault(f"<0x{byte:02X}>", len(model["vocab"]))
    return model


def assemble(model, normalizer=None, pre_tokenizer=None, **options):
    tokenizer = Tokenizer(models.BPE(**model, **options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.add_special_tokens(CONTROLS)
    return tokenizer


def split_by(patterns):
    return pre.Sequence([pre.Split(Regex(pattern), "isolated") for pattern in patterns] + [BYTES])


def assert_same_ids(driver, model, oracle, texts, **options):
    for text, ids in zip(texts, driver.encode(model, texts, **options), strict=True):
        assert ids == oracle.encode(text, add_special_tokens=False).ids, ascii(text[:300])
