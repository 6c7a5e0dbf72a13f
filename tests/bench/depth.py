"""Compare running servers' decode speed at several depths, and plot it as SVG.

Each server reads the longest prompt once, so it needs a prefix cache that holds it.
"""

import argparse
import math
from pathlib import Path
from statistics import median

from compare import named_url, print_table, run_rounds

LEFT, RIGHT, TOP, BOTTOM = 60, 540, 20, 300
COLOURS = ["#555555", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00"]
LABEL_HEIGHT = 14


def text(x, y, words, anchor="middle", colour="#222222"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def plot(depths, speeds):
    """`speeds` has each server's tokens a second at `depths`."""
    fastest = max(map(max, speeds.values()))
    step = 10 ** math.floor(math.log10(fastest / 1.5))
    top = math.ceil(fastest / step) * step
    xs = [LEFT + (RIGHT - LEFT) * depth / depths[-1] for depth in depths]

    def y_of(speed):
        return BOTTOM - (BOTTOM - TOP) * speed / top

    parts = [text(x, BOTTOM + 18, f"{depth:,}") for x, depth in zip(xs, depths, strict=True)]
    for speed in (i * step for i in range(round(top / step) + 1)):
        parts.append(f'<path d="M{LEFT} {y_of(speed):.1f}H{RIGHT}" stroke="#dddddd"/>')
        parts.append(text(LEFT - 8, y_of(speed) + 4, f"{speed:g}", "end"))
    parts.append(text((LEFT + RIGHT) / 2, BOTTOM + 40, "Tokens of context"))
    parts.append(
        f'<g transform="rotate(-90)">{text(-(TOP + BOTTOM) / 2, 20, "Tokens a second")}</g>'
    )
    label_y = 0
    for index, name in enumerate(sorted(speeds, key=lambda name: -speeds[name][-1])):
        colour = COLOURS[index % len(COLOURS)]
        points = " ".join(f"{x:.1f},{y_of(s):.1f}" for x, s in zip(xs, speeds[name], strict=True))
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        label_y = max(label_y + LABEL_HEIGHT, y_of(speeds[name][-1]) + 4)
        parts.append(text(RIGHT + 8, label_y, name, "start", colour))
    font = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 350" {font}>'
    return "\n".join([head, '<rect width="680" height="350" fill="white"/>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="+", type=named_url, metavar="NAME=URL")
    parser.add_argument("--pagoda", default=Path(__file__).resolve().parents[2] / "build/pagoda")
    parser.add_argument("--depths", nargs="+", type=int, default=[16, 2048, 4096, 8192, 16384])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    depths, speeds = sorted(options.depths), {name: [] for name, _ in options.servers}
    for depth in reversed(depths):  # so that a cache of one sequence has each in turn
        flags = ["-p", "0", "--streams", "0", "-n", "24", "--depth", str(depth)]
        rounds = run_rounds(options.pagoda, options.servers, options.rounds, flags)
        print(f"\ndepth {depth}")
        print_table(rounds)
        for name, runs in rounds.items():
            speeds[name].insert(0, median(run["decode"]["tokens_per_second"] for run in runs))
    if options.plot:
        options.plot.write_text(plot(depths, speeds))


if __name__ == "__main__":
    main()
