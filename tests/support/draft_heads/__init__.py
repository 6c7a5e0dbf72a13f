"""Tiny models with each kind of draft head. They have the tokenizer of support.tiny_models.

    pair = write_pair(tmp_path, "qwen3.5", agrees=True)
    Server(build, *pair.flags())

With `agrees`, the head often guesses right. Otherwise all weights are random. Of the EAGLE-3 heads,
only "eagle3" has the shape for that.
"""

from pathlib import Path
from typing import NamedTuple

from support.draft_heads import assistant, eagle3, mtp

HEADS = mtp.HEADS | assistant.HEADS | eagle3.HEADS


class Pair(NamedTuple):
    model: Path
    drafter: Path | None  # None if the head is in the model's files

    def flags(self):
        return ["-m", self.model, *(["-md", self.drafter] if self.drafter else [])]


def write_pair(root, name, agrees=False):
    """As folders in `root`."""
    return Pair(*HEADS[name].write(root, agrees))


def write_ggufs(pair, name):
    """The same as GGUF files beside the folders."""
    return Pair(*HEADS[name].write_ggufs(*pair))
