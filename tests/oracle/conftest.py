"""What the tests of checkpoints, schemas and tokenizers share."""

import pytest
from support.checkpoint_tool import Tool
from support.grammar_driver import run_grammars, write_vocabulary
from support.templates import Renderer
from support.tokenizer_driver import TokenizerDriver
from support.trained_tokenizers import train_on_bytes, train_on_characters


@pytest.fixture
def tool(build):
    return Tool(build)


@pytest.fixture(scope="session")
def run(build, tmp_path_factory):
    """Sends requests to the grammar driver."""
    model = write_vocabulary(tmp_path_factory.mktemp("schema") / "vocabulary.gguf")
    return lambda requests: run_grammars(build, model, requests)


@pytest.fixture
def renderer(build, tmp_path):
    return Renderer(build, tmp_path)


@pytest.fixture
def driver(build, tmp_path):
    return TokenizerDriver(build, tmp_path)


@pytest.fixture(scope="session")
def byte_model():
    return train_on_bytes()


@pytest.fixture(scope="session")
def character_model():
    return train_on_characters()
