"""Nothing that was typed or received is lost, and none of it becomes more than text."""

import json
import re
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.webui import ATTACH, GREETING, HOST, Chat, expect_pictures, picture_of

VERSION_1 = (Path(__file__).parents[1] / "release/0.1/chats.json").read_bytes()
EVIL = "<img src=x onerror='window.hacked = 1'>"


def test_reload_in_mid_answer_loses_nothing(visit, rambling):
    chat = visit(rambling)
    chat.send("Go")
    chat.box.fill("Half a thought")
    chat.choose(ATTACH, {"a.txt": b"kept"})
    expect(chat.button("Remove a.txt")).to_be_visible()
    expect(chat.answer).to_contain_text("Horyu-ji")
    script = "sessionStorage.seen = document.querySelectorAll('.markdown table').length"
    chat.page.evaluate(f"addEventListener('pagehide', () => {script})")
    chat.page.reload()
    expect(chat.answers).to_contain_text(["This answer was interrupted."])
    assert (
        chat.answer.locator("table").count() >= int(chat.page.evaluate("sessionStorage.seen")) > 0
    )
    expect(chat.questions.locator(".body")).to_have_text(["Go"])
    expect(chat.box).to_have_value("Half a thought")
    expect(chat.button("Remove a.txt")).to_be_visible()


def test_reload_at_the_moment_of_sending_keeps_the_chat_whole(chat, visit):
    chat.ask("One")
    chat.box.fill("Two")
    with chat.page.expect_navigation():
        chat.page.evaluate("document.forms.composer.requestSubmit(), location.reload()")
    expect(chat.questions.locator(".body")).to_have_text(["One", "Two"])
    other = visit(chat.server)
    other.choose("Import", {"chats.json": chat.export()})
    expect(other.chats).to_have_text(["One"])


def test_draft_outlasts_another_tab_and_an_edit_is_not_dropped_unasked(chat):
    chat.box.fill("Mine")
    other = Chat(chat.page.context.new_page(), chat.server)
    other.ask("Theirs")
    chat.page.reload()
    expect(chat.box).to_have_value("Mine")
    other.button("Edit").click()
    other.box.fill("Rewritten")
    other.box.press("Escape")  # and Playwright answers the question with no
    expect(other.box).to_have_value("Rewritten")


