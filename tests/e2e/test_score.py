"""vLLM's /v1/score and /v2/rerank."""

import math

import numpy as np
import pytest
from support.server import Server
from support.tiny_bert import write_bert

pytestmark = pytest.mark.tier("check")

SCORE = "/v1/score"
QUERIES, DOCUMENTS = ["a b", "c", "d e f"], ["g h i", "a b", "z y"]


@pytest.fixture(scope="module")
def server(build, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorers")
    ranker, embedder = write_bert(folder / "ranker", True), write_bert(folder / "embedder")
    with Server(build, "-m", ranker, "-m", embedder, "-m", tiny, "-t", 1) as server:
        yield server


def scores_of(server, model, **body):
    data = server.json(SCORE, {"model": model} | body)["data"]
    assert [(item["index"], item["object"]) for item in data] == [
        (index, "score") for index in range(len(data))
    ]
    return [item["score"] for item in data]


def score_alone(server, model, query, document):
    """By the routes that are checked against `transformers`."""
    if model == "ranker":
        reply = server.json("/v1/rerank", {"model": model, "query": query, "documents": [document]})
        return reply["results"][0]["relevance_score"]
    data = server.json("/v1/embeddings", {"model": model, "input": [query, document]})["data"]
    first, second = (np.array(item["embedding"]) for item in data)
    return pytest.approx(first @ second / np.linalg.norm(first) / np.linalg.norm(second), abs=1e-7)


@pytest.mark.parametrize("model", ["ranker", "embedder"])
def test_one_query_meets_each_document_and_several_meet_their_own(server, model):
    for queries in (QUERIES[0], QUERIES[:1]):
        assert scores_of(server, model, queries=queries, documents=DOCUMENTS) == [
            score_alone(server, model, QUERIES[0], document) for document in DOCUMENTS
        ]
    assert scores_of(server, model, queries=QUERIES, documents=DOCUMENTS) == [
        score_alone(server, model, *pair) for pair in zip(QUERIES, DOCUMENTS, strict=True)
    ]


@pytest.mark.parametrize("keys", [("text_1", "text_2"), ("data_1", "data_2"), ("queries", "items")])
def test_each_name_of_the_fields_gives_vllms_reply(server, keys):
    reply = server.json("/score", {"model": "ranker", keys[0]: "a b", keys[1]: "c"})
    assert reply.pop("id").startswith("score-") and reply.pop("created") > 0
    score = score_alone(server, "ranker", "a b", "c")
    assert reply == {
        "object": "list",
        "model": "ranker",
        "data": [{"index": 0, "object": "score", "score": score}],
        "usage": {"prompt_tokens": 6, "total_tokens": 6},
    }


def test_sigmoid_can_be_left_out(server):
    [raw] = scores_of(server, "ranker", queries="a", documents="b", use_activation=False)
    assert 1 / (1 + math.exp(-raw)) == pytest.approx(score_alone(server, "ranker", "a", "b"))
    body = {"model": "ranker", "query": "a", "texts": ["b"], "raw_scores": True}
    assert server.json("/rerank", body) == [{"index": 0, "score": raw}]


@pytest.mark.parametrize("model", ["ranker", "embedder"])
def test_second_rerank_sorts_the_scores_and_shows_the_documents(server, model):
    scores = scores_of(server, model, queries="a b", documents=DOCUMENTS)
    body = {"model": model, "query": "a b", "documents": DOCUMENTS, "top_n": 2}
    reply = server.json("/v2/rerank", body)
    assert reply["id"] != server.json("/v2/rerank", body)["id"]
    assert reply["results"] == [
        {"index": index, "relevance_score": scores[index], "document": {"text": DOCUMENTS[index]}}
        for index in sorted(range(3), key=lambda index: -scores[index])[:2]
    ]


@pytest.mark.parametrize(
    "body, param",
    [
        ({"documents": "a"}, "queries"),
        ({"text_1": "a"}, "documents"),
        ({"text_1": ["a", "b"], "text_2": "a"}, "text_1"),
        ({"text_1": "a", "text_2": []}, "text_2"),
        ({"text_1": "a", "text_2": ["a", 1]}, "text_2[1]"),
        ({"text_1": {"content": []}, "text_2": "a"}, "text_1"),
        ({"text_1": "a", "text_2": "a " * 999}, "text_2"),
        ({"text_1": "a", "text_2": ["a"] * 2049}, "text_2"),
        ({"text_1": "a", "text_2": "a", "model": "tiny.gguf"}, "model"),
    ],
)
@pytest.mark.parametrize("model", ["ranker", "embedder"])
def test_bad_request_names_its_field(server, model, body, param):
    assert server.json(SCORE, {"model": model} | body, 400)["error"]["param"] == param
