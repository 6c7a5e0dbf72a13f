"""Embed 1,000 passages of mixed length with running servers and with sentence-transformers.

They take turns, as in compare.py, and each one's vectors are held against those of
sentence-transformers in float32.
"""

import argparse
import base64
import json
import random
import time
import urllib.request
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from compare import named_url
from sentence_transformers import SentenceTransformer

WORDS = (Path(__file__).parents[1] / "support" / "english.txt").read_text().split()


def make_passages(count):
    """From 5 to 180 words each."""
    rng = random.Random(0)
    sizes = [rng.randint(5, 180) for _ in range(count)]
    return [" ".join(WORDS[rng.randrange(len(WORDS) - size) :][:size]) for size in sizes]


def ask(url, passages):
    request = json.dumps({"input": passages, "encoding_format": "base64"}).encode()
    with urllib.request.urlopen(f"{url}/v1/embeddings", request) as reply:
        data = json.load(reply)["data"]
    return np.array([np.frombuffer(base64.b64decode(item["embedding"]), "f4") for item in data])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the model, for sentence-transformers")
    parser.add_argument("servers", nargs="+", type=named_url, metavar="NAME=URL")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    passages = make_passages(1000)
    model = SentenceTransformer(arguments.folder, device="cpu")
    engines = {name: partial(ask, url) for name, url in arguments.servers}
    engines["library"] = model.encode
    seconds, vectors = {name: [] for name in engines}, {}
    for embed in engines.values():
        embed(passages[:20])
    for index in range(arguments.rounds):
        for name in list(engines)[:: -1 if index % 2 else 1]:
            start = time.perf_counter()
            vectors[name] = engines[name](passages)
            seconds[name].append(time.perf_counter() - start)
    first, *_ = seconds.values()
    for name, own in seconds.items():
        ratios = np.divide(own, first)
        cosine = (unit(vectors[name]) * unit(vectors["library"])).sum(axis=1).min()
        print(
            f"{name}: {len(passages) / median(own):.0f} passages a second, least cosine"
            f" {cosine:.5f}; the first has {median(ratios):.2f}x"
            f" ({ratios.min():.2f} to {ratios.max():.2f})"
        )


if __name__ == "__main__":
    main()
