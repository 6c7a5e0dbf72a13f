"""/v1/embeddings, with small random models."""

import functools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from support.adapters import write_adapter
from support.encoders import (
    CONTEXT,
    SHAPE,
    WIDTH,
    EncoderOracle,
    add_modules,
    least_cosine,
    vectors_of,
    write_encoder,
    write_encoder_gguf,
)
from support.gpus import Validated
from support.random_models import edit_config
from support.server import Server, code_of, failure_of, reply_of, wait_until
from support.tiny_models import llama_tensors, write_llama_folder
from support.tokenizer_driver import varied_texts

EMBEDDINGS = "/v1/embeddings"
TEXTS = [*varied_texts(7, 12), "a " * (CONTEXT - 2)]
POOLS = {
    "mean_tokens": lambda rows: rows.mean(axis=0),
    "cls_token": lambda rows: rows[0],
    "lasttoken": lambda rows: rows[-1],
}
# Keys and values are rounded to 11 bits.
TOLERANCE = 2e-3


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda family: write_encoder(tmp_path_factory.mktemp(family), family))


@pytest.fixture
def bert(folder_of, tmp_path):
    """A copy, for a test to change."""
    return shutil.copytree(folder_of("bert"), tmp_path / "bert")


@pytest.fixture(scope="module")
def server(build, folder_of, tmp_path_factory):
    folder = shutil.copytree(folder_of("bert"), tmp_path_factory.mktemp("served") / "bert")
    with Server(build, "-m", add_modules(folder, "mean_tokens", "Normalize"), "-t", 2) as server:
        yield server


def expect(oracle, mode, texts=TEXTS):
    return np.array([POOLS[mode](oracle.run(text)) for text in texts])


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
@pytest.mark.parametrize("mode, pooling", [("mean_tokens", "MEAN"), ("cls_token", "CLS")])
def test_folder_and_gguf_agree_with_transformers(build, folder_of, tmp_path, family, mode, pooling):
    folder = add_modules(shutil.copytree(folder_of(family), tmp_path / "folder"), mode)
    file = write_encoder_gguf(tmp_path / "m.gguf", folder, pooling)
    oracle = EncoderOracle(folder)
    oracle.tokenizer.enable_truncation(CONTEXT)
    wanted = expect(oracle, mode)
    with Server(build, "-m", folder, "-m", file) as server:
        np.testing.assert_allclose(
            vectors_of(server, TEXTS, model="folder", truncate=True), wanted, atol=TOLERANCE
        )
        wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
        np.testing.assert_allclose(
            vectors_of(server, TEXTS, model="m.gguf", truncate=True), wanted, atol=TOLERANCE / 10
        )


@pytest.mark.parametrize(
    "device, host",
    [("cuda", "emulator"), ("vulkan", "lavapipe"), ("reference", None), ("cpu,cpu", None)],
)
def test_other_devices_agree_and_are_exact(build, bert, request, device, host):
    variables = request.getfixturevalue(host) | {"PAGODA_GPU_WITHOUT": "self-check"} if host else {}
    texts = ["", "the quick", "a " * 20]
    with Validated(
        build, "-m", bert, "-c", 32, "-b", 32, "--device", device, **variables
    ) as server:
        vectors = vectors_of(server, texts)
        assert (vectors_of(server, texts[1:2]) == vectors[1]).all()
    np.testing.assert_allclose(
        vectors, expect(EncoderOracle(bert), "mean_tokens", texts), atol=TOLERANCE
    )


def test_vector_is_the_same_whatever_shares_its_step(build, bert):
    flags = "-m", bert, "--quantize", "q8_0"
    with Server(build, *flags, "-t", 1, "-np", 1) as server:
        alone = vectors_of(server, TEXTS)
    with Server(build, *flags, "-t", 3) as server, ThreadPoolExecutor() as pool:
        orders = [np.random.default_rng(seed).integers(len(TEXTS), size=40) for seed in range(4)]
        replies = pool.map(lambda order: vectors_of(server, [TEXTS[i] for i in order]), orders)
        for order, vectors in zip(orders, replies, strict=True):
            assert (vectors == alone[order]).all()
        metrics = server.wait_until_idle()
        assert metrics["pagoda_computed_tokens_total"] == metrics["pagoda_prompt_tokens_total"]


