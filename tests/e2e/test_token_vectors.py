"""--pooling none: a vector for each token, on llama-server's route."""

import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file
from support.encoders import CONTEXT, WIDTH, EncoderOracle, add_modules, write_encoder
from support.gpus import Validated
from support.retrievers import add_dense
from support.server import Server
from support.tiny_models import llama_tensors, write_llama_folder

UNPOOLED = "--pooling", "none", "-t", 1
TEXTS = ["the quick", "", "a " * (CONTEXT - 2), "a b " * 40]
# Keys and values are rounded to 11 bits.
TOLERANCE = 4e-3


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = write_encoder(tmp_path_factory.mktemp("bert"), "bert")
    return add_modules(folder, "mean_tokens", "Normalize")


@pytest.fixture(scope="module")
def server(build, bert):
    with Server(build, "-m", bert, *UNPOOLED, "--request-memory", "16M") as server:
        yield server


def rows_of(server, given, path="/embedding", **fields):
    reply = server.json(path, {"input": given} | fields)
    assert [item["index"] for item in reply] == list(range(len(reply)))
    return [np.float32(item["embedding"]) for item in reply]


def assert_agrees(oracle, texts, embeddings, tolerance=TOLERANCE):
    for text, rows in zip(texts, embeddings, strict=True):
        np.testing.assert_allclose(rows, oracle.run(text), atol=tolerance, strict=True)


def assert_exact_in_company(server, texts, alone):
    orders = [np.random.default_rng(seed).integers(len(texts), size=6) for seed in range(3)]
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda order: rows_of(server, [texts[i] for i in order]), orders)
        for order, embeddings in zip(orders, replies, strict=True):
            assert all(map(np.array_equal, embeddings, [alone[i] for i in order]))


@pytest.mark.parametrize("path", ["/embedding", "/embeddings"])
def test_encoder_gives_its_last_hidden_states(server, bert, path):
    assert_agrees(EncoderOracle(bert), TEXTS, rows_of(server, TEXTS, path))


def test_encoders_vectors_are_the_same_whatever_shares_their_step(server):
    assert_exact_in_company(server, TEXTS, [rows_of(server, text)[0] for text in TEXTS])


@pytest.mark.parametrize(
    "device, host",
    [("cuda", "emulator"), ("vulkan", "lavapipe"), ("reference", None), ("cpu,cpu", None)],
)
def test_other_devices_agree(build, bert, request, device, host):
    variables = request.getfixturevalue(host) | {"PAGODA_GPU_WITHOUT": "self-check"} if host else {}
    texts, flags = ["the quick", "a " * 20], ("-c", 32, "-b", 32, "--device", device)
    with Validated(build, "-m", bert, "--pooling", "none", *flags, **variables) as server:
        assert_agrees(EncoderOracle(bert), texts, rows_of(server, texts))


def test_decoder_gives_them_over_several_steps_and_past_its_cache(build, tmp_path):
    folder = write_llama_folder(tmp_path / "decoder", llama_tensors())
    texts = ["H", "A longer text. " * 9, "A longer text. " * 9 + "And more."]
    with Server(build, "-m", folder, *UNPOOLED, "-b", 50) as server:
        alone = [rows_of(server, text)[0] for text in texts]
        server.json("/v1/completions", {"prompt": texts[2], "max_tokens": 2})
        assert_exact_in_company(server, texts, alone)
    assert np.array_equal(alone[1], alone[2][: len(alone[1])])
    oracle = EncoderOracle(folder, transformers.LlamaModel, lambda text: list(text.encode()))
    assert_agrees(oracle, texts, alone, 5 * TOLERANCE)


def test_dense_module_applies_to_each_vector(build, tmp_path):
    add_dense(write_encoder(tmp_path, "bert"), 2, (WIDTH, 21))
    with Server(build, "-m", add_modules(tmp_path, "mean_tokens", "Dense"), *UNPOOLED) as server:
        [rows] = rows_of(server, "a b")
    matrix = load_file(tmp_path / "2_Dense/model.safetensors")["linear.weight"]
    np.testing.assert_allclose(rows, EncoderOracle(tmp_path).run("a b") @ matrix.T, atol=TOLERANCE)


def test_fields_apply_to_each_vector(server):
    [rows] = rows_of(server, "a b")
    assert np.array_equal(rows_of(server, "a b", embd_normalize=2)[0], rows)
    assert np.array_equal(rows_of(server, "a b", dimensions=5)[0], rows[:, :5])
    [scaled] = rows_of(server, "a b", normalize=True)
    np.testing.assert_allclose(scaled, rows / np.linalg.norm(rows, axis=1)[:, None], atol=1e-6)
    [item] = server.json("/embedding", {"content": "a b", "encoding_format": "base64"})
    unpacked = [np.frombuffer(base64.b64decode(row), "<f4") for row in item["embedding"]]
    assert np.array_equal(unpacked, rows)
    assert rows_of(server, "a " * CONTEXT, truncate=True)[0].shape == (CONTEXT, WIDTH)


@pytest.mark.parametrize("path", ["/v1/embeddings", "/api/embed", "/api/embeddings", "/v1/score"])
def test_routes_for_pooled_vectors_refuse(server, path):
    body = {"input": "a", "prompt": "a", "queries": "a", "documents": "b"}
    assert "is for /embedding, since --pooling none" in str(server.json(path, body, 400)["error"])


def test_vectors_past_the_budget_are_refused_before_any_work(server):
    before = server.wait_until_idle()["pagoda_computed_tokens_total"]
    error = server.json("/embedding", {"input": [TEXTS[2]] * 30}, 413)["error"]
    assert "--request-memory" in error["message"]
    assert server.wait_until_idle()["pagoda_computed_tokens_total"] == before
    assert len(rows_of(server, [TEXTS[2]] * 15)) == 15
