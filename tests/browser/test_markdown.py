"""Markdown comes out the same whether it arrives at once or letter by letter."""

from playwright.sync_api import expect

# Each text, with how often some selectors match, and some of the words that it must show.
CASES = [
    ("We get:\n\\[\nx = a\n- b\n\\]\nand so on.", {".katex-display": 1, "li": 0}, "and so on."),
    ("We get:\n$$\nx\n=\na\n+ b\n$$", {".katex-display": 1, "h2, li": 0}, "We get:"),
    ("$$\na\n+ b\n= c\n\nd\n\ne\n$$\n\nEnd", {".katex-display": 1, "li": 0}, "End"),
    ("1. See:\n   $$\n   a\n   - b\n   $$\n2. Done", {".katex-display": 1, "li": 2}, "Done"),
    ("$HOME/$USER, ${A}:${B} and a\\[0\\]", {".maths": 0}, "$HOME/$USER, ${A}:${B} and a[0]"),
    ("Title\n=====\n\nA &copy; &lt;b&gt; `&amp;` <b>", {"h2": 1, "b": 0}, "A © <b> &amp; <b>"),
    ("```make\nall:\n\tcc a.c\n```\n\n- a\n\t- b", {"li li": 1}, "all:\n\tcc a.c"),
    ("```\n" + (LONG := ("x" * 700 + "\n") * 24), {"code > span": 4}, LONG.strip()),
    ("def f():\n    return 1", {"p": 1}, "def f():    return 1"),
    ("```\nnever closed", {"pre": 1}, "never closed"),
    ("".join(f"- *{i}*\n  - x\n" for i in range(8)) + "\n- loose\n\nEnd", {"li": 17}, "End"),
    ("| a | b |\n|-|-|\n" + "".join(f"| **{i}** | x |\n" for i in range(8)), {"strong": 8}, "7x"),
]
RENDER = """async ([text, selectors]) => {
  const { Markdown } = await import("./ui/markdown.js");
  const [whole, grown] = [new Markdown(), new Markdown()];
  whole.show(text);
  for (let i = 1; i < text.length; i += 1 + (i >> 8)) grown.show(text.slice(0, i));
  grown.show(text);
  return [whole, grown].map(({ element }) => [
    Object.fromEntries(selectors.map((each) => [each, element.querySelectorAll(each).length])),
    [...element.querySelectorAll(":not(pre *)")].map((each) => each.tagName).join(),
    element.textContent,
  ]);
}"""


def test_markdown_is_the_same_whole_or_streamed(chat):
    chat.ask("Essay!")
    expect(chat.answer.locator(".katex").first).to_be_visible()
    for text, counts, words in CASES:
        whole, grown = chat.page.evaluate(RENDER, [text, list(counts)])
        assert whole == grown, text
        assert whole[0] == counts and words in whole[2], text
