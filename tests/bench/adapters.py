"""Measure eight streams on four random adapters against eight on a model that has none.

The adapters change every matrix of a GGUF model's layers. The two servers take turns, and each
stream's answer must be the one that it gets alone.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import gguf
import numpy as np
from support.server import Server
from support.tiny_models import finish

BUILD = Path(__file__).resolve().parents[2] / "build"
NAMES = "abcd"


def write_adapter(path, tensors, rank, seed):
    rng = np.random.default_rng(seed)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    for tensor in tensors:
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2:
            width, rows = map(int, tensor.shape)
            for half, shape in {"a": (rank, width), "b": (rows, rank)}.items():
                values = rng.normal(0, 0.3 * shape[1] ** -0.5, shape).astype("f2")
                writer.add_tensor(f"{tensor.name}.lora_{half}", values)
    finish(writer)
    return path


def run_streams(server, streams, size):
    """The answers to pairs of a model and a token, and how long they took."""

    def ask(stream):
        body = {"model": stream[0], "prompt": [stream[1]], "max_tokens": size, "ignore_eos": True}
        return server.json("/v1/completions", body | {"temperature": 0, "logprobs": 0})["choices"]

    start = time.perf_counter()
    with ThreadPoolExecutor(len(streams)) as pool:
        return list(pool.map(ask, streams)), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("-n", type=int, default=32, help="tokens in each answer")
    arguments = parser.parse_args()
    tensors = gguf.GGUFReader(arguments.model).tensors
    streams = [(name, 1000 + i) for i, name in enumerate(NAMES * 2)]
    flags = "-m", arguments.model, "--no-prefix-cache", "--no-speculation"
    with tempfile.TemporaryDirectory() as folder:
        adapters = [
            f"--lora={name}={write_adapter(Path(folder) / name, tensors, arguments.rank, seed)}"
            for seed, name in enumerate(NAMES)
        ]
        with Server(BUILD, *flags) as plain, Server(BUILD, *flags, *adapters) as adapted:
            alone = [run_streams(adapted, [stream], arguments.n)[0][0] for stream in streams]
            ratios = []
            for index in range(arguments.rounds):
                order = (plain, adapted)[:: -1 if index % 2 else 1]
                runs = {server: run_streams(server, streams, arguments.n) for server in order}
                assert runs[adapted][0] == alone
                ratios.append(runs[plain][1] / runs[adapted][1])
    print(f"they keep {median(ratios):.0%} of the speed ({min(ratios):.0%} to {max(ratios):.0%})")


if __name__ == "__main__":
    main()
