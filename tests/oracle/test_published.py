"""The settings of published models, from tests/published: each key is read or known not to matter.

A file there has a real `config.json` as "config" or a real GGUF header's keys as "gguf", and names
its "source". Its "idle" says why keys that only this model has do not matter.
"""

import json
import re
import subprocess
from pathlib import Path

import gguf
import pytest
from support.idle_keys import IDLE_KEYS
from support.tiny_models import finish

ROOT = Path(__file__).parents[2]
FILES = sorted((ROOT / "tests/published").glob("*.json"))
FAMILIES = sorted((ROOT / "engine/model/families").glob("*.c"))
FAMILIES.remove(ROOT / "engine/model/families/list.c")
# llama.cpp does not convert MPNet or Whisper. Of the others, no header has been collected yet.
WITHOUT_GGUF = "mpnet", "whisper", "modern_bert", "olmo"


def write_settings(folder, published):
    if "config" in published:
        (folder / "config.json").write_text(json.dumps(published["config"]))
        return folder / "config.json"
    keys = dict(published["gguf"])
    writer = gguf.GGUFWriter(folder / "m.gguf", keys.pop("general.architecture"))
    for key, value in keys.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    finish(writer)
    return folder / "m.gguf"


def unexplained_keys(build, folder, published):
    command = [build / "tests/tools/idle_keys", write_settings(folder, published)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    # One of Ollama's architectures is printed under its standard name.
    own = published.get("gguf", {}).get("general.architecture", "").replace("gptoss", "gpt-oss")
    keys = [key.removeprefix(f"{own}.") for key in result.stdout.splitlines()]
    known = "|".join([*IDLE_KEYS.values(), *published.get("idle", {})])
    return [key for key in keys if not re.fullmatch(known, key, re.VERBOSE)]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_each_key_is_read_or_known_not_to_matter(build, tmp_path, path):
    published = json.loads(path.read_text())
    assert published["source"]
    assert unexplained_keys(build, tmp_path, published) == []


def test_key_that_nothing_reads_is_found(build, tmp_path):
    published = json.loads(FILES[0].with_name("llama-config.json").read_text())
    published["config"]["new_trick"] = 3
    assert unexplained_keys(build, tmp_path, published) == ["new_trick"]


def kind_and_architecture(path):
    published = json.loads(path.read_text())
    if "gguf" in published:
        return "gguf", published["gguf"]["general.architecture"]
    return "config", published["config"].get("text_config", published["config"]).get("model_type")


def test_each_family_has_a_config_and_a_header():
    collected = set(map(kind_and_architecture, FILES))
    for family in FAMILIES:
        names = re.findall(r'name = "(.+?)"', family.read_text())
        kinds = {kind for kind, architecture in collected if architecture in names}
        assert kinds == ({"config"} if family.stem in WITHOUT_GGUF else {"config", "gguf"}), family
