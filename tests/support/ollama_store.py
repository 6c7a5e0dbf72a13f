"""Writes models into a store with Ollama's layout."""

import functools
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


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def make_blob(media_type, content):
    """`content` is a file's Path, bytes, a text, or else a value for JSON. Returns its layer, and
    its bytes."""
    if isinstance(content, Path):
        content = content.read_bytes()
    elif not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}, content


def make_manifest(add_blob, config, layers):
    """`add_blob` keeps a blob, given as to make_blob, and returns its layer."""
    return {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": add_blob(CONFIG_TYPE, config),
        "layers": [
            add_blob(MEDIA_PREFIX + kind, content)
            for kind, content in layers.items()
            if content is not None
        ],
    }


def write_blob(store, media_type, content):
    layer, content = make_blob(media_type, content)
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
    manifest = make_manifest(functools.partial(write_blob, store), facts | (config or {}), layers)
    path = manifest_path(store, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(manifest))
    return manifest
