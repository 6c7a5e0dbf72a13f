"""Ollama's registry on the loopback interface, with faults on demand.

As the real one does, it sends a request for a blob on to a storage server, which takes ranges.
"""

import json

from support.mock_hub import Handler as HubHandler
from support.mock_hub import MockHub
from support.ollama_store import MANIFEST_TYPE, make_blob, make_manifest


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

    def add_blob(self, media_type, content):
        layer, data = make_blob(media_type, content)
        self.files[layer["digest"]] = data
        return layer

    def add(self, name, config=None, **layers):
        """As in add("tiny:1b", model=gguf_bytes, system="Be brief.", params={"top_k": 1})."""
        name = ("" if "/" in name else "library/") + name + ("" if ":" in name else ":latest")
        config = {"model_format": "gguf", "model_family": "llama"} | (config or {})
        manifest = self.manifests[name.lower()] = make_manifest(self.add_blob, config, layers)
        return manifest
