"""A Hugging Face hub on the loopback interface, with one repository and faults on demand."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 4


def describe(name, data):
    git_hash = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_hash}
    if name.endswith((".gguf", ".safetensors")):
        large = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        entry["lfs"] = large
    return entry


def blob_name(name, data):
    entry = describe(name, data)
    return entry.get("lfs", entry)["oid"]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])

    def list_files(self, query):
        hub = self.server
        start = int(parse_qs(query).get("cursor", [0])[0])
        entries = [describe(*file) | hub.entry_changes for file in hub.files.items()]
        headers = {}
        if start + PAGE_SIZE < len(entries):
            path = urlsplit(self.path).path
            headers["Link"] = f'<{hub.url}{path}?cursor={start + PAGE_SIZE}>; rel="next"'
        self.answer(200, json.dumps(entries[start : start + PAGE_SIZE]).encode(), headers)

    def send_file(self, name):
        hub = self.server
        data = hub.files[name]
        headers = {"ETag": f'"{blob_name(name, data)}"', "X-Repo-Commit": hub.commit}
        if self.command == "HEAD":
            return self.answer(200, data, headers)
        start = int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        hub.downloads.append((name, start))
        fault = hub.faults.pop(0) if hub.faults else None
        if isinstance(fault, int):
            return self.answer(fault)
        if fault == "stall":
            return hub.released.wait()
        if fault == "hold":
            hub.holding.set()
            hub.released.wait(20)
        start = 0 if fault == "ignore range" else start
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        body = {"corrupt": data[::-1], "overlong": data * 2}.get(fault, data)[start:]
        if fault == "pause":
            self.answer(200, body, headers, len(body) // 2)
            hub.released.wait(20)
            return self.wfile.write(body[len(body) // 2 :])
        self.answer(206 if start else 200, body, headers, 1000 if fault == "cut" else None)

    def do_GET(self):
        hub = self.server
        hub.authorizations.append(self.headers.get("Authorization"))
        url = urlsplit(self.path)
        if hub.status != 200:
            self.answer(hub.status)
        elif "/tree/" in url.path:
            self.list_files(url.query)
        elif url.path.startswith("/api/"):
            self.answer(200, json.dumps({"id": "owner/repo", "sha": hub.commit}).encode())
        elif hub.redirect_url:
            self.answer(302, headers={"Location": hub.redirect_url + self.path})
        else:
            self.send_file(unquote(url.path.split("/", 5)[5]))

    do_HEAD = do_GET


class MockHub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files
        self.commit = "a" * 40
        self.status = 200  # any other is the answer to every request
        self.redirect_url = None  # of another hub, for downloads
        self.entry_changes = {}  # laid over each entry of the list of files
        self.faults = []  # one for each coming download
        self.holding, self.released = threading.Event(), threading.Event()
        self.downloads = []  # each file's name and first byte
        self.authorizations = []  # of every request
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.released.set()
        self.shutdown()
        super().server_close()
