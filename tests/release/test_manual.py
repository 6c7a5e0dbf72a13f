"""The manual's links, and the files, functions and types that it names."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.tier("check")

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
LAYERS = ["base", "config", "engine", "kernels", "server"]
PATH = rf"(?<![\w/.])(?:{'|'.join(LAYERS)}|packaging|tests|webui)/(?:[\w/.-]*[\w/])?"


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)
    for path in re.findall(PATH, text):
        assert (ROOT / path).exists(), path


def test_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text())
    assert set(linked) == {page.name for page in (ROOT / "docs").glob("*.md")}


def source_of(paths):
    """The C code in these files and folders."""
    places = [ROOT / path for path in paths]
    files = [
        file for place in places for file in (place.rglob("*.[ch]") if place.is_dir() else [place])
    ]
    return "\n".join(file.read_text() for file in files)


def undefined_functions(text, source):
    """Those that `text` writes as `name()`. Only a definition or declaration is not indented."""
    known = re.findall(r"^\w[\w *]*?(\w+)\(", source, re.MULTILINE)
    return set(re.findall(r"`(\w+)\(\)`", text)) - set(known)


def test_architecture_names_real_functions_and_types():
    source = source_of(LAYERS)
    assert not undefined_functions(ARCHITECTURE, source)
    types = re.findall(r"`([A-Z][a-z]\w*)`", ARCHITECTURE)
    assert types
    assert not [name for name in types if not re.search(rf"(}}|typedef .*) {name};", source)]


def test_each_stage_of_the_request_names_the_files_of_its_functions():
    section = ARCHITECTURE.partition("## One request, function by function")[2].split("\n## ")[0]
    stages = re.findall(r"^\d+\. .*(?:\n +.*)*", section, re.MULTILINE)
    assert stages
    for stage in stages:
        assert "()`" in stage
        assert not undefined_functions(stage, source_of(re.findall(PATH, stage))), stage
