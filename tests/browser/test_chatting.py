"""Writing, reading and steering a chat."""

import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect
from support.agent_model import CITY, THOUGHT
from support.webui import ATTACH, GREETING


def last_prompt(server):
    return json.loads(re.findall(r"prompt of \S+: (.*)", server.log)[-1])


def test_answer_has_its_figures(chat):
    chat.ask("Good morning to you, and to all.")
    expect(chat.answer).to_have_text(GREETING)
    figures = r"tokens/s\s*first token in [\d.]+ m?s\s*0 cached\s*context \d+ of 131,072"
    expect(chat.answers.last).to_contain_text(re.compile(figures))
    chat.ask("Again")
    expect(chat.answers.last).to_contain_text(re.compile(r"[1-9]\d cached"))
    expect(chat.chats).to_have_text(["Good morning to you, and to all."])


def test_answer_says_where_a_long_prompt_missed_the_cache(chat):
    chat.set({"System prompt": "It is 10:15."})
    chat.ask("Long. " * 100)
    chat.set({"System prompt": "It is 10:16."})
    chat.ask("Again")
    expect(chat.answers.last).to_contain_text("cache missed in message 1, at character 11")
    expect(chat.answers.first).not_to_contain_text("cache missed")


def test_markdown_code_and_maths(chat):
    chat.ask("Essay!")
    expect(chat.answer.get_by_role("heading")).to_have_text("Towers")
    expect(chat.answer).to_contain_text("of roofs & costs $5 or $6.")
    expect(chat.answer.get_by_role("cell")).to_have_text(["Horyu-ji", "5"])
    expect(chat.answer.get_by_role("listitem")).to_have_text(["One", "Two"])
    expect(chat.answer.locator(".katex")).to_have_count(3)
    expect(chat.answer.locator(".hljs-keyword")).to_have_text(["def", "return", "and"])
    chat.button("Copy code").click()
    assert chat.clipboard() == 'def roofs(n):\n    return n < 2 and "few"  # odd'


def test_thinking_folds_and_a_tool_gets_its_result(chat, server):
    tool = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
    chat.set({"Tools": json.dumps([tool])})
    chat.ask("Lima?")
    expect(chat.page.get_by_text(THOUGHT)).to_be_hidden()
    chat.page.get_by_text("Thinking", exact=True).first.click()
    expect(chat.page.get_by_text(THOUGHT)).to_be_visible()
    expect(chat.page.get_by_role("region", name="Tool call")).to_have_text(
        re.compile(r"Calls weather\s*city\s*Lima")
    )
    expect(chat.box).to_have_attribute("placeholder", "Type the result of weather")
    chat.ask("21 C")
    expect(chat.answer).to_have_text("It is mild.")
    assert re.search(r"<\|im_start\|>tool\ncall_\w+: 21 C", last_prompt(server))


def test_stop_keeps_the_text_and_ends_the_request(visit, rambling):
    chat = visit(rambling)
    chat.send("Go")
    expect(chat.answer).to_contain_text("Horyu-ji")
    chat.send("This waits in the box.")
    chat.button("Stop").click()
    expect(chat.answers).to_contain_text(["Stopped."])
    expect(chat.answer).to_contain_text("Horyu-ji")
    expect(chat.box).to_have_value("This waits in the box.")
    rambling.wait_until_idle()


def test_edit_and_regenerate_keep_the_earlier_versions(chat, server):
    chat.ask("First")
    chat.ask("Second")
    chat.box.fill("A draft")
    chat.button("Edit").first.click()
    expect(chat.box).to_have_value("First")
    chat.send("Essay!")
    chat.wait(1)
    expect(chat.answer).to_contain_text("Towers")
    expect(chat.box).to_have_value("A draft")
    assert "First" not in last_prompt(server) and "Second" not in last_prompt(server)
    chat.button("Regenerate").click()
    expect(chat.answers.last).to_contain_text("2/2")
    chat.wait(1)
    chat.button("Previous version").first.click()
    expect(chat.questions.locator(".body")).to_have_text(["First", "Second"])


def test_an_answer_is_edited_and_continued(chat, server):
    chat.ask("Hi")
    expect(chat.button("Continue")).to_have_count(0)
    chat.button("Edit the answer").click()
    expect(chat.box).to_have_value(GREETING)
    chat.send("Well, <b>")
    expect(chat.answers).to_contain_text([re.compile(r"Well, <b>.*Edited\..*2/2", re.S)])
    chat.page.reload()
    chat.button("Continue").click()
    expect(chat.answers).to_contain_text(["3/3"])
    chat.wait(1)
    expect(chat.answer).to_have_text("Well, <b>" + GREETING)
    assert last_prompt(server).endswith("Well, <b>")
    chat.button("Previous version").click()
    chat.ask("Next")
    assert "Well, <b><|im_end|>" in last_prompt(server)


def test_an_answer_that_was_cut_off_goes_on(chat):
    chat.set({"Most tokens": "2"})
    chat.ask("Hi")
    expect(chat.answer).to_have_text("Hello,")
    chat.set({"Most tokens": ""})
    chat.button("Continue").click()
    expect(chat.answer).to_have_text("Hello," + GREETING)  # the script starts anew


