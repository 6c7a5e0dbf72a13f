"""Pictures come only from the hosts and the folder that the operator names."""

import contextlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from support.pictures import CHAT, asking, fingerprint, linked, noise, saved, showing
from support.server import Server, reply_of, wait_until

pytestmark = pytest.mark.memory

FILE = saved(noise(0))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        verb, _, rest = self.path[1:].partition("?")
        if verb == "slow":
            self.server.released.wait()
        self.send_response({"to": 302, "loop": 307, "missing": 404}.get(verb, 200))
        self.send_header("Location", unquote(rest) or self.path)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(FILE + bytes(41 << 20 if verb == "large" else 0))


@contextlib.contextmanager
def web_host():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        host.paths, host.released = [], threading.Event()
        host.name = f"127.0.0.1:{host.server_port}"
        host.url = f"http://{host.name}"
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield host
        host.released.set()
        host.shutdown()


@pytest.fixture(scope="module")
def named():
    with web_host() as host:
        yield host


@pytest.fixture
def other():
    """Nothing may reach it."""
    with web_host() as host:
        yield host
        assert host.paths == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    for name in "media/a b/c.png", "media-2/secret.png", "secret.png":
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(FILE)
    (root / "media/link.png").symlink_to(root / "secret.png")
    os.mkfifo(root / "media/pipe.png")
    return root / "media"


@pytest.fixture(scope="module")
def server(build, seeing, named, folder):
    flags = "--media-hosts", f"pictures.invalid, {named.name}", "--media-path", folder
    with Server(build, "-m", seeing(), "-t", 1, *flags) as server:
        yield server


def refusal(server, url):
    return server.json(CHAT, asking(showing(linked(url))), 400)["error"]["message"]


def test_by_default_nothing_is_fetched_or_read(build, seeing, other, folder):
    with Server(build, "-m", seeing()) as server:
        assert "--media-hosts" in refusal(server, other.url + "/a.png")
        assert "--media-path" in refusal(server, (folder / "a b/c.png").as_uri())


def test_named_host_and_folder_give_the_same_answer_as_the_bytes(server, named, folder):
    right = fingerprint(server, showing(FILE))
    for url in (
        f"{named.url}/a.png",
        f"{named.url}/to?{quote('/to?/a.png')}",
        (folder / "a b/c.png").as_uri(),
        "file://a b/c.png",
        "file:////a b//c.png",
    ):
        assert fingerprint(server, showing(linked(url))) == right


def test_other_host_is_not_reached_by_any_spelling_or_redirect(server, named, other, folder):
    for url in (
        other.url,
        f"http://{named.name}@{other.name}/",
        f"{other.url}#@{named.name}/",
        f"{named.url}/to?{other.url}",
        f"{named.url}/to?//{other.name}/",
    ):
        assert (
            f"{other.name}, and this server fetches only from hosts that --media-hosts"
            in refusal(server, url)
        )
    assert "no http or https URL" in refusal(server, f"{named.url}/to?{folder.as_uri()}")


def test_failed_fetch_names_the_cause(server, named):
    causes = {
        "missing": "status 404",
        "loop": "more than 5 times",
        "large": "larger than the limit",
    }
    for path, cause in causes.items():
        assert cause in refusal(server, f"{named.url}/{path}")


def test_nothing_outside_the_folder_is_read_or_found(server, folder):
    names = (
        "../secret.png",
        "%2e%2e/secret.png",
        "link.png",
        "pipe.png",
        "a b",
        "none.png",
        "a b/c.png%00",
    )
    for name in *names, folder.parent / "secret.png", f"{folder}-2/secret.png":
        assert "names no file in the folder of --media-path" in refusal(server, f"file://{name}")


def test_slow_host_holds_up_no_other_request(server, named):
    body = asking(showing(linked(named.url + "/slow")))
    waiting = [server.send(CHAT, body) for _ in range(4)]
    wait_until(lambda: named.paths.count("/slow") >= 2)
    assert fingerprint(server, showing("Hi " * 100))
    assert fingerprint(server, showing(noise(9)))
    waiting.pop(0).close()
    named.released.set()
    assert all(map(reply_of, waiting))
    server.wait_until_idle()
