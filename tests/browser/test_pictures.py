"""Pictures: how they come in, what is sent, and that they are kept."""

import base64
import io
import json
import re
import struct
import time
import zlib

import pytest
from PIL import Image
from playwright.sync_api import expect
from support.agent_model import CITY
from support.server import wait_until
from support.webui import ATTACH, GREETING, Chat, expect_pictures, picture_of

ONE, TWO = picture_of("ONE"), picture_of("TWO", "JPEG")
SVG = b'<svg xmlns="http://www.w3.org/2000/svg"><image href="http://pagoda.test/a.png"/></svg>'


def encoded(data):
    return base64.b64encode(data).decode()


def image_part(data, kind="png"):
    return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{encoded(data)}"}}


def text_part(text):
    return {"type": "text", "text": text}


def contents(request):
    return [message["content"] for message in request["messages"]]


def in_table(chat, name, action):
    """The result of a request that the JavaScript `action` makes of a `table` of the database."""
    return chat.page.evaluate(
        f"""async () => {{
          const result = (request) =>
            new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
          const database = await result(indexedDB.open("pagoda"));
          const table = database.transaction("{name}", "readwrite").objectStore("{name}");
          return result({action});
        }}"""
    )


def test_pasted_picture_gets_its_word_back(serve, visit, smolvlm):
    chat = visit(serve("-m", smolvlm, "--image-max-tokens", 64, "--temp", 0, "-n", 24))
    chat.paste_picture(picture_of("HELLO"))
    expect_pictures(chat.attachments, ["image.png"])
    chat.ask("What word is written in the picture?")
    expect(chat.answer).to_contain_text("hello", ignore_case=True)


def test_pasted_picture_is_a_message_by_itself(chat):
    requests = chat.intercept()
    chat.paste_picture(ONE)
    expect_pictures(chat.attachments, ["image.png"])
    chat.ask("")
    [[part]] = contents(requests[0])
    sent = base64.b64decode(part["image_url"]["url"].removeprefix("data:image/png;base64,"))
    pixels = [Image.open(io.BytesIO(each)).convert("RGB").tobytes() for each in (sent, ONE)]
    assert pixels[0] == pixels[1]
    expect_pictures(chat.questions, ["image.png"])
    expect_pictures(chat.attachments, [])
    expect(chat.chats).to_have_text(["image.png"])


def test_paste_with_text_takes_the_files_only_if_the_text_names_them(chat):
    chat.transfer("paste", {"image.png": ONE}, "Cells of a spreadsheet")
    chat.transfer("paste", {"two.jpg": TWO}, "/home/me/two.jpg\n")
    expect_pictures(chat.attachments, ["two.jpg"])


def test_message_waits_for_dropped_files_and_stays_if_one_is_refused(chat):
    requests = chat.intercept()
    chat.box.fill("Look")
    chat.transfer("drop", {"one.png": ONE, "a.svg": SVG}, then_send=True)
    expect(chat.page.locator(".notice")).to_contain_text(["a.svg"])
    expect(chat.box).to_have_value("Look")
    chat.transfer("drop", {"a.txt": b"BMW", "two.jpg": TWO}, then_send=True)
    chat.wait(1)
    text = text_part('File "a.txt":\n```\nBMW\n```\n\nLook')
    assert contents(requests[0]) == [[image_part(ONE), image_part(TWO, "jpeg"), text]]


def test_each_format_is_known_by_content_and_sent_unchanged(chat):
    requests = chat.intercept()
    files = {kind: picture_of("A", kind) for kind in ("jpeg", "png", "webp", "gif", "bmp")}
    chat.choose(ATTACH, {"spare": ONE} | files | {"a.gif": b"GIF89a is a format of pictures."})
    expect(chat.button("Remove a.gif")).to_be_visible()
    for name in ("spare", "a.gif"):
        chat.button(f"Remove {name}").press("Enter")
    expect_pictures(chat.attachments, list(files))
    chat.ask("")
    assert contents(requests[0]) == [[image_part(data, kind) for kind, data in files.items()]]


def test_thumbnail_is_small_and_upright(chat):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6  # to be turned by a quarter
    Image.new("RGB", (2000, 1000)).save(file, "JPEG", exif=exif)
    chat.choose(ATTACH, {"photo.jpg": file.getvalue()})
    expect_pictures(chat.attachments, ["photo.jpg"])
    size = chat.attachments.locator("img").evaluate("(it) => [it.naturalWidth, it.naturalHeight]")
    assert size == [320, 640]


