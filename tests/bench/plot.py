"""Draw the first table of docs/performance.md as docs/speed.svg."""

import re
from pathlib import Path

from depth import text

DOCS = Path(__file__).resolve().parents[2] / "docs"
PEERS = {"llama.cpp": "#0072b2", "ik_llama.cpp": "#d55e00"}
LEFT, TOP, ROW_HEIGHT, UNIT, MOST = 260, 34, 22, 50, 8


def plot(rows):
    """A row has a label, and the ratio to each peer that was measured."""
    bottom = TOP + ROW_HEIGHT * len(rows)
    parts = [
        text(LEFT + 200 * i, 18, f"Times the speed of {peer}", "start", colour)
        for i, (peer, colour) in enumerate(PEERS.items())
    ]
    for index, (label, ratios) in enumerate(rows):
        y = TOP + index * ROW_HEIGHT
        parts.append(text(LEFT - 8, y + 12, label, "end"))
        for i, (ratio, colour) in enumerate(zip(ratios, PEERS.values(), strict=False)):
            size = f'width="{ratio * UNIT:.0f}" height="8"'
            parts.append(f'<rect x="{LEFT}" y="{y + 8 * i}" {size} fill="{colour}"/>')
    for ratio in range(MOST + 1):
        x, colour = LEFT + ratio * UNIT, "#222222" if ratio == 1 else "#22222222"
        parts += [
            f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{colour}"/>',
            text(x, bottom + 16, ratio),
        ]
    font, height = 'font-family="sans-serif" font-size="12"', bottom + 24
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 {height}" {font}>'
    return "\n".join(
        [head, f'<rect width="680" height="{height}" fill="white"/>', *parts, "</svg>\n"]
    )


def main():
    table = re.search(r"---\|\n(.*?)\n\n", (DOCS / "performance.md").read_text(), re.DOTALL)[1]
    rows = []
    for line in table.splitlines():
        model, work, _, *ratios = (cell.strip() for cell in line.strip("|").split("|"))
        rows.append(
            (f"{model}: {work.lower()}", [float(cell.split()[0]) for cell in ratios if cell])
        )
    (DOCS / "speed.svg").write_text(plot(rows))


if __name__ == "__main__":
    main()
