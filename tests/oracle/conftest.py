"""What the tests of tokenizers share."""

import pytest
from support.tokenizer_driver import TokenizerDriver
from support.trained_tokenizers import train_on_bytes, train_on_characters


@pytest.fixture
def driver(build, tmp_path):
    return TokenizerDriver(build, tmp_path)


@pytest.fixture(scope="session")
def byte_model():
    return train_on_bytes()


@pytest.fixture(scope="session")
def character_model():
    return train_on_characters()