def test_other_formats_and_too_much_are_refused(chat, tmp_path):
    header = b"IHDR" + struct.pack(">II", 12_000, 12_000) + ONE[24:29]
    vast = ONE[:12] + header + struct.pack(">I", zlib.crc32(header)) + ONE[33:]
    cases = {
        "photo.heic": (b"\0\0\0\x18ftypheic", 2 << 20, "JPEG, PNG, WebP, GIF or BMP"),
        "drawing.svg": (SVG, 0, "JPEG, PNG, WebP, GIF or BMP"),
        "damaged.png": (ONE[:8], 100, "damaged"),
        "vast.png": (vast, 0, "12,000 . 12,000 pixels"),
        "heavy.png": (ONE, (40 << 20) + 1, "limit of 40 MiB"),
        "fits.png": (ONE, 40 << 20, None),
        "more.png": (ONE, 9 << 20, "at most 48 MiB of pictures"),
    }
    for name, (start, size, _) in cases.items():
        (tmp_path / name).write_bytes(start.ljust(size, b"\0"))
    chat.page.locator("#attach-files").set_input_files([tmp_path / name for name in cases])
    expect(chat.page.locator(".notice")).to_have_text(
        [re.compile(f"{name} was not .*{why}") for name, (_, _, why) in cases.items() if why]
    )
    expect_pictures(chat.attachments, ["fits.png"])

    # The largest picture is kept, and adds nothing to what each save writes.
    chat.page.reload()
    expect_pictures(chat.attachments, ["fits.png"])
    chat.ask("Large")
    assert len(json.dumps(in_table(chat, "conversations", "table.getAll()"))) < 10_000
    chat.page.locator("#attach-files").set_input_files(tmp_path / "more.png")
    chat.ask("Larger")
    expect(chat.answers.last).to_contain_text("more than the 48 MiB of pictures")


def test_pictures_outlast_reloads_edits_and_regenerating(chat):
    requests = chat.intercept()
    chat.choose(ATTACH, {"one.png": ONE, "two.jpg": TWO})
    expect(chat.button("Remove two.jpg")).to_be_visible()
    chat.page.reload()
    expect_pictures(chat.attachments, ["one.png", "two.jpg"])
    chat.ask("First")
    other = Chat(chat.page.context.new_page(), chat.server)
    other.chats.click()
    expect_pictures(other.questions, ["one.png", "two.jpg"])
    other.page.close()
    chat.page.reload()
    expect_pictures(chat.questions, ["one.png", "two.jpg"])
    chat.button("Regenerate").click()
    expect(chat.answers.last).to_contain_text("2/2")
    chat.wait(1)
    chat.ask("Second")
    first = [image_part(ONE), image_part(TWO, "jpeg"), text_part("First")]
    assert list(map(contents, requests)) == [[first], [first], [first, GREETING, "Second"]]
    chat.button("Copy as curl").last.click()
    expect(chat.page.get_by_text("Copied")).to_be_visible()
    assert encoded(TWO) in chat.clipboard()

    chat.button("Edit").first.click()
    chat.button("Remove one.png").click()
    chat.choose(ATTACH, {"again.png": ONE})
    expect(chat.button("Remove again.png")).to_be_visible()
    chat.box.press("Escape")  # and Playwright answers the question with no
    chat.send("Edited")
    chat.wait(1)
    assert contents(requests[-1]) == [[first[1], first[0], text_part("Edited")]]
    chat.button("Previous version").click()
    expect_pictures(chat.questions, ["one.png", "two.jpg"])


def test_refused_picture_is_named_and_nothing_is_lost(chat):
    error = {"message": "the picture is damaged", "param": "messages[1].content[1].image_url"}
    requests = chat.intercept(error, error)
    chat.set({"System prompt": "Be brief."})
    chat.choose(ATTACH, {"one.png": ONE})
    chat.ask("First")
    expect(chat.answers.last.locator(".problem")).to_have_text("The picture is damaged.")
    chat.choose(ATTACH, {"two.jpg": TWO})
    chat.ask("Second")
    both = [image_part(ONE), image_part(TWO, "jpeg"), text_part("First\n\nSecond")]
    assert contents(requests[1]) == ["Be brief.", both]
    expect(chat.answers.last).to_contain_text("The picture is damaged. To go on without two.jpg")
    expect_pictures(chat.questions, ["one.png", "two.jpg"])
    chat.button("Edit").last.click()
    chat.button("Remove two.jpg").click()
    chat.box.press("Enter")
    expect(chat.answer).to_have_text(GREETING)
    assert contents(requests[2]) == ["Be brief.", [both[0], both[2]]]


def test_model_that_reads_only_text_says_so(chat):
    note = chat.page.locator("#composer").get_by_text("reads only text")
    chat.choose(ATTACH, {"one.png": ONE})
    expect(note).to_be_visible()
    chat.ask("Look")
    expect(chat.answers.last.locator(".problem")).to_be_visible()
    expect_pictures(chat.questions, ["one.png"])
    chat.page.route(
        "**/props?*", lambda route: route.fulfill(json={"modalities": {"vision": True}})
    )
    with chat.page.expect_response("**/props?*"):
        chat.button("Edit").click()
    expect_pictures(chat.attachments, ["one.png"])
    expect(note).to_be_hidden()


def test_tool_result_with_a_picture_stays_in_the_box(chat):
    tool = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
    chat.set({"Tools": json.dumps([tool])})
    chat.ask("Lima?")
    chat.choose(ATTACH, {"one.png": ONE})
    chat.send("21 C")
    expect(chat.page.locator(".notice")).to_contain_text(["cannot have pictures"])
    expect(chat.box).to_have_value("21 C")
    expect_pictures(chat.attachments, ["one.png"])


