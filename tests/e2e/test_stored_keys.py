"""The keys under which a model's pages are stored outlast changes to pagoda."""

from support.server import Server
from support.tiny_models import write_llama

# A new family, op or field must leave these alone. If they move, the pages that users have stored
# miss once, and the changelog has to say so.
KEYS = {
    "61a46fd196a4c9db2fdcbf3b77bf8b334ac6eebc60b49dcfdcbcaf64361eba35",
    "634d127b1d1aef7abe0dd2a607b3533482986e495117d870f65fbeffb2d63945",
}


def test_keys_of_a_tiny_model_are_pinned(build, tmp_path):
    model, folder = write_llama(tmp_path / "tiny.gguf"), tmp_path / "kv"
    with Server(build, "-m", model, "--device", "cpu:portable", "--kv-dir", folder) as server:
        server.json("/v1/completions", {"prompt": list(range(35)), "max_tokens": 1})
    assert {file.name for file in folder.glob("pages-v1/*")} == KEYS