def test_inputs_that_wait_share_one_step(build, bert):
    with Server(build, "-m", bert) as server:
        server.json("/sleep?level=1", {})
        assert vectors_of(server, ["the quick"] * 30).shape == (30, WIDTH)
        assert server.metrics()["pagoda_steps_total"] == 1


@pytest.mark.parametrize("has_head", [True, False])
def test_decoder_pools_by_its_last_token(build, tmp_path, has_head):
    tensors = {
        name: value
        for name, value in llama_tensors().items()
        if has_head or name != "output.weight"
    }
    folder = add_modules(write_llama_folder(tmp_path / "decoder", tensors), "lasttoken")
    texts = ["Hi", "A longer text. " * 9, "A longer text. " * 9 + "And more."]
    with Server(build, "-m", folder, "-b", 50) as server:
        vectors = vectors_of(server, texts)
        assert (vectors_of(server, texts) == vectors).all()
        assert server.metrics()["pagoda_cached_tokens_total"] >= 2 * 128
        assert server.request("POST", "/v1/completions", {"prompt": "Hi"}).status == (
            200 if has_head else 400
        )
    oracle = EncoderOracle(folder, transformers.LlamaModel, lambda text: list(text.encode()))
    np.testing.assert_allclose(vectors, expect(oracle, "lasttoken", texts), atol=5 * TOLERANCE)


def test_chat_model_embeds_only_when_told_how(build, tiny, tiny_server):
    assert (
        "--pooling last" in tiny_server.json(EMBEDDINGS, {"input": "Hi"}, 400)["error"]["message"]
    )
    with Server(build, "-m", tiny, "--embeddings", "--pooling", "last") as server:
        assert np.linalg.norm(vectors_of(server, "Hi")) == pytest.approx(1)


def test_adapter_of_an_encoder_agrees_with_peft(build, bert, tmp_path):
    oracle = EncoderOracle(bert)
    oracle.model = write_adapter(tmp_path / "a", oracle.model, targets="all-linear")
    with Server(build, "-m", bert, "--lora", f"a={tmp_path / 'a'}") as server:
        np.testing.assert_allclose(
            vectors_of(server, TEXTS, model="a"), expect(oracle, "mean_tokens"), atol=TOLERANCE
        )


def test_each_form_of_input_and_output_gives_the_same(server):
    (vector,) = vectors_of(server, "the quick")
    ids = server.json("/tokenize", {"prompt": "the quick"})["tokens"]
    for given in (ids, [ids], ["the quick"]):
        assert (vectors_of(server, given) == vector).all()
    reply = server.client.embeddings.create(model="any", input=["the quick"])  # asks for base64
    assert (np.float32(reply.data[0].embedding) == vector).all()
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == (
        "bert",
        len(ids),
        len(ids),
    )
    short = vectors_of(server, "the quick", dimensions=10)
    assert least_cosine(short, [vector[:10]]) == pytest.approx(1) == np.linalg.norm(short)


def test_reply_follows_the_description(server, validate):
    validate(server.json(EMBEDDINGS, {"input": ["a", "b"]}), "CreateEmbeddingResponse")


def test_long_input_is_refused_with_its_index_or_cut(server):
    error = server.json(EMBEDDINGS, {"input": ["a", "a " * CONTEXT]}, 400)["error"]
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input[1]")
    assert f"makes {CONTEXT + 2} tokens, and the model takes {CONTEXT}" in error["message"]
    assert (vectors_of(server, "a " * 10**6, truncate=True) == vectors_of(server, TEXTS[-1])).all()
    assert (
        vectors_of(server, "a " * 9, truncate_prompt_tokens=5) == vectors_of(server, "a a a")
    ).all()


