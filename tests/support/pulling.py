"""Runs `pagoda pull` against a mock hub, in a home folder of its own."""

import json
import random
import subprocess
from pathlib import Path

from support.mock_hub import blob_name
from support.server import closed_url

REPO = "owner/repo"
MODEL = "m-Q4_K_M.gguf"
SIDE_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
SHARDS = ["model-1-of-2.safetensors", "model-2-of-2.safetensors"]
INDEX = "model.safetensors.index.json"


def contents(*names):
    return {name: random.Random(name).randbytes(5000) for name in names}


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def sharded_folder():
    index = json.dumps({"weight_map": dict(zip("abc", SHARDS + SHARDS[:1], strict=True))})
    return contents(*SIDE_FILES, *SHARDS) | {INDEX: index.encode()}


class Client:
    def __init__(self, build, hub, home):
        self.program = build / "pagoda"
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--owner--repo"
        self.store = home / ".cache/pagoda/ollama"
        self.environment = {"HOME": str(home), "HF_ENDPOINT": hub.url + "/"}
        self.environment["OLLAMA_MODELS"] = str(home / ".ollama/models")  # and not the system's
        # The real registry is out of reach. --ollama-registry would also change where A/B goes.
        self.environment |= {"https_proxy": closed_url(), "no_proxy": "127.0.0.1,localhost"}

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.Popen([self.program, *arguments], env=self.environment, **options)

    def finish(self, process, status=0):
        try:
            output, log = process.communicate(timeout=30)
        finally:
            process.kill()
        assert process.returncode == status, log
        return Path(output.strip()) if status == 0 else log.splitlines()[-1]

    def pull(self, reference=REPO, *flags):
        return self.finish(self.start("pull", reference, *flags))

    def remove(self, *names, status=0):
        """Returns what it printed, or its error."""
        return str(self.finish(self.start("rm", *names), status))

    def refusal(self, reference=REPO, *flags, **options):
        return self.finish(self.start("pull", reference, *flags, **options), status=1)

    def serve(self, reference=REPO):
        """The hub's files are noise, so this ends with the loader's complaint about one."""
        return self.finish(self.start("serve", "-hf", reference, "--port", "0"), status=1)

    def leave_partial(self, name, data, partial):
        (self.folder / "blobs").mkdir(parents=True)
        (self.folder / "blobs" / f"{blob_name(name, data)}.incomplete").write_bytes(partial)


def downloaded(hub):
    return sorted(name for name, _ in hub.downloads)
