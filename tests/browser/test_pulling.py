"""Pulling and removing models in the page, from a mock of Ollama's registry."""

import re

import pytest
from playwright.sync_api import expect
from support.mock_registry import MockRegistry
from support.ollama_store import write_model
from support.server import Server
from support.webui import GREETING, HOST, Chat


@pytest.fixture
def registry(talker):
    with MockRegistry() as registry:
        registry.add("talker", model=talker.read_bytes())
        yield registry


@pytest.fixture
def serve_downloads(build, registry, tmp_path):
    """Each cache that the server looks into is the test's own."""
    names = "HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "LLAMA_CACHE", "OLLAMA_MODELS"
    variables = {name: str(tmp_path / name) for name in names}
    variables |= {"HF_ENDPOINT": registry.url, "HF_HUB_OFFLINE": ""}
    flags = "-t", 1, "--allowed-hosts", HOST, "--ollama-registry", registry.url
    return lambda *more: Server(build, *flags, *more, **variables)


def pull(chat, name):
    chat.page.get_by_label("Pull a model").fill(name)
    chat.button("Pull").click()


def remove(chat, name, is_sure=True):
    chat.page.once("dialog", lambda dialog: dialog.accept() if is_sure else dialog.dismiss())
    chat.page.get_by_role("region", name=name).get_by_role("button", name="Remove").click()


def test_a_model_is_pulled_used_and_removed_under_a_prefix(serve_downloads, new_context):
    with serve_downloads("--api-prefix", "/llm", "--admin-key", "a") as server:
        chat = Chat(new_context().new_page(), server, "llm/")
        chat.go("Models")
        pull(chat, "talker")
        form = chat.page.locator("#pull")
        expect(form).to_contain_text("need the admin key")
        form.get_by_role("button", name="Enter the key").click()
        chat.page.keyboard.type("a")
        chat.page.keyboard.press("Escape")
        pull(chat, "absent")
        expect(form.get_by_role("alert")).to_contain_text("absent")
        pull(chat, "talker")
        card = chat.page.get_by_role("region", name="talker:latest")
        expect(card).to_be_visible()
        remove(chat, "talker:latest", is_sure=False)
        card.get_by_role("button", name="Chat").click()
        chat.ask("Hi")
        expect(chat.answer).to_have_text(GREETING)
        chat.go("Models")
        remove(chat, "talker:latest")
        expect(chat.page.get_by_text("The server has no models.")).to_be_visible()


def test_a_pull_shows_progress_and_is_cancelled(serve_downloads, visit, registry):
    with serve_downloads() as server:
        chat = visit(server)
        chat.go("Models")
        registry.faults = ["pause"]
        pull(chat, "talker")
        form = chat.page.locator("#pull")
        expect(form).to_contain_text(re.compile(r"pulling \w+: \d+ B of \d+ B"))
        form.get_by_role("button", name="Cancel").click()
        expect(form).to_contain_text("Cancelled.")
        server.wait_for_metrics(http_requests_active=0)
        assert server.json("/api/tags")["models"] == []


def test_a_model_of_ollamas_has_no_remove_button(serve_downloads, visit, talker, tmp_path):
    write_model(tmp_path / "OLLAMA_MODELS", "theirs", talker)
    with serve_downloads() as server:
        chat = visit(server)
        chat.go("Models")
        card = chat.page.get_by_role("region", name="theirs:latest")
        expect(card.get_by_role("button", name="Wake")).to_be_visible()
        expect(card.get_by_role("button", name="Remove")).to_have_count(0)