def test_server_goes_away_and_comes_back(serve, visit, rambler, talker):
    server = serve("-m", rambler, "--ignore-eos", "--device", "reference", "--drain-seconds", 0)
    chat = visit(server)
    chat.send("Go")
    expect(chat.answer).to_contain_text("Horyu-ji")
    assert server.stop(signal.SIGINT) == 0
    expect(chat.page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    expect(chat.answers.last.locator(".problem")).to_be_visible()
    expect(chat.answer).to_contain_text("Horyu-ji")
    chat.ask("Are you there?")
    expect(chat.answers.last).to_contain_text("The server cannot be reached.")

    serve("-m", talker, "--port", server.address[1])
    expect(chat.page.get_by_role("alert")).to_be_hidden()
    chat.button("Regenerate").last.click()
    expect(chat.answer).to_have_text(GREETING)
    expect(chat.questions.locator(".body")).to_have_text(["Go", "Are you there?"])


def test_wrong_key_is_named_and_can_be_put_right(serve, visit, talker):
    chat = visit(serve("-m", talker, "--api-key", "sesame", "--log-prompts"))
    chat.set({"API key": "barley"})
    expect(chat.page.get_by_role("alert")).to_have_text("The API key is missing or wrong.")
    chat.ask("Hi")
    expect(chat.answers.last).to_contain_text("The API key is missing or wrong.")
    chat.button("Enter the key").click()
    expect(chat.page.get_by_label("API key")).to_be_focused()
    chat.page.get_by_label("API key").fill(" sesame ")
    chat.page.keyboard.press("Escape")
    expect(chat.page.get_by_role("alert")).to_be_hidden()
    chat.ask("Ho")
    expect(chat.answer).to_have_text(GREETING)
    assert r"user\nHi\n\nHo<|im_end|>" in chat.server.log


def test_search_rename_and_delete(chat):
    for text in ("Essay!", "Hi"):
        chat.go("New chat")
        chat.ask(text)
    chat.page.get_by_label("Search chats").fill("horyu TOWERS")
    expect(chat.chats).to_have_text(["Essay!"])
    chat.page.get_by_label("Search chats").fill("")
    chat.button("Rename, export or delete Essay!").click()
    chat.page.keyboard.type("Roofs\n")
    chat.page.on("dialog", lambda dialog: dialog.accept())
    chat.button("Rename, export or delete Hi").click()
    chat.button("Delete").click()
    expect(chat.answers).to_have_count(0)
    other = Chat(chat.page.context.new_page(), chat.server)
    expect(other.chats).to_have_text(["Roofs"])


def test_two_tabs_add_to_one_chat(chat):
    chat.ask("One")
    other = Chat(chat.page.context.new_page(), chat.server)
    other.chats.click()
    other.wait(1)
    other.ask("Two")
    chat.wait(2)
    chat.ask("Three")
    other.page.reload()
    expect(other.questions.locator(".body")).to_have_text(["One", "Two", "Three"])


def test_export_comes_back_whole_in_another_browser(chat, visit):
    chat.choose(ATTACH, {"a.txt": b"kept"})
    chat.ask("Essay!")
    chat.button("Regenerate").click()
    expect(chat.answers.last).to_contain_text(re.compile(r"2/2.* of 131,072"))
    exported = chat.export()
    other = visit(chat.server)
    for data in (exported, b"\xef\xbb\xbf" + exported.replace(b"\n", b"\r\n")):
        other.choose("Import", {"chats.json": data})
        expect(other.page.get_by_text("Imported 1 chat")).to_be_visible()
        other.page.reload()
    expect(other.chats).to_have_text(["Essay!"])
    assert json.loads(other.export()) == json.loads(exported)


def migrated(file):
    """An export of version 1, as version 2 writes it."""
    for conversation in file["conversations"]:
        for message in conversation["messages"]:
            message["pictures"] = []
    return file | {"version": 2, "pictures": []}


def test_version_1_opens(chat):
    chat.choose("Import", {"old.json": VERSION_1})
    chat.chats.click()
    expect(chat.answers.first).to_contain_text(re.compile(r"Calls weather.*Lima"))
    expect(chat.answers.last).to_contain_text(re.compile(r"It is mild\..*2/2"))
    assert json.loads(chat.export()) == migrated(json.loads(VERSION_1))


# What release 0.1 does. Its tab stays open, and lets go of the database when asked.
STORE_AS_VERSION_1 = """async ([conversations, records]) => {
  const request = indexedDB.open("pagoda", 1);
  request.onupgradeneeded = () => {
    const table = request.result.createObjectStore("conversations", { keyPath: "id" });
    for (const conversation of conversations) table.put(conversation);
  };
  await new Promise((resolve) => (request.onsuccess = resolve));
  window.database = request.result;
  database.onversionchange = () => database.close();
  for (const [name, value] of Object.entries(records))
    localStorage.setItem(`pagoda.1.${name}`, JSON.stringify(value));
}"""


def test_what_version_1_stored_opens_and_takes_pictures(new_context, server):
    file = json.loads(VERSION_1)
    [whole] = file["conversations"]
    *stored, rescued = whole["messages"]
    shelved = {"content": "Shelved", "files": [{"name": "a.txt", "text": "kept"}]}
    edit = {"content": "Is it cold?", "files": [], "editing": "m1", "original": "Is it cold?"}
    records = {
        "settings": {"system": "Be brief."},
        "draft.c1": edit | {"shelved": shelved},
        "rescued.m5": whole | {"messages": [rescued]},
    }
    old = new_context().new_page()
    old.goto(f"http://{HOST}:{server.address[1]}/ui/lib/licences.txt")
    old.evaluate(STORE_AS_VERSION_1, [[whole | {"messages": stored}], records])

    chat = Chat(old.context.new_page(), server)
    for _ in range(2):
        expect(chat.chats).to_have_text(["Weather"])
        assert json.loads(chat.export()) == migrated(json.loads(VERSION_1))
        chat.page.reload()
    chat.chats.click()
    expect(chat.answer).to_have_text("It is mild.")
    expect(chat.box).to_have_value("Is it cold?")
    chat.button("Cancel").click()
    expect(chat.box).to_have_value("Shelved")
    expect(chat.button("Remove a.txt")).to_be_visible()

    requests = chat.intercept()
    chat.choose(ATTACH, {"sky.png": picture_of("SKY")})
    chat.ask("And this?")
    roles = [message["role"] for message in requests[0]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]
    chat.page.reload()
    expect_pictures(chat.questions, ["sky.png"])


def test_faulty_imports_are_refused_whole(chat):
    def changed(**members):
        file = json.loads(VERSION_1)
        broken = json.loads(VERSION_1)["conversations"][0]
        broken["messages"][0] |= members
        return json.dumps(file | {"conversations": [*file["conversations"], broken]}).encode()

    cases = {
        "JSON": b"{",
        "not an export": b"[]",
        "version 3": VERSION_1.replace(b'"version": 1', b'"version": 3'),
        '"content" of message 1 of conversation 2 is not a string': changed(content=[]),
        "no parent before it": changed(parent="m1"),
        "unknown role": changed(role="constructor"),
    }
    chat.choose("Import", {f"{i}.json": data for i, data in enumerate(cases.values())})
    expect(chat.page.locator(".notice")).to_contain_text(list(cases))
    expect(chat.chats).to_have_count(0)


@pytest.mark.parametrize("has_policy", [True, False])
def test_hostile_text_stays_text(visit, server, has_policy):
    chat = visit(server, bypass_csp=not has_policy)
    requests = []
    chat.page.on("request", lambda request: requests.append(request.url))
    chat.choose(ATTACH, {EVIL: b"a"})
    chat.ask(f"Attack! {EVIL}")
    file = json.loads(VERSION_1)
    file["conversations"][0]["title"] = EVIL
    for message in file["conversations"][0]["messages"]:
        message |= dict.fromkeys(
            ["content", "reasoning", "model", "error", "ending", "tokens"], EVIL
        )
        message["calls"] = [{"name": EVIL, "arguments": json.dumps({EVIL: EVIL})}]
    chat.choose("Import", {EVIL: json.dumps(file).encode()})

    expect(chat.answer).to_contain_text("<script>window.hacked = 1</script>")
    expect(chat.answer.locator(".hljs-tag").first).to_be_attached()
    expect(chat.answer.locator(".katex").first).to_be_attached()
    expect(chat.questions).to_contain_text([EVIL + "1 B"])
    links = chat.answer.locator("a").evaluate_all("(all) => all.map((each) => each.href)")
    assert links == ["http://pagoda.test/cat.png", "https://example.com/?a=1&b=2"]
    for _ in range(2):
        expect(
            chat.page.locator("#thread :is(img, script, b, i), #conversations img")
        ).to_have_count(0)
        chat.page.get_by_role("link", name=EVIL, exact=True).click()
        chat.page.get_by_role("switch").click()
    expect(chat.answers.last).to_contain_text(EVIL)
    assert chat.page.evaluate("window.hacked") is None
    assert not [
        url
        for url in requests
        if not re.match(rf"{chat.url}(status|v1/|ui/(lib/|highlight|icon))", url)
    ]


def test_text_that_is_hard_to_parse_is_still_shown(chat):
    file = json.loads(VERSION_1)
    texts = [">" * 20_000 + " deep", "*a **b " * 20_000 + "end"]
    messages = [
        {"id": str(i + 1), "parent": str(i or ""), "role": "assistant", "content": text}
        for i, text in enumerate(texts)
    ]
    file["conversations"] = [{"title": "Hard", "messages": messages}]
    chat.choose("Import", {"hard.json": json.dumps(file).encode()})
    chat.chats.click()
    expect(chat.answers).to_contain_text(["deep", "end"])
