"""Real embedding and reranking models against sentence-transformers, and the manual's example."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.accuracy import TEXT
from support.encoders import EncoderOracle, least_cosine, scores_of, vectors_of
from support.server import Server
from support.tokenizer_driver import varied_texts

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "retrieval.md"
SENTENCES = [
    "Der Zug nach München fährt um acht Uhr ab.",
    "Кошка спит на тёплом подоконнике.",
    "这座宝塔建于八世纪，共有七层。",
    "東京の夏はとても蒸し暑いです。",
    "القطار إلى القاهرة يغادر في الصباح.",
    "बारिश के बाद इंद्रधनुष दिखाई दिया।",
    "고양이가 창가에서 자고 있어요.",
    "Η γάτα κοιμάται στον ήλιο.",
    "def add(a, b):\n    return a + b  # 🙂",
]
PARAGRAPHS = [paragraph for paragraph in TEXT.split("\n") if paragraph][:8]
TEXTS = SENTENCES + PARAGRAPHS + varied_texts(9, 20)[2:] + [TEXT]
QUERY = "Where does the cat sleep?"


@pytest.mark.parametrize("name", ["minilm", "multilingual_minilm"])
def test_vectors_and_their_ranking_agree(build, request, name):
    from sentence_transformers import SentenceTransformer

    folder = request.getfixturevalue(name)
    wanted = SentenceTransformer(str(folder), device="cpu").encode([QUERY, *TEXTS], batch_size=4)
    with Server(build, "-m", folder) as server:
        vectors = vectors_of(server, [QUERY, *TEXTS], truncate=True)
    assert least_cosine(vectors, wanted) >= 0.9999
    np.testing.assert_allclose(
        *(np.linalg.norm(each, axis=1) for each in (vectors, wanted)), rtol=1e-3
    )
    assert np.array_equal(
        *(np.argsort(each[1:] @ each[0], kind="stable") for each in (vectors, wanted))
    )
    with Server(build, "-m", folder, "--quantize", "q8_0") as server:
        assert least_cosine(vectors_of(server, [QUERY, *TEXTS], truncate=True), wanted) >= 0.999


@pytest.mark.parametrize(
    "name", ["mpnet_base", pytest.param("modern_bert_base", marks=pytest.mark.tier("full"))]
)
def test_base_model_agrees_through_openais_client(build, request, name):
    from sentence_transformers import SentenceTransformer

    folder, texts = request.getfixturevalue(name), [QUERY, *SENTENCES[::4], TEXT[:900]]
    wanted = SentenceTransformer(str(folder), device="cpu").encode(texts, batch_size=1)
    for flags, least in [((), 0.9999), (("--quantize", "q8_0"), 0.999)]:
        with Server(build, "-m", folder, *flags) as server:
            data = server.client.embeddings.create(model="any", input=texts).data
        vectors = [item.embedding for item in data]
        print(name, flags, least_cosine(vectors, wanted))
        assert least_cosine(vectors, wanted) >= least
        lengths = (np.linalg.norm(each, axis=1) for each in (vectors, wanted))
        np.testing.assert_allclose(*lengths, rtol=10 * (1 - least))


def test_default_prompt_and_width_are_those_of_the_models_files(build, minilm, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder, prompts = tmp_path / "m", {"query": "A question: ", "document": "A passage: "}
    shutil.copytree(minilm, folder)
    keys = {"prompts": prompts, "default_prompt_name": "query", "truncate_dim": 128}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(keys))
    library = SentenceTransformer(str(folder), device="cpu")
    wanted = np.stack([library.encode(QUERY, prompt_name=name) for name in (None, *prompts)])
    with Server(build, "-m", folder) as server:
        vectors = vectors_of(server, [prompt + QUERY for prompt in ("", *prompts.values())])
    assert vectors.shape == (3, 128) and least_cosine(vectors, wanted) >= 0.9999


def test_vectors_of_tokens_are_the_last_hidden_states(build, minilm):
    oracle, texts = EncoderOracle(minilm), ["hello hello hello", *SENTENCES, TEXT[:900]]
    oracle.tokenizer.no_padding()
    oracle.tokenizer.no_truncation()
    with Server(build, "-m", minilm, "--pooling", "none", "-t", 1) as server:
        reply = server.json("/embedding", {"input": texts})
    assert len(reply[0]["embedding"]) == 5
    for text, item in zip(texts, reply, strict=True):
        rows, wanted = np.float32(item["embedding"]), oracle.run(text)
        assert least_cosine(rows, wanted) >= 0.9999
        np.testing.assert_allclose(rows, wanted, atol=0.01, strict=True)


def test_reranker_agrees(build, cross_encoder):
    from sentence_transformers import CrossEncoder

    documents = [*SENTENCES, *PARAGRAPHS, TEXT, "The cat sleeps on the warm window sill."]
    wanted = CrossEncoder(str(cross_encoder), device="cpu").predict(
        [(QUERY, each) for each in documents], batch_size=4
    )
    with Server(build, "-m", cross_encoder) as server:
        scores = scores_of(server, QUERY, documents, truncate=True)
    np.testing.assert_allclose(scores, wanted, atol=0.01)
    assert np.array_equal(np.argsort(scores), np.argsort(wanted))


def test_example_in_the_manual_runs(build, smollm, minilm, cross_encoder):
    manual = MANUAL.read_text()
    command = re.search(r"```sh\npagoda serve (.*?)```", manual, re.DOTALL)[1].replace("\\\n", "")
    folders = iter([smollm, minilm, cross_encoder])
    flags = re.sub(r"-hf \S+", lambda _: f"-m {next(folders)}", command).split()
    with Server(build, *flags) as server:
        code = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1].replace(
            "http://127.0.0.1:8080", server.url
        )
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    source, answer = result.stdout.split("\n", 1)
    assert source == "The library closes at six on Saturdays." and re.search("six|6", answer)
