"""Prints what the web UI costs: its first load, and its frames while long answers stream."""

import argparse
import tempfile
from pathlib import Path

from conftest import ROOT
from playwright.sync_api import sync_playwright
from support.server import Server
from support.webui import ESSAY, HOST, Chat, launch, write_rambler

# The model says each again and again.
TEXTS = {
    "mixed": ESSAY,
    "one list": "- One **more** item, with `code` in it\n",
    "one paragraph": "It goes *on* and on, with no end of line. ",
    "one block of code": "```python\ndef roofs(n):\n    return n < 2 and 'few'  # odd\n",
}
WATCH = """() => {
  window.gaps = [];
  let last = performance.now();
  const note = (now) => (gaps.push(now - last), (last = now), requestAnimationFrame(note));
  requestAnimationFrame(note);
}"""


def first_load_bytes(browser, server):
    page, responses = browser.new_page(), []
    page.on("response", lambda response: responses.append(response))
    Chat(page, server)
    return sum(int(each.headers.get("content-length", 0)) for each in responses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    build = parser.parse_args().build
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = launch(playwright)
        for name, text in TEXTS.items():
            model = write_rambler(Path(folder) / "m.gguf", text)
            flags = "-t", 1, "--allowed-hosts", HOST, "--ignore-eos", "-n", 10_000
            with Server(build, "-m", model, "--device", "cpu:portable", *flags) as server:
                if name == "mixed":
                    print(f"first load: {first_load_bytes(browser, server) / 1000:.0f} kB")
                chat = Chat(browser.new_page(), server)
                chat.page.evaluate(WATCH)
                chat.send("Go")
                # Playwright's own waiting would search the whole page in each frame.
                server.wait_for_metrics(generated_tokens_total=10_000)
                gaps = sorted(chat.page.evaluate("gaps"))
                chat.page.close()
            late = sum(gap > 51 for gap in gaps) / len(gaps)
            print(
                f"{name}: {10_000_000 / sum(gaps):.0f} tokens/s; "
                f"frames take {gaps[len(gaps) // 2]:.0f} ms, "
                f"{late:.1%} over 50 ms, at worst {gaps[-1]:.0f} ms"
            )


if __name__ == "__main__":
    main()
