"""Runs llama.cpp's converter, from the checkout that PAGODA_TEST_LLAMA_CPP names.

It runs in a process of its own, since it brings its own version of the `gguf` package.
"""

import contextlib
import importlib
import json
import os
import runpy
import subprocess
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest

PRE_TOKENIZER_FILE = "gguf_pre_tokenizer.txt"


def name_pre_tokenizer(folder, name):
    """The converter knows a pre-tokenizer only by the ids of a published vocabulary."""
    (folder / PRE_TOKENIZER_FILE).write_text(name)


def convert(jobs, *flags):
    """`jobs` maps folders to GGUF files, or to a file and flags. A folder without a tokenizer
    gives a file without one."""
    checkout = os.environ.get("PAGODA_TEST_LLAMA_CPP")
    if not checkout:
        pytest.skip("PAGODA_TEST_LLAMA_CPP names no checkout of llama.cpp, which has the converter")
    ends = {folder: job if isinstance(job, list) else [job] for folder, job in jobs.items()}
    lines = ["\t".join(map(str, [key, "--outfile", *end, *flags])) for key, end in ends.items()]
    command = [sys.executable, "-P", __file__, checkout, *lines]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def add_older_keys(settings):
    """Published folders have these. transformers 5 lists each layer instead, which the converter
    does not read."""
    if "backbone_hidden_size" in settings:
        add_older_keys(settings["text_config"])
    for layer in (settings.get("per_layer_config") or {}).values():
        settings["global_head_dim"] = layer.get("head_dim")
        settings["num_global_key_value_heads"] = layer.get("num_key_value_heads")
    if "linear_key_head_dim" in settings:
        settings["full_attention_interval"] = settings["layer_types"].index("full_attention") + 1
    return settings


@contextlib.contextmanager
def without_tokenizer(folder, model_class):
    """Gemma's converter still counts the tokens in tokenizer.json, so that gets a stand-in."""
    settings = json.loads((folder / "config.json").read_text())
    part = settings.get("text_config") or settings.get("transformer_layer_config") or settings
    tokens = [*range(part["vocab_size"])]
    stand_in = folder / "tokenizer.json"
    stand_in.write_text(json.dumps({"model": {"vocab": tokens}, "added_tokens": []}))
    prepare = model_class.prepare_metadata

    def prepare_all_else(self, vocab_only):
        self.set_vocab = lambda: None
        prepare(self, vocab_only)

    try:
        with mock.patch.object(model_class, "prepare_metadata", prepare_all_else):
            yield
    finally:
        stand_in.unlink()


def main(checkout, *lines):
    sys.path[:0] = [checkout, f"{checkout}/gguf-py"]
    converter = runpy.run_path(f"{checkout}/convert_hf_to_gguf.py")
    model = sys.modules["conversion.base"].TextModel
    recognize = model.get_vocab_base_pre

    def find_pre_tokenizer(self, tokenizer):
        named = Path(self.dir_model) / PRE_TOKENIZER_FILE
        return named.read_text() if named.exists() else recognize(self, tokenizer)

    model.get_vocab_base_pre = find_pre_tokenizer
    qwen = importlib.import_module("conversion.qwen")._QwenMtpMixin
    # The transformers that the converter pins lacks Nemotron-H, and so adds no default experts.
    base = sys.modules["conversion.base"].ModelBase
    load = base.load_hparams

    def load_as_pinned(folder, is_mistral_format):
        stated = json.loads((folder / "config.json").read_text())
        if stated.get("model_type") == "nemotron_h":
            return stated
        return add_older_keys(load(folder, is_mistral_format))

    base.load_hparams = staticmethod(load_as_pinned)
    faults = []
    for line in lines:
        sys.argv[1:] = ["--outtype", "f32", *line.split("\t")]
        folder = Path(sys.argv[3])
        # transformers saves no MTP layer, and Qwen's would be missed.
        qwen.no_mtp = "mtp_num_hidden_layers" not in (folder / "config.json").read_text()
        try:
            with contextlib.ExitStack() as stack:
                if not any(folder.glob("tokenizer*")):
                    stack.enter_context(without_tokenizer(folder, model))
                converter["main"]()
        except Exception:
            faults.append(f"{folder}: {traceback.format_exc(-2)}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
