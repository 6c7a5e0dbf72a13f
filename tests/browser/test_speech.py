"""Dictation through Chromium's fake microphone, and sound files, with the real whisper-tiny."""

import json
import re

import pytest
from playwright.sync_api import expect
from support import speech
from support.server import wait_until
from support.webui import ATTACH, GREETING, Chat

ROUTE = "**/v1/audio/transcriptions"
# Keeps each track that the page is given, to tell whether it lets go of the microphone.
WATCH_MICROPHONE = """() => {
  window.tracks = [];
  const open = MediaDevices.prototype.getUserMedia;
  MediaDevices.prototype.getUserMedia = async function (wanted) {
    const stream = await open.call(this, wanted);
    tracks.push(...stream.getTracks());
    return stream;
  };
}"""


@pytest.fixture(scope="module")
def sentence():
    return min(speech.audiobook(), key=lambda each: each.seconds)


@pytest.fixture(scope="module")
def browser_flags(tmp_path_factory, sentence):
    path = tmp_path_factory.mktemp("microphone") / "voice.wav"
    path.write_bytes(speech.joined([speech.silence(0), sentence]).wav)
    return "--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={path}%noloop"


@pytest.fixture
def server(serve, talker, whisper_tiny):
    """Its speech model comes first, and has not been opened."""
    return serve("-m", whisper_tiny, "-a", "ears", "-m", talker, "-a", "talker")


@pytest.fixture
def visit_securely(new_context):
    def visit(server, permissions=("microphone",), **options):
        context = new_context(permissions=permissions, **options)
        chat = Chat(context.new_page(), server, host="localhost")
        chat.page.evaluate(WATCH_MICROPHONE)
        expect(chat.page.locator("#model option, #banner:visible").first).to_be_attached()
        return chat

    return visit


def row_of(chat, name):
    return chat.page.get_by_role("group", name=name, exact=True)


def record(chat, seconds=1):
    chat.button("Dictate").press("Enter")
    expect(chat.page.get_by_role("timer")).to_have_text(re.compile(rf"0:(0[{seconds}-9]|[1-5]\d)"))


def expect_microphone_released(chat, count=1):
    expect(row_of(chat, "Microphone")).to_be_hidden()
    chat.page.wait_for_function("() => tracks.every((track) => track.readyState === 'ended')")
    assert chat.page.evaluate("tracks.length") == count


def delta(text, seconds=1):
    progress = {"seconds": seconds, "duration": 2}
    return {"type": "transcript.text.delta", "delta": text, "progress": progress}


def answer_with(route, *events):
    route.fulfill(body="".join(f"data: {json.dumps(event)}\n\n" for event in events))


def hear(route, text):
    answer_with(route, delta(text), {"type": "transcript.text.done", "text": text})


def hold_requests(chat):
    """Returns a function that waits for the next request, which the test then answers."""
    routes = []
    chat.page.route(ROUTE, lambda route: routes.append(route))

    def next_route():
        wait_until(lambda: chat.page.evaluate("true") and bool(routes))
        return routes.pop(0)

    return next_route


def test_dictation_goes_in_at_the_cursor_and_is_sent_only_by_the_user(
    server, visit_securely, sentence
):
    chat = visit_securely(server)
    expect(chat.page.get_by_label("Model", exact=True).locator("option")).to_have_text(
        [re.compile("^talker")]
    )
    chat.box.fill("Before after")
    chat.box.evaluate("(box) => box.setSelectionRange(0, 6)")
    record(chat, int(sentence.seconds) + 2)
    chat.button("Finish dictating").press("Enter")
    expect_microphone_released(chat)
    expect(chat.box).to_have_value(re.compile(r"^Before \S.+\S after$"))
    heard = chat.box.input_value().removeprefix("Before ").removesuffix(" after")
    assert speech.word_error_rate(sentence.text, heard) < 0.5, heard
    expect(chat.page.locator("#spoken")).to_have_text(f"Transcribed: {heard}")
    expect(chat.questions).to_have_count(0)
    chat.page.keyboard.type("just \n")
    chat.wait(1)
    expect(chat.questions).to_contain_text(f"Before {heard}just  after")
    expect(chat.answer).to_have_text(GREETING)


