"""What clients of llama-server count on in embeddings and rankings."""

import base64

import numpy as np
import pytest
from support.server import Server
from support.tiny_bert import CONTEXT_SIZE, write_bert

pytestmark = pytest.mark.tier("check")

EMBEDDINGS = "/v1/embeddings"
TEXTS = ["a b c", "d", "e f", "g h i j"]
FRAMED = [2, 9, 12, 3]  # with [CLS] and [SEP]


@pytest.fixture(scope="module", params=["last", "mean"])
def embedder(build, tmp_path_factory, request):
    folder = write_bert(tmp_path_factory.mktemp("embedder") / "model")
    with Server(build, "-m", folder, "-t", 1, "--embeddings", "--pooling", request.param) as server:
        yield server


@pytest.fixture(scope="module")
def ranker(build, tmp_path_factory):
    folder = write_bert(tmp_path_factory.mktemp("ranker") / "model", True)
    with Server(build, "-m", folder, "-t", 1, "--reranking") as server:
        yield server


def vectors_of(server, given, **fields):
    data = server.json(EMBEDDINGS, {"input": given, "normalize": True} | fields)["data"]
    return [item["embedding"] for item in data]


@pytest.mark.parametrize(
    "given, count",
    [("", 1), ("a", 1), (FRAMED, 1), (TEXTS, 4), (["a", FRAMED], 2), ([FRAMED] * 2, 2)]
    + [(["a " * size for size in range(CONTEXT_SIZE - 5, CONTEXT_SIZE - 1)], 4)],
)
def test_each_input_gets_a_vector_of_length_one(embedder, given, count):
    assert np.linalg.norm(vectors_of(embedder, given), axis=1) == pytest.approx([1] * count)


def test_texts_may_stand_among_the_ids_of_one_input(embedder):
    [wanted] = vectors_of(embedder, "f i")
    for mixed in ([2, "f", 12, 3], [2, 9, "", "i", 3], ["f i", 3], [2, 9, "i[SEP]"]):
        assert vectors_of(embedder, mixed) == [wanted]
        assert vectors_of(embedder, [FRAMED, mixed, "f i"]) == [wanted] * 3
    long = [2, *["a " * 999] * 9, 3]
    assert "at least" in embedder.json(EMBEDDINGS, {"input": long}, 400)["error"]["message"]
    assert vectors_of(embedder, long, truncate=True) == vectors_of(
        embedder, "a " * 99, truncate=True
    )


@pytest.mark.parametrize(
    "given, cause",
    [
        ([9, "a", 12], "lacks the special tokens"),
        (["a", 12], "lacks the special tokens"),
        ([2, "a", None, 3], "no token id at index 2"),
        ([["a", "[SEP]"]], "no token id at index 0"),
    ],
)
def test_mixed_input_is_guarded_as_ids_are(embedder, given, cause):
    assert cause in embedder.json(EMBEDDINGS, {"input": given}, 400)["error"]["message"]


def test_route_without_its_version_keeps_openais_shape(embedder):
    assert embedder.json("/embeddings", {"input": "a"}) == embedder.json(EMBEDDINGS, {"input": "a"})


def test_equal_texts_get_equal_vectors_in_either_encoding(embedder):
    first, *others = vectors_of(embedder, ["a b"] * 5)
    assert others == [first] * 4
    [packed] = vectors_of(embedder, "a b", encoding_format="base64")
    assert np.array_equal(np.frombuffer(base64.b64decode(packed), "<f4"), np.float32(first))


def test_usage_counts_the_special_tokens(embedder, ranker):
    assert embedder.json(EMBEDDINGS, {"input": "a b"})["usage"]["prompt_tokens"] == 4
    usage = embedder.json(EMBEDDINGS, {"input": TEXTS})["usage"]
    assert usage == {"prompt_tokens": 10 + 4 * 2, "total_tokens": 18}
    usage = ranker.json("/rerank", {"query": "a", "documents": TEXTS})["usage"]
    assert usage == {"prompt_tokens": 10 + 4 * 4, "total_tokens": 26}


def test_long_input_is_called_too_large(embedder):
    error = embedder.json(EMBEDDINGS, {"input": "a " * CONTEXT_SIZE}, 400)["error"]
    assert "too large" in error["message"]


@pytest.mark.parametrize("top_n, count", [(None, 4), (2, 2), (4, 4), (50, 4)])
def test_texts_are_ranked_as_documents_are_in_teis_shape(ranker, top_n, count):
    body = {"query": "a b", "top_n": top_n}
    results = ranker.json("/rerank", body | {"documents": TEXTS})["results"]
    wanted = [{"index": item["index"], "score": item["relevance_score"]} for item in results]
    assert len(wanted) == count and wanted[0]["score"] > wanted[-1]["score"]
    assert ranker.json("/rerank", body | {"texts": TEXTS}) == wanted
    shown = ranker.json("/rerank", body | {"texts": TEXTS, "return_text": True})
    assert shown == [item | {"text": TEXTS[item["index"]]} for item in wanted]


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"documents": None}, "documents"),
        ({"documents": 5}, "documents"),
        ({"documents": [5, 6]}, "documents[0]"),
        ({"texts": ["a", 6]}, "texts[1]"),
    ],
)
def test_bad_list_is_refused(ranker, fields, param):
    assert ranker.json("/rerank", {"query": "a"} | fields, 400)["error"]["param"] == param
