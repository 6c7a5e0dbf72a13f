"""Writes models into a store with Ollama's layout."""

import hashlib
import json
from pathlib import Path

MEDIA_PREFIX = "application/vnd.ollama.image."
CONFIG_TYPE = "application/vnd.docker.container.image.v1+json"
MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"


def manifest_path(store, name):
    """`name` is [[HOST/]NAMESPACE/]MODEL[:TAG]."""
    *above, last = name.split("/")
    model, _, tag = last.partition(":")
    defaults = ["registry.ollama.ai", "library"][: 2 - len(above)]
    return Path(store, "manifests", *defaults, *above, model, tag or "latest")


def blob_path(store, layer):
    return Path(store, "blobs", layer["digest"].replace(":", "-"))


def write_blob(store, media_type, content):
    """`content` is a file's Path, bytes, a text, or else a value for JSON. Returns its layer."""
    if isinstance(content, Path):
        content = content.read_bytes()
    elif not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    digest = "sha256:" + hashlib.sha256(content).hexdigest()
    layer = {"mediaType": media_type, "digest": digest, "size": len(content)}
    path = blob_path(store, layer)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return layer


def write_model(store, name, model, config=None, **layers):
    """Adds the GGUF file `model` as `name`, and returns its manifest.

    The further layers go by Ollama's words: template, system, params, messages, license,
    projector, adapter and draft. `config` adds to the members of the config.
    """
    layers = {"model": Path(model) if isinstance(model, str) else model, **layers}
    facts = {"model_format": "gguf", "model_family": "llama", "model_families": ["llama"]}
    facts |= {"model_type": "1M", "file_type": "F32", "architecture": "amd64", "os": "linux"}
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": write_blob(store, CONFIG_TYPE, facts | (config or {})),
        "layers": [
            write_blob(store, MEDIA_PREFIX + kind, content)
            for kind, content in layers.items()
            if content is not None
        ],
    }
    path = manifest_path(store, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(manifest))
    return manifest
