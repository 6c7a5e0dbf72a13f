"""The web UI in Chromium, and a scripted model for it to talk to."""

import shutil

from playwright.sync_api import expect
from support.agent_model import LIMA, TEMPLATE, THOUGHT
from support.server import PATIENCE_SECONDS
from support.tiny_models import write_scripted

# Not localhost, so that the page is no secure context, as on a server across a network.
HOST = "pagoda.test"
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


def launch(playwright):
    expect.set_options(timeout=1000 * PATIENCE_SECONDS / 2)
    rules = f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND"
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=[rules, "--no-proxy-server"]
    )


class Chat:
    """A page, used by its labels as a person would."""

    def __init__(self, page, server):
        self.page, self.server = page, server
        self.url = f"http://{HOST}:{server.address[1]}/"
        self.box = page.get_by_role("textbox", name="Message")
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

    def export(self):
        with self.page.expect_download() as download:
            self.button("Export all").click()
        return download.value.path().read_bytes()

    def clipboard(self):
        self.box.fill("")
        self.box.press("Control+V")
        return self.box.input_value()
