"""A Hugging Face hub on the loopback interface, with faults on demand."""

import hashlib
import json
import ssl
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

    @property
    def files(self):
        repository = "/".join(self.path.removeprefix("/api/models").split("/")[1:3])
        files = self.server.repositories.get(repository, self.server.files)
        return self.server.commits.get(self.commit, files)

    @property
    def commit(self):
        """The one that the request's revision names, or None."""
        hub = self.server
        parts = urlsplit(self.path).path.removeprefix("/api/models").split("/")
        revision = unquote("".join(parts[4:5]))
        known = {"main": hub.commit} | hub.revisions
        return revision if len(revision) == 40 else known.get(revision)

    def list_files(self, query):
        hub = self.server
        start = int(parse_qs(query).get("cursor", [0])[0])
        entries = [describe(*file) | hub.entry_changes for file in self.files.items()]
        headers = {}
        if start + PAGE_SIZE < len(entries):
            path = urlsplit(self.path).path
            headers["Link"] = f'<{hub.url}{path}?cursor={start + PAGE_SIZE}>; rel="next"'
        self.answer(200, json.dumps(entries[start : start + PAGE_SIZE]).encode(), headers)

    def send_file(self, name):
        hub = self.server
        data = self.files[name]
        headers = {"ETag": f'"{blob_name(name, data)}"', "X-Repo-Commit": self.commit}
        if self.command == "HEAD":
            return self.answer(200, data, headers)
        asked = self.headers.get("Range")
        first, _, last = (asked or "bytes=0-").removeprefix("bytes=").partition("-")
        start, end = int(first), min(int(last or len(data)) + 1, len(data))
        hub.downloads.append((name, start))
        hub.ranges.append(asked)
        fault = hub.faults.pop(0) if hub.faults else None
        if isinstance(fault, int):
            return self.answer(fault)
        if isinstance(fault, tuple):
            return self.answer(fault[0], headers=fault[1])
        if hub.most_range_bytes and not asked:
            return self.answer(400)
        if fault == "stall":
            return hub.released.wait()
        if fault == "hold":
            hub.holding.set()
            hub.released.wait(20)
        status = 206 if asked and fault != "ignore range" else 200
        if status == 206:
            end = min(end, start + (hub.most_range_bytes or end))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        body = data[::-1] if fault == "corrupt" else data
        body = body[start:end] if status == 206 else body
        body = body * 2 if fault == "overlong" else body
        hub.sent_bytes += len(body)
        if fault == "pause":
            self.answer(status, body, headers, len(body) // 2)
            hub.released.wait(20)
            return self.wfile.write(body[len(body) // 2 :])
        self.answer(status, body, headers, 1000 if fault == "cut" else None)

    def do_GET(self):
        hub = self.server
        hub.authorizations.append(self.headers.get("Authorization"))
        url = urlsplit(self.path)
        if hub.status != 200:
            self.answer(hub.status)
        elif self.files is None or self.commit is None:
            self.answer(404)
        elif hub.api_faults and url.path.startswith("/api/"):
            status, headers = hub.api_faults.pop(0)
            self.answer(status, headers=headers)
        elif "/tree/" in url.path:
            self.list_files(url.query)
        elif url.path.startswith("/api/"):
            self.answer(200, json.dumps({"id": "owner/repo", "sha": self.commit}).encode())
        elif hub.redirect_url:
            self.answer(302, headers={"Location": hub.redirect_url + self.path})
        else:
            self.send_file(unquote(url.path.split("/", 5)[5]))

    do_HEAD = do_GET


class MockHub(ThreadingHTTPServer):
    handler = Handler

    def __init__(self, files, certificate=None):
        super().__init__(("127.0.0.1", 0), self.handler)
        if certificate:  # its file, and that of its key
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.files = files  # of every repository but these:
        self.repositories = {}  # the files for each name, or None if it does not exist
        self.commit = "a" * 40
        self.revisions = {}  # the commit of each branch or tag but main
        self.commits = {}  # the files of each commit that has other ones
        self.status = 200  # any other is the answer to every request
        self.redirect_url = None  # of another hub, for downloads
        self.entry_changes = {}  # laid over each entry of the list of files
        self.faults = []  # one for each coming download: a word, a status, or that and headers
        self.api_faults = []  # a status and headers for each coming request to the API
        self.most_range_bytes = None  # if set, files are given only by range, and so much at once
        self.holding, self.released = threading.Event(), threading.Event()
        self.downloads = []  # each file's name and first byte
        self.ranges = []  # each download's Range header
        self.sent_bytes = 0  # of files
        self.authorizations = []  # of every request
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.released.set()
        self.shutdown()
        super().server_close()
