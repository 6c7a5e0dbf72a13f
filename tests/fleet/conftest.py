"""What the tests of replicas share."""

import pytest
from support.services import Redis
from support.tiny_models import write_llama


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("fleet") / "tiny.gguf", context_size=1 << 18)


@pytest.fixture
def redis():
    with Redis() as store:
        yield store
