"""pagoda's tokenizers against the public vectors, `tokenizers` and `transformers`."""

import json
import unicodedata

import pytest
from support.tokenizer_driver import public_vectors, varied_texts
from support.trained_tokenizers import (
    BYTES,
    CONTROLS,
    LLAMA3,
    MARK_SPACES,
    PATTERNS,
    assemble,
    assert_same_ids,
    split_by,
)
from tokenizers import AddedToken, Regex, Tokenizer, decoders, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

ADDED = [
    AddedToken("<tool>", normalized=False),
    AddedToken("<tool>>", normalized=False),
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("ﬁne\u0301", normalized=True),
]
TEXTS = varied_texts(1, 400, CONTROLS + [token.content for token in ADDED] + ["finé"])


def assert_loads_the_same(driver, oracle):
    oracle.add_tokens(ADDED)
    assert_same_ids(driver, driver.write_folder(json.loads(oracle.to_str())), oracle, TEXTS)


def write_byte_level_gguf(driver, oracle, name):
    file = json.loads(oracle.to_str())
    vocabulary = file["model"]["vocab"]
    controls = {token["content"] for token in file["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    return driver.write_gguf(
        model="gpt2",
        pre=name,
        tokens=tokens,
        token_type=[3 if token in controls else 1 for token in tokens],
        merges=[" ".join(merge) for merge in file["model"]["merges"]],
    )


def decode(description, ids):
    text = b"".join(description["pieces"][token] for token in ids).decode()
    return text.removeprefix(" ") if description["adds_space"] else text


@pytest.mark.parametrize(
    "name", ["gpt-2", "falcon", "starcoder", "deepseek-coder", "llama-spm", "phi-3"]
)
def test_public_vectors_encode_and_decode(driver, testdata, name):
    model, texts, expected = public_vectors(testdata, name)
    assert driver.encode(model, texts, parse_control=False) == expected
    description = driver.describe(model)
    assert [decode(description, ids) for ids in expected] == texts


@pytest.mark.parametrize("name", ["smollm", "gpt2"])
def test_real_models_agree_with_transformers(driver, request, name):
    from transformers import PreTrainedTokenizerFast

    folder = request.getfixturevalue(name)
    # AutoTokenizer would put GPT-2's steps in place of SmolLM2's own, which also split digits.
    oracle = PreTrainedTokenizerFast.from_pretrained(folder)
    texts = varied_texts(3, 1500, sorted(oracle.get_added_vocab()))
    assert driver.encode(folder, texts, add_special=True) == oracle(texts).input_ids
    description = driver.describe(folder)
    config = json.loads((folder / "config.json").read_text())
    assert description["bos"] == config["bos_token_id"]
    assert description["end"] == [description["eos"]] == [config["eos_token_id"]]
    assert description["control"] == sorted(oracle.added_tokens_decoder)
    pieces = oracle.backend_tokenizer.decode_batch([[token] for token in range(len(oracle))], False)
    assert [piece.decode(errors="replace") for piece in description["pieces"]] == pieces


def test_gguf_of_smollm_agrees_with_its_folder(driver, smollm):
    oracle = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    model = write_byte_level_gguf(driver, oracle, "smollm")
    assert_same_ids(driver, model, oracle, varied_texts(4, 500, ["<|im_start|>", "<|im_end|>"]))


@pytest.mark.parametrize("name", PATTERNS)
def test_named_pre_tokenizer_agrees_with_its_patterns(driver, byte_model, name):
    oracle = assemble(
        byte_model,
        norm.NFC() if name.startswith("qwen") else None,
        split_by(PATTERNS[name]),
        ignore_merges=name in ("llama-bpe", "tekken"),
    )
    assert_same_ids(driver, write_byte_level_gguf(driver, oracle, name), oracle, TEXTS)
    assert_loads_the_same(driver, oracle)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_ignore_merges_finds_words_that_no_merge_makes(driver, byte_model, ignore_merges):
    model = {**byte_model, "merges": byte_model["merges"][::2]}
    assert_loads_the_same(
        driver, assemble(model, None, split_by([LLAMA3]), ignore_merges=ignore_merges)
    )


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split_behaviors(driver, byte_model, behavior, invert):
    steps = [pre.Split(Regex(r"\s|\p{Lu}"), behavior, invert), pre.Split(".", behavior), BYTES]
    assert_loads_the_same(driver, assemble(byte_model, None, pre.Sequence(steps)))


@pytest.mark.parametrize(
    "steps",
    [
        [pre.ByteLevel(add_prefix_space=True)],
        [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=True)],
        [pre.Punctuation("contiguous"), pre.ByteLevel(add_prefix_space=False), pre.Digits()],
        [pre.Punctuation(), BYTES],
        [split_by([r"\s+$", r"\p{Han}+", r"(?=(\d{3})+(?!\d))"])],
    ],
)
def test_pre_tokenizer_sequences(driver, byte_model, steps):
    assert_loads_the_same(driver, assemble(byte_model, None, pre.Sequence(steps)))


@pytest.mark.parametrize(
    "normalizer", [norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Replace(Regex(" +"), " ")]
)
def test_normalizers(driver, byte_model, normalizer):
    assert_loads_the_same(driver, assemble(byte_model, normalizer, BYTES))