@pytest.fixture
def exported(chat):
    """Of a chat with two pictures, which has been edited once."""
    chat.intercept()
    chat.choose(ATTACH, {"one.png": ONE, "two.jpg": TWO})
    chat.ask("First")
    chat.button("Edit").click()
    chat.send("Edited")
    expect(chat.questions).to_contain_text(["2/2"])
    expect(chat.answers.last).to_contain_text(GREETING)
    chat.page.reload()
    chat.wait(1)
    return json.loads(chat.export())


def import_into(chat, *files):
    chat.choose("Import", {f"{i}.json": json.dumps(file).encode() for i, file in enumerate(files)})


def test_export_carries_each_picture_once_and_unchanged(chat, visit, exported):
    assert exported["version"] == 2
    assert [each["base64"] for each in exported["pictures"]] == [encoded(ONE), encoded(TWO)]
    other = visit(chat.server)
    requests = other.intercept()
    for _ in range(2):
        import_into(other, exported)
        expect(other.page.get_by_text("Imported 1 chat and 2 pictures")).to_be_visible()
        other.page.reload()
    other.chats.click()
    expect_pictures(other.questions, ["one.png", "two.jpg"])
    assert json.loads(other.export()) == exported
    other.ask("Again")
    assert contents(requests[0])[0][:2] == [image_part(ONE), image_part(TWO, "jpeg")]


def test_export_that_is_too_large_for_one_file_comes_in_parts(chat, visit, exported):
    limit = len(chat.export()) - 1
    texts = chat.page.evaluate(
        """async ([conversations, limit]) => {
          const files = await (await import("./ui/exports.js")).writeExport(conversations, limit);
          return Promise.all(files.map((file) => file.text()));
        }""",
        [exported["conversations"], limit],
    )
    first, second = map(json.loads, texts)
    other = visit(chat.server)
    requests = other.intercept()
    import_into(other, first)
    other.chats.click()
    expect(other.questions).to_contain_text(["two.jpgmissing"])
    other.ask("Again")
    assert contents(requests[0])[0] == [image_part(ONE), text_part("[image]"), text_part("Edited")]
    other.button("Regenerate").first.click()
    expect(other.answers.last).to_contain_text("This browser does not have two.jpg")
    import_into(other, second)
    expect_pictures(other.questions, ["one.png", "two.jpg"])


def test_import_loads_nothing_from_elsewhere_and_replaces_no_picture(chat, visit, exported):
    other = visit(chat.server, bypass_csp=True)
    url, requests = "http://pagoda.test/cat.png", []
    other.page.on("request", lambda request: requests.append(request.url))

    def changed(entry=(), named=()):
        file = json.loads(json.dumps(exported))
        file["pictures"][1].update(entry)
        file["conversations"][0]["messages"][-2]["pictures"][1].update(named)
        return file

    cases = {
        "picture 2 is faulty, as it is not base64": changed({"base64": url}),
        "is not JPEG, PNG": changed({"base64": encoded(SVG), "type": "image/png"}),
        "as it has an unusable id": changed({"id": url}),
        "a picture of message 3 of conversation 1 has an unusable id": changed(named={"id": url}),
    }
    import_into(other, *cases.values())
    expect(other.page.locator(".notice")).to_contain_text(list(cases))
    expect(other.chats).to_have_count(0)
    assert in_table(other, "pictures", "table.count()") == 0

    addresses = dict.fromkeys(["url", "src", "name"], url)
    import_into(other, changed(addresses, addresses), changed({"base64": encoded(ONE)}))
    expect(other.page.get_by_text("another picture in this browser has its id")).to_be_visible()
    other.chats.click()
    expect_pictures(other.questions, ["one.png", url])
    assert json.loads(other.export())["pictures"] == exported["pictures"]
    assert all(each.removeprefix("blob:").startswith(other.url) for each in requests)


def test_pictures_go_with_their_chat_and_unused_ones_after_a_week(chat, exported):
    chat.go("New chat")
    chat.choose(ATTACH, {"draft.png": ONE, "removed.png": ONE})
    chat.button("Remove removed.png").click()
    chat.page.on("dialog", lambda dialog: dialog.accept())
    chat.button("Rename, export or delete First").click()
    chat.button("Delete").click()
    wait_until(lambda: in_table(chat, "pictures", "table.count()") == 2)
    for days, count in [(6, 2), (8, 1)]:
        chat.page.clock.set_system_time(time.time() + days * 24 * 3600)
        chat.page.reload()
        expect_pictures(chat.attachments, ["draft.png"])
        assert in_table(chat, "pictures", "table.count()") == count


def test_picture_that_cannot_be_stored_is_still_sent_and_exported(chat):
    requests = chat.intercept()
    chat.page.evaluate(
        """() => {
          IDBObjectStore.prototype.put = function () {
            this.transaction.abort();
          };
        }"""
    )
    chat.choose(ATTACH, {"one.png": ONE})
    expect(chat.page.locator(".notice")).to_contain_text(["could not store"])
    chat.ask("")
    assert contents(requests[0]) == [[image_part(ONE)]]
    assert json.loads(chat.export())["pictures"][0]["base64"] == encoded(ONE)
