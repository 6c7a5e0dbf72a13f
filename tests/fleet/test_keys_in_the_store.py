"""API keys, and the store that replicas share."""

from support.keys import cached_count
from support.server import Server


def test_replica_finds_only_the_same_keys_pages(build, model, redis):
    def replica(keys):
        return Server(build, "-m", model, "-t", 1, "--kv-store", redis.url, "--api-key", keys)

    body = {"prompt": "Only for Ann. " * 5, "max_tokens": 1}
    with replica("ann,bob") as first, replica("bob,cat,ann") as second:
        assert cached_count(first, "ann", body | {"prefill_only": True}) == 0
        assert [cached_count(second, key, body) for key in ("bob", "cat", "ann")] == [0, 0, 64]
