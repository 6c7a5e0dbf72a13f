"""Working heads, in each of the places where a repository keeps one, draft with no flag."""

import json

import pytest
from support.draft_heads import common, mtp, write_pair
from support.fleet import COMPLETIONS, STORY, Fleet
from support.gguf_forms import folder_tensors
from support.pulling import INDEX, MODEL, REPO, files_of
from support.server import failure_of


@pytest.fixture
def drafter_of(build, client):
    """Serves the hub's model, and returns its kind of drafter once that has drafted."""

    def drafter_of(*flags, **variables):
        flags = "-hf", REPO, "--spec-draft-n-force", 2, *flags
        with Fleet(build, *flags, **client.environment, **variables) as server:
            reply = server.json(COMPLETIONS, STORY | {"temperature": 0})
            assert reply["timings"]["draft_n"] and "is not used" not in server.log
            return server.json("/props")["plan"]["drafter"]

    return drafter_of


@pytest.mark.parametrize("is_indexed", [False, True])
def test_mtp_layer_in_a_file_of_its_own(hub, drafter_of, tmp_path, is_indexed):
    folder = write_pair(tmp_path, "qwen3.5", agrees=True).model
    tensors = folder_tensors(folder)
    (folder / "model.safetensors").unlink()
    shards = {name: "mtp" if name.startswith("mtp.") else "rest" for name in tensors}
    for shard in "mtp", "rest":
        own = {name: tensor for name, tensor in tensors.items() if shards[name] == shard}
        common.save_tensors(folder, own, f"{shard}.safetensors")
    index = {name: f"{s}.safetensors" for name, s in shards.items() if is_indexed or s == "rest"}
    hub.files = files_of(folder) | {INDEX: json.dumps({"weight_map": index}).encode()}
    assert drafter_of() == "MTP"


def test_mtp_layer_beside_a_gguf_model(hub, drafter_of, tmp_path):
    folder = write_pair(tmp_path, "qwen3.5", agrees=True).model
    hub.files = {
        MODEL: mtp.write_mtp_gguf(tmp_path / "a.gguf", folder, has_mtp=False).read_bytes(),
        "mtp-m.gguf": mtp.write_mtp_gguf(tmp_path / "b.gguf", folder, has_model=False).read_bytes(),
    }
    assert drafter_of() == "MTP"


def test_assistant_in_a_repository_of_its_own(client, hub, drafter_of, tmp_path):
    model, assistant = write_pair(tmp_path, "assistant", agrees=True)
    hub.files, hub.repositories[f"{REPO}-assistant"] = files_of(model), files_of(assistant)
    assert "give it to -hfd" in client.refusal(f"{REPO}-assistant")
    assert drafter_of() == drafter_of(HF_HUB_OFFLINE="1") == "assistant"


def test_eagle3_head_has_to_be_named(build, hub, drafter_of, tmp_path):
    model, head = write_pair(tmp_path, "eagle3", agrees=True)
    hub.files, hub.repositories["other/head"] = files_of(model), files_of(head)
    assert drafter_of("-hfd", "other/head") == "EAGLE-3"
    assert "is a draft head (EAGLE-3)" in failure_of(build, "-m", head)
