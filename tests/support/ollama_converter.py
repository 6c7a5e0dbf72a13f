"""Runs Ollama's converter, through the program that PAGODA_TEST_OLLAMA names."""

import contextlib
import json
import os
import re
import shutil
import subprocess

import pytest
from safetensors.torch import load_file, save_file
from support.converter import add_older_keys
from support.families.mixers import restate_as_published
from support.seeing_models import byte_tokenizer

# Where transformers now saves a tensor under another name than published folders have.
PUBLISHED_NAMES = {
    r"^vision_tower\.(?=embeddings|encoder|post)": "vision_tower.vision_model.",
    r"^model\.language_model\.visual\.": "model.visual.",
    r"^backbone\.embedding\.": "backbone.embeddings.",
}


def add_older_rope(settings):
    """Ollama reads RoPE's keys as transformers 4 wrote them."""
    rope = settings.get("rope_parameters") or {}
    if "sliding_attention" in rope:
        settings["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    settings |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if rope.get("rope_type", "default") != "default":
        settings["rope_scaling"] = rope | {"type": rope["rope_type"]}


def as_published(folder, target):
    """A copy with the keys and names that Ollama knows, and with a tokenizer."""
    restate_as_published(shutil.copytree(folder, target))
    config = json.loads((target / "config.json").read_text())
    text = add_older_keys(config.get("text_config", config))
    add_older_rope(text)
    if config["model_type"] == "gemma3":  # it has a table of the published sizes for these
        config |= {key: text[key] for key in ("num_attention_heads", "num_key_value_heads")}
    if config["model_type"] == "gpt_oss":
        config["experts_per_token"] = config["num_experts_per_tok"]
        config["initial_context_length"] = config["rope_scaling"][
            "original_max_position_embeddings"
        ]
    if config["model_type"] == "qwen3_vl_moe":
        text["num_experts"] = text["num_local_experts"]
    if config["model_type"].startswith("qwen3_vl"):
        text["rope_scaling"] = text["rope_parameters"] | {"type": "default"}
    if "sliding_attention" in config.get("rope_parameters", {}):
        del config["rope_parameters"]
    config.pop("time_step_limit", None)
    (target / "config.json").write_text(json.dumps(config))
    tensors = load_file(target / "model.safetensors")
    for pattern, replacement in PUBLISHED_NAMES.items():
        tensors = {re.sub(pattern, replacement, name): values for name, values in tensors.items()}
    if config["model_type"] == "qwen3_vl_moe":
        tensors |= {n: t.mT.contiguous() for n, t in tensors.items() if ".experts." in n}
    save_file(tensors, target / "model.safetensors")
    if not (target / "tokenizer.json").exists():
        byte_tokenizer().save(str(target / "tokenizer.json"))
    if (template := target / "chat_template.jinja").exists():
        settings = json.loads((target / "tokenizer_config.json").read_text())
        settings["chat_template"] = template.read_text()
        (target / "tokenizer_config.json").write_text(json.dumps(settings))
    return target


@contextlib.contextmanager
def running_ollama(home):
    """Gives a function from a folder to the blob that `ollama create` makes of it."""
    program = os.environ.get("PAGODA_TEST_OLLAMA")
    if not program:
        pytest.skip("PAGODA_TEST_OLLAMA names no `ollama` program, which has the converter")
    store = home / "models"
    variables = {"HOME": str(home), "OLLAMA_MODELS": str(store), "OLLAMA_NO_CLOUD": "1"}
    variables["OLLAMA_HOST"] = "127.0.0.1:0"

    def create(folder, *flags):
        (folder / "Modelfile").write_text("FROM .\n")
        command = [program, "create", "converted", *flags]
        result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-500:]
        [manifest] = store.glob("manifests/*/*/converted/latest")
        digest = json.loads(manifest.read_text())["layers"][0]["digest"].replace(":", "-")
        return shutil.move(store / "blobs" / digest, folder / digest)

    # It logs a line or two for each request, which the pipe has room for.
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([program, "serve"], env=variables, **pipes) as server:
        try:
            found = (re.search(r"Listening on (\S+)", line) for line in server.stderr)
            variables["OLLAMA_HOST"] = next(filter(None, found))[1]
            yield create
        finally:
            server.terminate()
