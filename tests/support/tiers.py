"""A pytest plugin that leaves out the tests above the tier that `--tier` names.

Each tier is named for its make target, and includes those before it:

    check   quick, with tiny models and the packages of requirements-check.txt
    test    what CI runs; a Python test without a marker is here
    full    too slow for CI

A test names its tier with `@pytest.mark.tier("full")`, and a file with `pytestmark`. Where several
markers apply to one test, the highest counts.
"""

import sys

import pytest

TIERS = ["check", "test", "full"]
# The modules that only requirements.txt brings, or that download models.
NOT_IN_CHECK = [
    "torch",
    "transformers",
    "huggingface_hub",
    "playwright",
    "agents",
    "kubernetes_validate",
]


def pytest_addoption(parser):
    parser.addoption("--tier", choices=TIERS, default="test", help="the highest tier to run")


def pytest_configure(config):
    config.addinivalue_line("markers", f"tier(name): one of {', '.join(TIERS)}")
    if config.option.tier == "check":
        # Importing these now fails, as it does where they are not installed.
        sys.modules.update(dict.fromkeys(NOT_IN_CHECK))


def pytest_ignore_collect(collection_path, config):
    """`check` imports only the files that have a test for it, since the others may need torch."""
    if config.option.tier != "check":
        return None
    files = [*collection_path.rglob("test_*.*")] if collection_path.is_dir() else [collection_path]
    return None if any(map(has_tests_for_check, files)) else True


def has_tests_for_check(path):
    return path.suffix == ".c" or path.suffix == ".py" and 'tier("check")' in path.read_text()


def rank_of(item):
    names = [marker.args[0] for marker in item.iter_markers("tier")] or ["test"]
    if unknown := set(names) - set(TIERS):
        raise pytest.UsageError(f"{item.nodeid}: {unknown.pop()!r} is not one of {TIERS}")
    return max(map(TIERS.index, names))


def pytest_collection_modifyitems(config, items):
    limit = TIERS.index(config.option.tier)
    config.hook.pytest_deselected(items=[item for item in items if rank_of(item) > limit])
    items[:] = [item for item in items if rank_of(item) <= limit]


@pytest.fixture(scope="session")
def tier(pytestconfig):
    """The tier of this run, for a test that tries more cases in a higher one."""
    return pytestconfig.option.tier
