"""Inputs that clients send to an embedder unasked: another tokenizer's ids, and long chunks."""

import pytest
from support.encoders import CONTEXT, vectors_of, write_encoder
from support.server import Server

EMBEDDINGS = "/v1/embeddings"
ADVICE = "check_embedding_ctx_length=False"
LONG = "a " * CONTEXT


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    write_encoder(folder / "bert", "bert")
    write_encoder(folder / "roberta", "xlm-roberta")
    write_encoder(folder / "rank", "bert", 1)
    (folder / "pagoda.ini").write_text(
        "models-dir = .\n"
        "[cutting]\nmodel = bert\nauto-truncate = true\n"
        "[cutting-rank]\nmodel = rank\nauto-truncate = true\n"
    )
    with Server(build, "--config", folder / "pagoda.ini", "-t", 1) as server:
        yield server


def ids_of(server, model, text):
    return server.json("/tokenize", {"model": model, "prompt": text})["tokens"]


@pytest.mark.parametrize("model", ["bert", "roberta"])
@pytest.mark.parametrize("truncate", [False, True])
def test_ids_without_the_models_frame_are_refused(server, model, truncate):
    own = ids_of(server, model, "the quick")
    for ids in (own[1:-1], own[1:], own[:-1], own[:1], own[::-1], [own[0], 100_000, own[-1]]):
        for given, param in [(ids, "input"), ([own, ids], "input[1]")]:
            body = {"model": model, "input": given, "truncate": truncate}
            error = server.json(EMBEDDINGS, body, 400)["error"]
            assert error["param"] == param and ADVICE in error["message"]


def test_ids_of_openais_tokenizer_are_refused_by_a_real_embedder(build, minilm):
    with Server(build, "-m", minilm, "-t", 1) as server:
        body = {"input": [[791, 8415, 374, 389, 279, 4950, 13]]}
        assert ADVICE in server.json(EMBEDDINGS, body, 400)["error"]["message"]
        own = ids_of(server, "any", "The cat is on the table.")
        assert (vectors_of(server, own) == vectors_of(server, "The cat is on the table.")).all()


def test_ids_that_are_cut_keep_their_last_token(server):
    ids = ids_of(server, "bert", LONG)
    cut = vectors_of(server, [ids, LONG], model="bert", truncate=True)
    assert (cut[0] == cut[1]).all()


@pytest.mark.parametrize(
    "path, body, model, cutting",
    [
        (EMBEDDINGS, {"input": LONG}, "bert", "cutting"),
        ("/v1/rerank", {"query": "a", "documents": [LONG]}, "rank", "cutting-rank"),
    ],
)
def test_long_input_names_the_setting_that_cuts_it(server, path, body, model, cutting):
    assert "--auto-truncate" in server.json(path, body | {"model": model}, 400)["error"]["message"]
    asked = server.json(path, body | {"model": model, "truncate": True})
    cut = server.json(path, body | {"model": cutting})
    assert cut | {"id": None} == asked | {"id": None, "model": cutting}
    server.json(path, body | {"model": cutting, "truncate": False}, 400)


def test_status_tells_which_models_chat(server, tiny_server):
    for name in ("bert", "rank"):
        server.json("/models/load", {"model": name})
        slots = server.json("/status")["slots"]
        assert [slot["chats"] for slot in slots if name in slot["names"]] == [False]
    assert tiny_server.json("/status")["slots"][0]["chats"] is True