def test_attachments_are_text_however_they_were_saved(chat, server):
    files = {
        "notes.txt": "\ufeffa\r\n```\r\nb\r\n".encode(),
        "photo.png": b"\x89PNG\0",
        "wide.txt": "a".encode("utf-16"),
        "big.txt": b"a" * (2 << 20),
    }
    chat.choose(ATTACH, files)
    expect(chat.page.locator(".notice")).to_have_text(
        [
            re.compile(each)
            for each in ("photo.png .* not text", "wide.txt .* UTF-8", "big.txt .* 1 MiB")
        ]
    )
    chat.ask("Read it.")
    assert 'File "notes.txt":\n````\na\n```\nb\n````\n\nRead it.' in last_prompt(server)


def test_settings_reach_the_server_and_curl_repeats_the_request(serve, visit, talker):
    server = serve("-m", talker, "--api-key", "sesame", "--log-prompts")
    chat = visit(server)
    schema = {"const": {"it's": "$HOME `x`"}}
    chat.set(
        {"API key": "sesame", "System prompt": "Be 'brief'.\nEND", "Seed": "3", "JSON schema": "{"}
    )
    chat.ask("Hi")
    expect(chat.answers.last).to_contain_text("The JSON schema in the settings is not valid JSON")
    chat.set({"JSON schema": json.dumps(schema)})
    chat.button("Regenerate").click()
    expect(chat.answers.last).to_contain_text("context")
    assert json.loads(chat.answer.locator("code").text_content()) == schema["const"]
    prompt = last_prompt(server)
    assert "system\nBe 'brief'.\nEND" in prompt

    chat.button("Copy as curl").click()
    command = chat.clipboard().replace(chat.url, server.url + "/")
    assert "sesame" not in command and '"seed": 3' in command
    variables = {"PATH": os.environ["PATH"], "PAGODA_API_KEY": "sesame"}
    reply = json.loads(subprocess.check_output(["sh", "-c", command], env=variables))
    assert json.loads(reply["choices"][0]["message"]["content"]) == schema["const"]
    assert last_prompt(server) == prompt


def test_long_prompt_shows_its_progress(serve, visit, rambler):
    chat = visit(serve("-m", rambler, "--device", "reference", "-b", 32))
    chat.send("A long story. " * 2000)
    words = r"Reading the prompt: [\d,]+ of 28,0\d\d tokens, about .* left"
    expect(chat.page.get_by_role("progressbar", name=re.compile(words))).to_be_visible()
    chat.button("Stop").click()


def test_probabilities_show_the_alternatives(chat):
    chat.ask("Hi")
    chat.page.get_by_role("switch", name="Probabilities").check()
    tokens = chat.page.get_by_role("group", name="Tokens")
    expect(tokens).to_have_text(GREETING)
    tokens.press("ArrowRight")
    rows = chat.page.get_by_role("status").locator("div")
    expect(rows).to_have_count(5)
    expect(rows.first).to_have_text("Hel100%")
    tokens.locator("span").nth(1).hover()
    expect(rows.first).to_have_text("lo,100%")


def test_enter_in_an_input_method_does_not_send(chat):
    chat.box.focus()
    devtools = chat.page.context.new_cdp_session(chat.page)
    devtools.send(
        "Input.imeSetComposition", {"text": "とう", "selectionStart": 2, "selectionEnd": 2}
    )
    devtools.send(
        "Input.dispatchKeyEvent",
        {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13},
    )
    devtools.send("Input.insertText", {"text": "塔"})
    devtools.send(
        "Input.dispatchKeyEvent",
        {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229},
    )
    chat.box.press("Shift+Enter")
    expect(chat.box).to_have_value("塔\n")
    expect(chat.questions).to_have_count(0)
    chat.box.press("Enter")
    expect(chat.questions).to_contain_text(["塔"])


def test_enter_starts_a_line_on_a_touch_screen(visit, server):
    chat = visit(server, has_touch=True, is_mobile=True)
    chat.send("One")
    expect(chat.box).to_have_value("One\n")


def test_streaming_leaves_the_reader_s_place_and_selection_alone(visit, rambling):
    chat = visit(rambling)
    chat.send("Go")
    headings, scroller = chat.answer.get_by_role("heading"), chat.page.locator("#scroller")

    def wait_for_more():
        expect(headings.nth(headings.count() + 1)).to_be_attached()

    expect(headings.nth(4)).to_be_attached()
    expect(headings.first).not_to_be_in_viewport()
    scroller.hover()
    chat.page.mouse.wheel(0, -100000)
    expect(chat.questions).to_be_in_viewport()
    headings.first.select_text()
    wait_for_more()
    assert scroller.evaluate("(each) => [each.scrollTop, String(getSelection())]") == [0, "Towers"]
    chat.button("Go to the end").click()
    wait_for_more()
    expect(chat.button("Copy as curl")).to_be_in_viewport()


def test_answer_of_10000_tokens_looks_as_it_does_when_read_at_once(
    serve, visit, rambler, sanitized
):
    if sanitized:
        pytest.skip("so long an answer takes minutes under a sanitizer")
    chat = visit(serve("-m", rambler, "--ignore-eos", "-n", 10_000))
    chat.ask("Go")
    expect(chat.answers.last).to_contain_text("context 10,0")
    count = chat.answer.get_by_role("table").count()
    assert count > 90

    def markup():
        expect(chat.answer.locator(".hljs-comment").nth(count - 2)).to_be_attached()
        expect(chat.answer.locator(".katex").nth(3 * count - 1)).to_be_attached()
        return chat.answer.text_content(), chat.answer.locator(".markdown > *").evaluate_all(
            "(all) => all.map((each) => each.tagName)"
        )

    streamed = markup()
    chat.page.reload()
    assert markup() == streamed