@pytest.mark.parametrize(
    "options",
    [
        {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True},
        {"unk_token": "<unk>", "fuse_unk": True},
        {"unk_token": "<unk>"},
        {},
    ],
)
def test_sentencepiece_by_normalizer_with_each_way_for_unknowns(driver, character_model, options):
    assert_loads_the_same(driver, assemble(character_model, MARK_SPACES, **options))


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_sentencepiece_by_metaspace(driver, character_model, scheme, split):
    metaspace = pre.Metaspace(prepend_scheme=scheme, split=split)
    assert_loads_the_same(driver, assemble(character_model, None, metaspace, byte_fallback=True))
    assert driver.describe(driver.folder)["adds_space"] == (scheme != "never")


def test_sentencepiece_gguf_agrees_with_sentencepiece(driver):
    import sentencepiece

    texts = varied_texts(5, 1000)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_prefix=driver.folder / "trained",
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    oracle = sentencepiece.SentencePieceProcessor(str(driver.folder / "trained.model"))
    ids = range(len(oracle))
    model = driver.write_gguf(
        model="llama",
        tokens=[oracle.id_to_piece(token) for token in ids],
        scores=[oracle.get_score(token) for token in ids],
        token_type=[2, 3, 3] + [6 if oracle.is_byte(token) else 1 for token in ids[3:]],
    )
    assert driver.encode(model, texts, add_special=True) == oracle.encode(texts, add_bos=True)


def test_sentencepiece_pieces_spell_the_text_again(driver, character_model):
    oracle = assemble(character_model, MARK_SPACES, byte_fallback=True)
    oracle.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(left=1),
        ]
    )
    model = driver.write_folder(json.loads(oracle.to_str()))
    description = driver.describe(model)
    texts = varied_texts(6, 300)
    for text, ids in zip(texts, driver.encode(model, texts), strict=True):
        assert decode(description, ids) == oracle.decode(ids) == text.replace("▁", " ")


def test_every_character_is_split_and_normalized_alike(driver, byte_model):
    # Those of Unicode 3.2, which every library knows; Hangul syllables and ideographs are sampled.
    characters = [
        character
        for code in range(0x20000)
        if unicodedata.ucd_3_2_0.category(character := chr(code)) not in ("Cn", "Cs", "Co")
        and (not 0x3400 <= code < 0xD800 or code % 50 == 0)
    ]
    texts = [f"the{character}the 4{character}2 {character}." for character in characters]
    oracle = assemble(byte_model, norm.NFC(), split_by(PATTERNS["gpt-4o"]))
    assert_same_ids(driver, driver.write_folder(json.loads(oracle.to_str())), oracle, texts)


def test_template_frames_the_text_once(driver, byte_model):
    oracle = assemble(byte_model, None, split_by([LLAMA3]))
    template = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    oracle.post_processor = processors.Sequence([processors.ByteLevel(), template])
    model = driver.write_folder(json.loads(oracle.to_str()))
    texts = ["fox", "<s>fox", "fox</s>", "<s>fox</s>"]
    assert driver.encode(model, texts, add_special=True) == [oracle.encode("fox").ids] * 4
    assert driver.encode(model, [""], add_special=True) == [[1, 2]]
    oracle.encode_special_tokens = True
    assert driver.encode(model, [["", "<s>"]], add_special=True) == [oracle.encode("<s>").ids]


def test_control_tokens_match_only_in_the_template(driver, byte_model):
    oracle = assemble(byte_model, None, split_by([LLAMA3]))
    oracle.add_tokens(ADDED)
    oracle.encode_special_tokens = True
    model = driver.write_folder(json.loads(oracle.to_str()))
    assert_same_ids(driver, model, oracle, TEXTS, parse_control=False)

    text = "the quick</s> <tool>brown"
    control = range(text.index("</s>"), text.index(" <tool>"))
    spans = [(start, end) for end in range(len(text) + 1) for start in range(end)]
    requests = [["<s>" + text[:a], text[a:b], text[b:] + "</s>"] for a, b in spans]
    plain = oracle.encode(text).ids
    parsed = [*oracle.encode("the quick").ids, 2, *oracle.encode(" <tool>brown").ids]
    for (start, end), ids in zip(spans, driver.encode(model, requests), strict=True):
        touched = start < control.stop and end > control.start
        assert ids == [1, *(plain if touched else parsed), 2], text[start:end]


@pytest.mark.parametrize(
    ("name", "unit"),
    [("gpt-2", "the"), ("tekken", "A"), ("llama-bpe", " "), ("deepseek-llm", " "), ("falcon", "7")],
)
def test_megabyte_of_one_kind_comes_back_whole(driver, byte_model, name, unit):
    model = write_byte_level_gguf(driver, assemble(byte_model), name)
    text = unit * (2**20 // len(unit)) + "1"
    assert decode(driver.describe(model), driver.encode(model, [text])[0]) == text


def test_megabyte_of_combining_marks_is_put_in_order(driver, byte_model):
    model = write_byte_level_gguf(driver, assemble(byte_model), "qwen2")
    [ids] = driver.encode(model, ["\u0307\u0323" * 2**18])
    assert decode(driver.describe(model), ids) == "\u0323" * 2**18 + "\u0307" * 2**18