def test_length_is_the_models_own_unless_another_is_asked_for(build, bert):
    (bert / "sentence_bert_config.json").write_text('\ufeff{"max_seq_length": 20}\r\n')
    for flags, length in [((), 20), (("-c", 8192, "-b", 16, "--kv-type", "q4"), CONTEXT)]:
        with Server(build, "-m", bert, *flags) as server:
            assert (
                server.json(EMBEDDINGS, {"input": "a " * 999, "truncate": True})["usage"][
                    "total_tokens"
                ]
                == length
            )


@pytest.mark.parametrize(
    "body, param",
    [
        ({}, "input"),
        ({"input": []}, "input"),
        ({"input": 3}, "input"),
        ({"input": ["a", None]}, "input[1]"),
        ({"input": [[2, 3], [2, 601, 3]]}, "input[1]"),
        ({"input": [1, "a"]}, "input"),
        ({"input": ["a"] * 2049}, "input"),
        ({"input": "a", "dimensions": WIDTH + 1}, "dimensions"),
        ({"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ({"input": "a", "truncate_prompt_tokens": 0}, "truncate_prompt_tokens"),
        ({"input": "a", "embd_normalize": 1}, "embd_normalize"),
    ],
)
def test_bad_request_names_its_field(server, body, param):
    assert server.json(EMBEDDINGS, body, 400)["error"]["param"] == param


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions", "/v1/rerank"])
def test_other_routes_name_the_right_one(server, path):
    assert "is for /v1/embeddings" in server.json(path, {}, 400)["error"]["message"]


def test_reply_counts_by_its_encoding_before_any_work(build, tmp_path, monkeypatch):
    monkeypatch.setitem(SHAPE, "hidden_size", 768)
    folder, body = write_encoder(tmp_path, "bert"), {"input": ["a"] * 256}
    with Server(build, "-m", folder, "-t", 1, "--request-memory", "4M") as server:
        assert "--request-memory" in server.json(EMBEDDINGS, body, 413)["error"]["message"]
        assert server.metrics()["pagoda_steps_total"] == 0
        assert len(server.json(EMBEDDINGS, body | {"encoding_format": "base64"})["data"]) == 256


def test_full_queue_refuses_and_an_abort_gives_it_all_back(build, bert):
    with Server(build, "-m", bert, "-t", 1, "--device", "reference") as server:
        connections = [server.send(EMBEDDINGS, {"input": ["a " * 40] * 2048}) for _ in range(8)]
        wait_until(lambda: server.metrics()["pagoda_requests_waiting"] > 7 * 2048)
        assert code_of(server.request("POST", EMBEDDINGS, {"input": "a"})) == (429, "queue_full")
        connections.pop().close()
        server.json("/sleep?mode=abort", {})
        for connection in connections:
            assert reply_of(connection, 503)["error"]["code"] == "model_unavailable"
        server.wait_until_idle()
        assert vectors_of(server, "a").shape == (1, WIDTH)


@pytest.mark.parametrize(
    "change, cause",
    [
        (
            lambda folder: add_modules(folder, "max_tokens"),
            'pooling "pooling_mode_max_tokens" is not',
        ),
        (
            lambda folder: add_modules(folder, "cls_token", "LSTM"),
            'models.LSTM" is not supported',
        ),
        (
            lambda folder: shutil.rmtree(add_modules(folder, "cls_token") / "1_Pooling"),
            "no 1_Pooling/config.json",
        ),
        (
            lambda folder: edit_config(folder, position_embedding_type="relative_key"),
            '"relative_key" is not',
        ),
    ],
)
def test_model_that_would_give_other_vectors_is_refused(build, bert, change, cause):
    change(bert)
    assert cause in failure_of(build, "-m", bert)
