"""Ollama's registry on the loopback interface, with faults on demand.

As the real one does, it sends a request for a blob on to a storage server, which takes ranges.
"""

import hashlib
import json

from support.mock_hub import Handler as HubHandler
from support.mock_hub import MockHub

MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
CONFIG_TYPE = "application/vnd.docker.container.image.v1+json"


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Handler(HubHandler):
    commit = ""

    @property
    def files(self):
        return self.server.files

    def refuse(self, code):
        self.answer(404, json.dumps({"errors": [{"code": code}]}).encode())

    def do_GET(self):
        registry = self.server
        registry.authorizations.append(self.headers.get("Authorization"))
        registry.paths.append(self.path)
        match self.path.lower().split("/")[1:]:
            case _ if registry.status != 200:
                self.answer(registry.status)
            case ["v2", namespace, model, "manifests", tag]:
                manifest = registry.manifests.get(f"{namespace}/{model}:{tag}")
                if manifest is None or MANIFEST_TYPE not in self.headers.get("Accept", ""):
                    return self.refuse("MANIFEST_UNKNOWN")
                self.answer(200, json.dumps(manifest).encode(), {"Content-Type": MANIFEST_TYPE})
            case ["v2", _, _, "blobs", digest] if digest in registry.files:
                # Ollama's client insists on another host name.
                location = f"http://localhost:{registry.server_port}/storage/{digest}"
                self.answer(307, headers={"Location": location})
            case ["storage", digest] if digest in registry.files:
                self.send_file(digest)
            case _:
                self.refuse("BLOB_UNKNOWN")

    do_HEAD = do_GET


class MockRegistry(MockHub):
    """Its `files` are the blobs, by digest. Faults and records of downloads are the hub's."""

    handler = Handler

    def __init__(self):
        self.manifests = {}  # by NAMESPACE/MODEL:TAG
        self.paths = []  # of every request
        super().__init__({})

    def add_blob(self, media_type, data):
        if not isinstance(data, bytes):
            data = (data if isinstance(data, str) else json.dumps(data)).encode()
        self.files[digest_of(data)] = data
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}

    def add(self, name, config=None, **layers):
        """As in add("tiny:1b", model=gguf_bytes, system="Be brief.", params={"top_k": 1})."""
        name = ("" if "/" in name else "library/") + name + ("" if ":" in name else ":latest")
        config = {"model_format": "gguf", "model_family": "llama"} | (config or {})
        manifest = self.manifests[name.lower()] = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": self.add_blob(CONFIG_TYPE, config),
            "layers": [
                self.add_blob(f"application/vnd.ollama.image.{kind}", data)
                for kind, data in layers.items()
            ],
        }
        return manifest