def test_escape_discards_a_recording_and_enter_finishes_one(server, visit_securely):
    chat = visit_securely(server)
    next_route = hold_requests(chat)
    chat.box.fill("Typed")
    record(chat)
    chat.page.keyboard.press("Escape")
    expect_microphone_released(chat)
    expect(row_of(chat, "Dictation")).to_have_count(0)
    record(chat)
    chat.box.press("Enter")
    expect_microphone_released(chat, 2)
    route = next_route()
    chat.box.press("Enter")
    expect(chat.page.locator(".notice")).to_contain_text("Not sent")
    hear(route, " <b>heard</b>")
    expect(chat.box).to_have_value("Typed <b>heard</b>")
    expect(chat.questions).to_have_count(0)


def test_leaving_the_chat_ends_the_recording_and_its_draft_gets_the_text(server, visit_securely):
    chat = visit_securely(server)
    next_route = hold_requests(chat)
    chat.ask("First")
    record(chat)
    chat.go("New chat")
    expect_microphone_released(chat)
    hear(next_route(), "Heard.")
    expect(chat.page.locator(".notice")).to_contain_text("in the draft of First")
    expect(chat.box).to_have_value("")
    chat.page.reload()
    chat.chats.click()
    expect(chat.box).to_have_value("Heard.")


def test_recording_outlasts_failures(serve, whisper_tiny, visit_securely, sentence):
    chat = visit_securely(serve("-m", whisper_tiny, "--api-key", "sesame"))
    row = row_of(chat, "Dictation")
    chat.page.route(ROUTE, lambda route: route.abort(), times=1)
    record(chat, int(sentence.seconds) + 2)
    chat.button("Finish dictating").click()
    expect(row.get_by_role("alert")).to_have_text("The server cannot be reached.")
    chat.button("Try again").click()
    expect(row.get_by_role("alert")).to_contain_text("API key")
    with chat.page.expect_download() as download:
        chat.button("Save the recording").click()
    assert download.value.suggested_filename == "dictation.webm"
    chat.set({"API key": "sesame"})
    chat.button("Try again").click()
    expect(row).to_have_count(0)
    heard = chat.box.input_value()
    assert speech.word_error_rate(sentence.text, heard) < 0.5, heard

    # What was saved is the same sound, and with no model that chats its text can be copied.
    chat.choose(ATTACH, {"saved": download.value.path().read_bytes()})
    expect(chat.box).to_have_value(f"{heard} {heard}")
    chat.box.press("Enter")
    expect(chat.page.locator(".notice")).to_contain_text("no model that chats")
    chat.button("Copy the text").click()
    assert chat.clipboard() == f"{heard} {heard}"


def test_dropped_file_shows_progress_and_text_as_it_comes(server, visit):
    recording = speech.long_recording(35)
    chat = visit(server, viewport={"width": 320, "height": 600})
    devtools = chat.page.context.new_cdp_session(chat.page)
    speeds = {"uploadThroughput": 1 << 20, "downloadThroughput": -1}
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", {"offline": False, "latency": 0} | speeds)
    chat.page.locator("#transcriptions").evaluate(
        """(rows) => {
          window.shown = [];
          new MutationObserver(() => rows.firstChild && shown.push({
            words: rows.querySelector("small").textContent,
            share: rows.querySelector("progress").position,
            text: rows.querySelector(".preview")?.textContent ?? "",
            fits: rows.scrollWidth <= rows.clientWidth,
          })).observe(rows, { subtree: true, childList: true, characterData: true });
        }"""
    )
    chat.transfer("drop", {"a meeting with a long name and no extension": recording.wav})
    expect(chat.box).not_to_have_value("")
    heard, shown = chat.box.input_value(), chat.page.evaluate("shown")
    assert speech.word_error_rate(recording.text, heard) < 0.3, heard
    for stage in (r"Uploading .+ of 1\.\d MiB", r"Transcribing 0:\d\d of 0:\d\d"):
        shares = [each["share"] for each in shown if re.fullmatch(stage, each["words"])]
        assert shares == sorted(shares) and len(set(shares)) > 1, shown
    assert shown[-1]["text"] == heard
    assert all(each["fits"] and heard.startswith(each["text"]) for each in shown)


