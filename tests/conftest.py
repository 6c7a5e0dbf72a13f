"""Fixtures for every Python test."""

import functools
import os
import re
from pathlib import Path

import pytest
from support.c_programs import Case, build_folder
from support.server import is_sanitized

# PyTorch's threads spin while they wait, which starves what runs beside them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# For programs that inherit this environment; `environment` of support/server.py says why.
os.environ.setdefault("PAGODA_GPU_WITHOUT", "self-check")

ROOT = Path(__file__).resolve().parent.parent
os.environ.setdefault(
    "TSAN_OPTIONS", f"suppressions='{ROOT}/tests/support/thread_suppressions.txt'"
)


@pytest.fixture(scope="session")
def build(pytestconfig):
    """The build folder under test: `build/`, or the one that PAGODA_TEST_BUILD names."""
    return build_folder(pytestconfig)


@pytest.fixture(scope="session")
def testdata():
    """Other people's test files, which are kept beside the checkout and not in it."""
    folder = Path(os.environ.get("PAGODA_TEST_DATA", ROOT.parent / "shared" / "testdata"))
    if not folder.is_dir():
        pytest.skip(f"other projects' test data is not in {folder}; see PAGODA_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def sanitized(build):
    """Whether the build under test has a sanitizer, which changes its memory use and its speed."""
    return is_sanitized(build)


@pytest.fixture(scope="session")
def emulator(build):
    """The variables that make tests/emulator a program's NVIDIA driver."""
    folder = build / "tests" / "emulator"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("the GPU emulator needs nvcc, and does not run under ThreadSanitizer")
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0"}


# Every C program runs under AddressSanitizer, and these under ThreadSanitizer.
THREAD_PROGRAMS = {"exact", "chat", "store", "steps", "log_sink", "quotas"}

REAL_MODELS = {
    "smollm",
    "tool_model",
    "smolvlm",
    "gpt2",
    "granite",
    "granite_moe",
    "default_model",
    "minilm",
    "multilingual_minilm",
    "mpnet_base",
    "modern_bert_base",
    "cross_encoder",
    "whisper_tiny",
    "whisper_base",
}


def pytest_xdist_auto_num_workers(config):
    """One for each core. A single file needs none, and `-s` would show nothing of theirs."""
    is_one_file = len(config.args) == 1 and not Path(config.args[0]).is_dir()
    return 0 if is_one_file or config.option.capture == "no" else len(os.sched_getaffinity(0))


def pytest_ignore_collect(collection_path, config):
    """Importing every file takes a run under a sanitizer most of a minute."""
    mark = config.option.markexpr.partition(" and ")[0]
    if mark not in ("memory", "threads") or not collection_path.match("test_*.py"):
        return None
    return None if f"mark.{mark}" in collection_path.read_text() else True


def uses_real_model(item):
    """By a fixture, or by a parameter that names one."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
    return bool(REAL_MODELS & names)


def pytest_itemcollected(item):
    if isinstance(item, Case):
        item.add_marker("memory")
        if item.path.stem.removeprefix("test_") in THREAD_PROGRAMS:
            item.add_marker("threads")
    elif uses_real_model(item):
        item.add_marker("real_model")
        item.add_marker(pytest.mark.tier("test"))  # `make check` downloads no model


def download(repository):
    """Each file is fetched from the main branch, since mirrors may not serve commits by name."""
    from huggingface_hub import hf_hub_download, list_repo_files

    try:
        for name in list_repo_files(repository):
            if re.fullmatch(r"(1_\w+/)?[^/]+\.(json|jinja|safetensors)", name):
                hf_hub_download(repository, name)
        return Path(hf_hub_download(repository, "config.json")).parent
    except OSError as error:
        pytest.skip(f"{repository} could not be downloaded: {error}")


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real Llama-architecture chat model."""
    return download("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def default_model():
    """The one that `./run` serves."""
    return download("HuggingFaceTB/SmolLM2-360M-Instruct")


@pytest.fixture(scope="session")
def tool_model():
    """The smallest of its family that can call tools. Its template has none."""
    return download("HuggingFaceTB/SmolLM2-1.7B-Instruct")


@pytest.fixture(scope="session")
def smolvlm():
    """A real model that also takes images."""
    return download("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="session")
def gpt2():
    return download("openai-community/gpt2")


@pytest.fixture(scope="session")
def granite():
    """A real model whose own template has tools."""
    return download("ibm-granite/granite-4.0-350m")


@pytest.fixture(scope="session")
def granite_moe():
    """A real mixture of experts, of 2.7 GB."""
    return download("ibm-granite/granite-3.1-1b-a400m-instruct")


@pytest.fixture(scope="session")
def minilm():
    return download("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def mpnet_base():
    return download("sentence-transformers/all-mpnet-base-v2")


@pytest.fixture(scope="session")
def modern_bert_base():
    return download("answerdotai/ModernBERT-base")


@pytest.fixture(scope="session")
def multilingual_minilm():
    return download("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")


@pytest.fixture(scope="session")
def cross_encoder():
    return download("cross-encoder/ms-marco-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def whisper_tiny():
    return download("openai/whisper-tiny")


@pytest.fixture(scope="session")
def whisper_base():
    return download("openai/whisper-base")


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """Gives the folder of a small random model with a tower, by its name in SEEING."""
    from support.seeing_models import write_seeing_folder

    root = tmp_path_factory.mktemp("seeing")
    return functools.cache(lambda name="qwen3-vl": write_seeing_folder(root / name, name))
