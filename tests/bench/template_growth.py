"""Shows how the time to render a prompt grows when the conversation is ten times as large.

PYTHONPATH=tests .venv/bin/python tests/bench/template_growth.py [--build DIR] [TEMPLATE...]
"""

import argparse
from pathlib import Path

from support.turns import OWN_TEMPLATES, TOOLS, calling, message, result, run_turns, user

ROUNDS = 3


def long_text(scale):
    return [user("Some words, and a line.\n" * 1000 * scale)]


def long_word(scale):
    return [user("a" * 24000 * scale)]


def many_turns(scale):
    turn = [user("Go on."), calling(("weather", {"city": "Oslo"})), result(0, "Rain")]
    return [*turn, message("assistant", "It rains.")] * 25 * scale + [user("Thanks.")]


def joined_messages(scale):
    return [message("system", "Be brief.")] * 200 * scale + [user("Hi")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("templates", type=Path, nargs="*", default=sorted(OWN_TEMPLATES.iterdir()))
    options = parser.parse_args()
    shapes = [long_text, long_word, many_turns, joined_messages]
    print(f"{'':48}" + "".join(f"{shape.__name__:>20}" for shape in shapes))
    for template in options.templates:
        line = f"{template.stem:48}"
        for shape in shapes:
            bodies = [{"messages": shape(scale), "tools": TOOLS} for scale in (1, 10)] * ROUNDS
            seconds = [one["seconds"] for one in run_turns(options.build, template, bodies)]
            small, large = min(seconds[0::2]), min(seconds[1::2])
            line += f"{large * 1000:9.2f} ms x{large / small:<6.1f}"
        print(line)


if __name__ == "__main__":
    main()