def test_cancelling_stops_the_server(serve, whisper_tiny, visit, sentence, tmp_path):
    server = serve("-m", whisper_tiny)
    chat = visit(server)
    files = {
        tmp_path / "long.wav": speech.joined([sentence] * 200),
        tmp_path / "next.wav": sentence,
    }
    for path, recording in files.items():
        path.write_bytes(recording.wav)
    chat.page.locator("#attach-files").set_input_files(list(files))
    expect(row_of(chat, "long.wav")).to_contain_text("Transcribing")
    for name in ("next.wav", "long.wav"):
        row_of(chat, name).get_by_role("button", name="Cancel").press("Enter")
    server.wait_until_idle()
    server.wait_for_log("transcriptions cancelled")
    assert server.log.count("POST /v1/audio/transcriptions") == 1
    expect(chat.page.locator(".transcription")).to_have_count(0)
    expect(chat.box).to_have_value("")
    expect(chat.box).to_be_focused()


def test_files_that_give_no_text_say_why(server, visit, sentence):
    chat = visit(server)
    files = {"damaged.mp3": b"not sound", "quiet.wav": speech.silence(1).wav, "a.txt": b"ID3 tags"}
    chat.transfer("paste", files)
    expect(row_of(chat, "damaged.mp3").get_by_role("alert")).to_contain_text("The file")
    expect(row_of(chat, "quiet.wav").get_by_role("alert")).to_have_text("No speech was heard.")
    expect(chat.button("Remove a.txt")).to_be_visible()
    chat.set({"Spoken language": "elvish"})
    row_of(chat, "quiet.wav").get_by_role("button", name="Try again").click()
    expect(row_of(chat, "quiet.wav").get_by_role("alert")).to_contain_text("elvish")

    next_route = hold_requests(chat)
    chat.transfer("drop", {"half.wav": sentence.wav})
    answer_with(next_route(), delta("The first half"))
    expect(row_of(chat, "half.wav").get_by_role("alert")).to_contain_text("was lost")
    chat.button("Keep the text so far").click()
    expect(chat.box).to_have_value("The first half")
    chat.ask("Failed files do not hold a message back.")


def test_missing_microphone_is_explained(server, visit, visit_securely):
    absent = visit_securely(server)
    absent.page.evaluate(
        """() => void (navigator.mediaDevices.getUserMedia = () =>
          Promise.reject(new DOMException("", "NotFoundError")))"""
    )
    cases = {
        "HTTPS or on localhost": visit(server),
        "Allow it": visit_securely(server, permissions=()),
        "No microphone was found": absent,
    }
    for words, chat in cases.items():
        chat.button("Dictate").click()
        expect(chat.page.get_by_role("alert")).to_contain_text(words)
        expect(row_of(chat, "Microphone")).to_be_hidden()


def test_without_a_speech_model_the_page_says_how_to_get_one(
    serve, talker, visit_securely, sentence
):
    chat = visit_securely(serve("-m", talker))
    chat.button("Dictate").click()
    chat.transfer("drop", {"a.wav": sentence.wav})
    expect(chat.page.get_by_role("alert")).to_contain_text(["pull one such as openai/whisper"] * 2)
    expect_microphone_released(chat, 0)
