"""The models and the engine, and the page as a whole."""

import re

import pytest
from playwright.sync_api import expect
from support.encoders import write_encoder
from support.fleet import COMPLETIONS, ENDLESS
from support.webui import GREETING, Chat


def test_models_sleep_and_wake(serve, visit, talker, rambler):
    server = serve(
        "-m", rambler, "-a", "one", "-m", talker, "-a", "two", "--sleep-idle-seconds", 600
    )
    chat = visit(server)
    options = chat.page.get_by_label("Model", exact=True).locator("option")
    chat.go("Models")
    card = chat.page.get_by_role("region", name="two")
    expect(card).to_contain_text("not loaded")
    card.get_by_role("button", name="Wake").click()
    expect(card).to_contain_text(
        re.compile(r"awake.*sleeps in (9|10) min.*cpu.*F32.*Memory\s*up to")
    )
    card.get_by_role("button", name="Sleep").click()
    expect(card).to_contain_text(re.compile("asleep.*weights stay in memory"))
    expect(card.get_by_role("button", name="Wake")).to_be_focused()
    card.get_by_role("button", name="Free memory").click()
    expect(card).to_contain_text(re.compile(r"Memory\s*none"))
    assert server.json("/v1/models/two")["status"] == {"value": "sleeping", "level": 2}

    card.get_by_role("button", name="Chat").click()
    expect(options).to_have_text(["one (not loaded)", "two (asleep)"])
    chat.ask("Hi")
    expect(chat.answer).to_have_text(GREETING)
    expect(options).to_have_text(["one (not loaded)", "two"])


def test_embedder_is_not_offered_for_chat(serve, visit, talker, tmp_path):
    server = serve("-m", write_encoder(tmp_path / "embed", "bert"), "-m", talker, "-a=e", "-a=t")
    server.json("/v1/embeddings", {"model": "e", "input": "Hi"})
    chat = visit(server)
    options = chat.page.get_by_label("Model", exact=True).locator("option")
    expect(options).to_have_text(["t (not loaded)"])
    chat.ask("Hi")
    expect(chat.answer).to_have_text(GREETING)
    chat.go("Models")
    for name, count in [("t", 1), ("e", 0)]:
        card = chat.page.get_by_role("region", name=name, exact=True)
        expect(card.get_by_role("button", name="Chat")).to_have_count(count)


def test_card_shows_each_share_of_a_split_model(serve, visit, rambler):
    chat = visit(serve("-m", rambler, "-a", "cut", "--device", "reference,cpu"))
    chat.go("Models")
    expect(chat.page.get_by_role("region", name="cut")).to_contain_text(
        re.compile(r"reference\s*layer 0, [\d.,]+ .iB of .*cpu:\w+\s*layer 1, ")
    )


def test_order_without_the_admin_key_says_so(serve, visit, talker):
    chat = visit(serve("-m", talker, "--admin-key", "root"))
    chat.go("Models")
    chat.button("Sleep").click()
    expect(chat.page.get_by_role("alert")).to_contain_text("needs the admin key")


def test_engine_shows_work_without_its_text(serve, visit, rambler):
    server = serve("-m", rambler, "-np", 2, "--device", "reference")
    chat = visit(server)
    chat.go("Engine")

    def region(name):
        return chat.page.get_by_role("region", name=name, exact=True)

    expect(region("Queue")).to_contain_text(re.compile(r"0\s*running"))
    with server.send(COMPLETIONS, ENDLESS | {"prompt": "My secret. " * 5, "n": 3}):
        expect(region("Requests").locator("tbody tr")).to_contain_text(
            ["writing", "writing", "waiting"]
        )
        expect(region("Queue")).to_contain_text(re.compile(r"2\s*running\s*1\s*waiting"))
        expect(region("KV pool")).to_contain_text(re.compile(r"[1-9]\d* shared"))
        expect(region("Answers").locator("strong")).to_have_text(re.compile("[1-9]"))
        expect(region("Time to first token").locator("strong")).to_have_text(re.compile(r"\d m?s"))
        expect(region("Cache tiers")).to_contain_text("48 of 110 prompt tokens")
        assert "secret" not in chat.page.content()
    expect(region("Requests")).to_contain_text("None is running")


def test_first_load_is_small_and_all_from_the_server(new_context, server):
    page, responses = new_context().new_page(), []
    page.on("response", lambda response: responses.append(response))
    chat = Chat(page, server)
    chat.ask("Hi")
    assert all(each.url.startswith(chat.url) and each.ok for each in responses)
    assert 20_000 < sum(int(each.headers.get("content-length", 0)) for each in responses) < 200_000


@pytest.mark.parametrize("width, scheme", [(320, "dark"), (2200, "light")])
def test_every_view_fits_and_every_control_has_a_name(visit, server, width, scheme):
    chat = visit(server, viewport={"width": width, "height": 700}, color_scheme=scheme)
    page = chat.page
    chat.ask("Essay! " + "x" * 200)
    red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (red < 64) == (scheme == "dark")
    devtools = page.context.new_cdp_session(page)
    controls = {
        "button",
        "link",
        "textbox",
        "searchbox",
        "combobox",
        "switch",
        "spinbutton",
        "progressbar",
    }
    for view in ("Chat", "Models", "Engine", "Settings"):
        if view == "Settings":
            chat.button(view).click()
        elif view != "Chat":
            if chat.button("Menu").is_visible():
                chat.button("Menu").click()
            chat.go(view)
        nodes = [
            node
            for node in devtools.send("Accessibility.getFullAXTree")["nodes"]
            if node.get("role", {}).get("value") in controls
        ]
        assert nodes and all(node["name"]["value"] for node in nodes), view
        too_wide = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).length"
        assert not page.locator("body, .bar, #scroller, .view, dialog").evaluate_all(too_wide), view


def test_keyboard_alone_reaches_every_control(chat):
    keyboard = chat.page.keyboard
    expect(chat.box).to_be_focused()
    keyboard.type("Essay!\n")
    chat.wait(1)
    chat.page.evaluate("addEventListener('focusin', (event) => (event.target.reached = true))")
    controls = chat.page.locator(":is(button, a, input, select, textarea, summary):visible")
    for _ in range(controls.count() + 8):
        keyboard.press("Tab")
    assert (
        controls.evaluate_all(
            "(all) => all.filter((each) => !each.reached).map((each) => each.outerHTML)"
        )
        == []
    )
