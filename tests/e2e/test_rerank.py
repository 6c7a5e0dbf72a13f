"""/v1/rerank, with small random cross-encoders."""

import numpy as np
import pytest
from support.encoders import CONTEXT, EncoderOracle, scores_of, write_encoder, write_encoder_gguf
from support.gpus import Validated
from support.random_models import edit_config
from support.retrievers import write_qwen3
from support.server import Server, failure_of
from support.tokenizer_driver import varied_texts
from transformers import AutoModelForSequenceClassification as Classifier

RERANK = "/v1/rerank"
QUERY, DOCUMENTS = "the quick brown fox", varied_texts(8, 9)
TOLERANCE = 1e-3  # keys and values are rounded to 11 bits


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = write_encoder(tmp_path_factory.mktemp("ranker"), "bert", 1)
    edit_config(folder, sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    return folder


@pytest.fixture(scope="module")
def server(build, bert):
    with Server(build, "-m", bert) as server:
        yield server


def expect(oracle, documents=DOCUMENTS, query=QUERY):
    return np.array([oracle.run(query, document)[0] for document in documents])


def test_bert_agrees_with_transformers(server, bert):
    np.testing.assert_allclose(
        scores_of(server, QUERY, DOCUMENTS), expect(EncoderOracle(bert, Classifier)), atol=TOLERANCE
    )


def test_xlm_roberta_agrees_and_only_its_folder_takes_the_sigmoid(build, tmp_path):
    folder = write_encoder(tmp_path / "folder", "xlm-roberta", 1)
    wanted = expect(EncoderOracle(folder, Classifier))
    with Server(
        build, "-m", folder, "-m", write_encoder_gguf(tmp_path / "m.gguf", folder)
    ) as server:
        np.testing.assert_allclose(
            scores_of(server, QUERY, DOCUMENTS, model="m.gguf"), wanted, atol=TOLERANCE
        )
        np.testing.assert_allclose(
            scores_of(server, QUERY, DOCUMENTS, model="folder"),
            1 / (1 + np.exp(-wanted)),
            atol=TOLERANCE,
        )


@pytest.mark.parametrize("device, host", [("cuda", "emulator"), ("vulkan", "lavapipe")])
def test_gpu_modules_agree(build, bert, request, device, host):
    variables = request.getfixturevalue(host) | {"PAGODA_GPU_WITHOUT": "self-check"}
    documents = ["a", "lazy dogs"]
    with Validated(build, "-m", bert, "--device", device, **variables) as server:
        np.testing.assert_allclose(
            scores_of(server, "the", documents),
            expect(EncoderOracle(bert, Classifier), documents, "the"),
            atol=TOLERANCE,
        )


def test_best_come_first_and_equals_in_order(server):
    documents = [*DOCUMENTS, *({"text": text} for text in DOCUMENTS)]
    order = np.argsort(-scores_of(server, QUERY, documents), kind="stable")
    results = server.json(
        "/rerank", {"query": QUERY, "documents": documents, "top_n": 5, "return_documents": True}
    )["results"]
    assert [item["index"] for item in results] == list(order[:5])
    assert results[1]["index"] == results[0]["index"] + len(DOCUMENTS)
    assert results[1]["document"] == {"text": DOCUMENTS[order[0]]}
    assert server.json(RERANK, {"query": QUERY, "documents": []})["results"] == []


@pytest.mark.parametrize("sizes", [(5, 400), (400, 5), (200, 201), (201, 200), (200, 200)])
def test_long_pair_is_refused_or_cut_as_tokenizers_cuts_it(server, bert, sizes):
    query, documents = "a " * sizes[0], ["the", "7 " * sizes[1]]
    error = server.json(RERANK, {"query": query, "documents": documents}, 400)["error"]
    assert error["param"] == f"documents[{int(sizes[0] < CONTEXT)}]"
    oracle = EncoderOracle(bert, Classifier)
    oracle.tokenizer.enable_truncation(CONTEXT)
    np.testing.assert_allclose(
        scores_of(server, query, documents, truncate=True),
        expect(oracle, documents, query),
        atol=TOLERANCE,
    )


def test_document_cannot_spell_a_separator(server):
    spelled, apart = scores_of(server, QUERY, ["a [SEP] a", "a [ sep ] a"])
    assert spelled == apart


@pytest.mark.parametrize(
    "body, param",
    [
        ({"documents": ["a"]}, "query"),
        ({"query": "a"}, "documents"),
        ({"query": "a", "documents": ["a", 1]}, "documents[1]"),
        ({"query": "a", "documents": ["a"], "top_n": -1}, "top_n"),
    ],
)
def test_bad_request_names_its_field(server, body, param):
    assert server.json(RERANK, body, 400)["error"]["param"] == param


def test_decoder_scores_each_pair_as_it_ranks_it(build, tmp_path):
    write_qwen3(tmp_path / "qwen3")
    pairs = [("the fox", "a dog"), ("lazy dogs", "quick")]
    with Server(build, "-m", tmp_path / "qwen3", "--pooling", "rank", "-t", 1) as server:
        queries, documents = zip(*pairs, strict=True)
        data = server.json("/v1/score", {"queries": queries, "documents": documents})["data"]
        wanted = [scores_of(server, query, [document])[0] for query, document in pairs]
    assert [item["score"] for item in data] == wanted


def test_other_kinds_of_model_are_refused(build, tiny_server, tmp_path):
    assert "cross-encoder" in tiny_server.json(RERANK, {}, 400)["error"]["message"]
    assert "has 3 labels" in failure_of(build, "-m", write_encoder(tmp_path, "bert", 3))
