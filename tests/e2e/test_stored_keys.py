"""The keys under which a model's pages are stored outlast changes to pagoda."""

from support.server import Server
from support.tiny_models import write_llama

# A new family, op or field must leave these alone. If they move, the pages that users have stored
# miss once, and the changelog has to say so.
KEYS = {
    "7ac0cd259e69842626412b73e77c10a6415a69ec05134fde26a14a2c0bbd5877",
    "92c447911d948ab45fa599a5f72e23bf71bb62caf8a424003ac1a7370b06ef15",
}


def test_keys_of_a_tiny_model_are_pinned(build, tmp_path):
    model, folder = write_llama(tmp_path / "tiny.gguf"), tmp_path / "kv"
    with Server(build, "-m", model, "--device", "cpu:portable", "--kv-dir", folder) as server:
        server.json("/v1/completions", {"prompt": list(range(35)), "max_tokens": 1})
    assert {file.name for file in folder.glob("pages-v1/*")} == KEYS
