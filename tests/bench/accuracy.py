"""Prints the figures of docs/accuracy.md for one model."""

import argparse
import tempfile
from pathlib import Path

import transformers
from conftest import ROOT, download
from support.accuracy import TEXT, Oracle, Pagoda, compare, windows_of
from support.rounding_oracles import BfloatOracle
from support.tokenizer_driver import TokenizerDriver


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="a safetensors model on the Hugging Face hub")
    parser.add_argument("--quantize", nargs="+", default=[], metavar="FORMAT")
    parser.add_argument("--gguf", nargs="+", default=[], metavar="FILE", help="the same model")
    parser.add_argument("--bf16", action="store_true", help="allow what transformers loses in it")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()

    folder = download(options.repository)
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)
    oracle, windows = (BfloatOracle if options.bf16 else Oracle)(folder), windows_of(tokens)
    pagoda = Pagoda(options.build, folder, quantize=None if options.bf16 else "f32")
    distance, tolerance = compare(pagoda, oracle, windows[0], 1)
    print(f"logits, RMS error: {distance.rms:.2g} of {tolerance.rms:.2g} allowed")
    print(f"logits, largest error: {distance.largest:.2g} of {tolerance.largest:.2g} allowed")

    right = oracle.perplexity(windows)
    print(f"perplexity, transformers: {right:.4f}")
    runs = [(folder, None), *((folder, name) for name in options.quantize)]
    for model, quantize in runs + [(file, None) for file in options.gguf]:
        with tempfile.TemporaryDirectory() as scratch:
            driver = TokenizerDriver(options.build, Path(scratch))
            assert driver.encode(model, [TEXT], add_special=True) == [tokens], "token ids differ"
        perplexity = Pagoda(options.build, model, quantize=quantize).perplexity(windows)
        label = quantize or ("as stored" if model == folder else model)
        print(f"perplexity, {label}: {perplexity:.4f} ({perplexity / right - 1:+.3%})", flush=True)


if __name__ == "__main__":
    main()
