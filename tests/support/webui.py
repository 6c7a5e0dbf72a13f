"""The web UI in Chromium, and a scripted model for it to talk to."""

import base64
import io
import json
import re
import shutil

from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import expect
from support.agent_model import LIMA, TEMPLATE, THOUGHT
from support.server import PATIENCE_SECONDS
from support.tiny_models import write_scripted

# Not localhost, so that the page is no secure context, as on a server across a network.
HOST = "pagoda.test"
ATTACH = "Attach pictures, sound or text files"
GREETING = "Hello, 🦙 and 漢!"
ESSAY = r"""## Towers

A pagoda has **an odd number** of `roofs` & costs $5 or $6. Its height is $h = n r$, or \(h_1\):

$$\sum_{i=1}^n r_i = \frac{h}{2}$$

| Name | Roofs |
|---|--:|
| Horyu-ji | 5 |

```python
def roofs(n):
    return n < 2 and "few"  # odd
```

1. One
2. Two

"""
ATTACK = [
    "<script>window.hacked = 1</script> <img src=x onerror='window.hacked = 1'>\n\n",
    "[a](javascript:window.hacked=1) [b](JaVa&#115;cript:window.hacked=1) ",
    "<javascript:window.hacked=1>\n\n",
    "![cat](http://pagoda.test/cat.png) ![icon](/ui/secret.png) ",
    "[fine](https://example.com/?a=1&b=2)\n\n",
    "$\\href{javascript:window.hacked=1}{x}$ $\\includegraphics{/ui/secret.png}$\n\n",
    "```<b>html</b>\n<i>\n```\n\n```html\n</span><img src=x onerror='window.hacked = 1'>\n```\n",
]
CUES = {
    "Essay!": ESSAY,
    "Attack!": ATTACK,
    "Lima?": f"<think>\n{THOUGHT}\n</think>\n\n{LIMA}",
    "21 C": "It is mild.",
}


def write_talker(path):
    """It says GREETING, unless the prompt has one of CUES."""
    return write_scripted(path, GREETING, CUES, chat_template=TEMPLATE, context_size=1 << 17)


def write_rambler(path, text=ESSAY):
    """With --ignore-eos it says `text` again and again."""
    return write_scripted(path, text, context_size=1 << 17)


def picture_of(word, kind="PNG", **options):
    """A file that shows one large word, black on white."""
    image = Image.new("RGB", (512, 256), "white")
    ImageDraw.Draw(image).text((256, 128), word, "black", ImageFont.load_default(120), "mm")
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def expect_pictures(place, names):
    """Each is named, and drawn."""
    images = place.locator("img")
    expect(images).to_have_count(len(names))
    for image, name in zip(images.all(), names, strict=True):
        expect(image).to_have_accessible_name(name)
        expect(image).to_have_attribute("src", re.compile("^blob:"))
        image.evaluate("(image) => image.decode()")


def launch(playwright, *flags):
    expect.set_options(timeout=1000 * PATIENCE_SECONDS / 2)
    rules = f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP localhost 127.0.0.1, MAP * ~NOTFOUND"
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=[rules, "--no-proxy-server", *flags]
    )


class Chat:
    """A page, used by its labels as a person would."""

    def __init__(self, page, server, path="", host=HOST):
        self.page, self.server = page, server
        self.url = f"http://{host}:{server.address[1]}/{path}"
        self.box = page.get_by_role("textbox", name="Message")
        self.attachments = page.locator("#attachments")
        self.questions = page.get_by_role("article", name="You")
        self.answers = page.get_by_role("article", name="Answer")
        self.answer = self.answers.last.locator(".body")
        self.chats = page.get_by_role("navigation", name="Chats").get_by_role("link")
        page.goto(self.url)
        expect(self.box).to_be_visible()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def go(self, view):
        self.page.get_by_role("link", name=view, exact=True).click()
        expect(self.page).to_have_title(("Chat" if view == "New chat" else view) + " · pagoda")

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def wait(self, count):
        expect(self.answers).to_have_count(count)
        expect(self.answers.last).to_have_attribute("aria-busy", "false")

    def ask(self, text):
        count = self.answers.count()
        self.send(text)
        self.wait(count + 1)

    def set(self, fields):
        self.button("Settings").click()
        for label, value in fields.items():
            self.page.get_by_label(label, exact=True).fill(value)
        self.page.keyboard.press("Escape")

    def choose(self, button, files):
        """`files` maps names to bytes."""
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(
            [
                {"name": name, "mimeType": "text/plain", "buffer": data}
                for name, data in files.items()
            ]
        )

    def paste_picture(self, png):
        """By the real clipboard, which only a secure page may write. It encodes the PNG anew."""
        context, url = self.page.context, f"https://{HOST}/"
        context.grant_permissions(["clipboard-read", "clipboard-write"], origin=url)
        with context.new_page() as source:
            source.route("**/*", lambda route: route.fulfill(content_type="text/html", body=""))
            source.goto(url)
            source.evaluate(
                """(data) => navigator.clipboard.write([
                  new ClipboardItem({
                    "image/png": new Blob([new Uint8Array(data)], { type: "image/png" }),
                  }),
                ])""",
                list(png),
            )
        self.box.press("Control+V")

    def transfer(self, event, files, text="", then_send=False):
        """A "paste" or a "drop" of `files`, which maps names to bytes, and of `text`."""
        self.box.evaluate(
            """(box, [event, files, text, thenSend]) => {
              const data = new DataTransfer();
              if (text) data.setData("text/plain", text);
              for (const [name, encoded] of files) {
                const bytes = Uint8Array.from(atob(encoded), (each) => each.charCodeAt(0));
                data.items.add(new File([bytes], name));
              }
              const Kind = event === "paste" ? ClipboardEvent : DragEvent;
              const options = { bubbles: true, clipboardData: data, dataTransfer: data };
              box.dispatchEvent(new Kind(event, options));
              if (thenSend) box.form.requestSubmit();
            }""",
            [
                event,
                [[name, base64.b64encode(data).decode()] for name, data in files.items()],
                text,
                then_send,
            ],
        )

    def intercept(self, *errors):
        """Answers in the server's place: with each of `errors` as a 400, and then with GREETING.

        Returns the list that the requests' bodies are added to.
        """
        requests = []

        def answer(route):
            requests.append(route.request.post_data_json)
            if len(requests) <= len(errors):
                route.fulfill(status=400, json={"error": errors[len(requests) - 1]})
                return
            chunk = {"choices": [{"delta": {"content": GREETING}, "finish_reason": "stop"}]}
            route.fulfill(body=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

        self.page.route("**/v1/chat/completions", answer)
        return requests

    def export(self):
        with self.page.expect_download() as download:
            self.button("Export all").click()
        return download.value.path().read_bytes()

    def clipboard(self):
        self.box.fill("")
        self.box.press("Control+V")
        return self.box.input_value()
