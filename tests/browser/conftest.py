"""Chromium, and servers for it."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.server import Server
from support.webui import HOST, Chat, launch, write_rambler, write_talker


@pytest.fixture(scope="module")
def browser_flags():
    return ()


# Playwright holds the thread's event loop, which other tests need.
@pytest.fixture(scope="module")
def browser(browser_flags):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield launch(playwright, *browser_flags)


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    return write_talker(tmp_path_factory.mktemp("talker") / "talker.gguf")


@pytest.fixture(scope="session")
def rambler(tmp_path_factory):
    return write_rambler(tmp_path_factory.mktemp("rambler") / "rambler.gguf")


@pytest.fixture
def serve(build):
    with contextlib.ExitStack() as stack:
        yield lambda *flags: stack.enter_context(
            Server(build, "-t", 1, "--allowed-hosts", HOST, *flags)
        )


@pytest.fixture
def new_context(browser, serve):
    """Each is a browser of its own. An uncaught error or a breach of the policy fails the test."""
    contexts, problems = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            problems.append(message.text)

    def new(**options):
        contexts.append(browser.new_context(**options))
        contexts[-1].on("weberror", lambda error: problems.append(error.error.stack))
        contexts[-1].on("console", note)
        return contexts[-1]

    yield new
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def visit(new_context):
    return lambda server, **options: Chat(new_context(**options).new_page(), server)


@pytest.fixture
def server(serve, talker):
    return serve("-m", talker, "--log-prompts")


@pytest.fixture
def chat(visit, server):
    return visit(server)


@pytest.fixture
def rambling(serve, rambler):
    """A server whose answers go on for minutes, ever more slowly."""
    return serve("-m", rambler, "--ignore-eos", "--device", "reference")
