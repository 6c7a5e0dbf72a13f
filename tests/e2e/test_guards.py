"""API keys, host names, web pages and TLS."""

import http.client
import ssl

import openai
import pytest
from support.server import Server, code_of, failure_of, make_certificate, read_response

pytestmark = pytest.mark.tier("check")

CHAT = "/v1/chat/completions"
HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}


def status_with(server, **headers):
    return server.request("POST", CHAT, HI, headers).status


@pytest.fixture(scope="module")
def locked(build, tiny):
    with Server(build, "-m", tiny, "-t", 1, PAGODA_API_KEY="open sesame, second") as server:
        yield server


def test_key_guards_all_but_health(locked):
    assert locked.json("/health") == {"status": "ok"}
    assert code_of(locked.request("POST", CHAT, HI)) == (401, "invalid_api_key")
    for path in ("/metrics", "/props", "/tokenize", "/v1/models/any", "/nothing", "/health/"):
        response = locked.request("GET", path)
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("key", ["open", "open sesame!", "Open sesame", "open sesame, second"])
def test_wrong_key_is_refused(locked, key):
    with pytest.raises(openai.AuthenticationError):
        locked.client.with_options(api_key=key).models.list()


def test_each_key_works_in_either_header_and_stays_out_of_the_log(locked):
    assert locked.client.with_options(api_key="open sesame").models.list().data
    assert status_with(locked, authorization="bearer second") == 200
    assert status_with(locked, **{"x-api-key": "second"}) == 200
    assert status_with(locked, Authorization="Bearer ") == 401
    assert "sesame" not in locked.log


@pytest.mark.parametrize(
    "text",
    ["one\ntwo#2\n", "\ufeffone\r\n\r\n two#2 \t", "# keys\rone # the first\r\rtwo#2"],
    ids=["plain", "windows", "comments"],
)
def test_key_file_adds_its_lines(build, tiny, tmp_path, text):
    path = tmp_path / "keys"
    path.write_bytes(text.encode())
    with Server(build, "-m", tiny, "--api-key", "flag", "--api-key-file", path) as server:
        keys = ["flag", "one", "two#2", "two", "# keys", ""]
        statuses = [status_with(server, Authorization=f"Bearer {key}") for key in keys]
    assert statuses == [200, 200, 200, 401, 401, 401]


@pytest.mark.parametrize(
    "content, words",
    [(b"\n# none yet\n", "holds no API key"), ("key".encode("utf-16"), "not UTF-8")],
)
def test_key_file_without_a_key_stops_the_start(build, tiny, tmp_path, content, words):
    path = tmp_path / "keys"
    path.write_bytes(content)
    assert words in failure_of(build, "-m", tiny, "--api-key-file", path)


def test_default_host_is_loopback(tiny_server):
    assert tiny_server.address[0] == "127.0.0.1"


@pytest.mark.parametrize(
    "host", ["localhost:80", "LOCALHOST.", "a.localhost", "127.0.0.1", "[::1]"]
)
def test_local_names_are_served(tiny_server, host):
    assert status_with(tiny_server, Host=host) == 200


@pytest.mark.parametrize("host", ["page.test:80", "localhost.page.test", "127.0.0.1.page.test"])
def test_foreign_name_for_loopback_is_refused(tiny_server, host):
    response = tiny_server.request("POST", CHAT, HI, {"Host": host, "Origin": f"http://{host}"})
    assert code_of(response) == (403, "host_not_allowed")


@pytest.mark.parametrize("origin", ["https://page.test", "null", "http://127.0.0.1:1"])
def test_foreign_page_is_refused(tiny_server, origin):
    for method, headers in [("POST", {"Content-Type": "text/plain"}), ("OPTIONS", PREFLIGHT)]:
        response = tiny_server.request(method, CHAT, HI, headers | {"Origin": origin})
        assert code_of(response) == (403, "origin_not_allowed")
        assert "Access-Control-Allow-Origin" not in response.headers


def test_servers_own_page_is_served(tiny_server):
    assert status_with(tiny_server, Origin=tiny_server.url) == 200


def test_key_lets_any_name_in_but_opens_no_cors(locked):
    headers = {"Host": "proxy.test", "Origin": "https://page.test"}
    response = locked.request("POST", CHAT, HI, headers | {"x-api-key": "second"})
    assert response.status == 200 and "Access-Control-Allow-Origin" not in response.headers
    assert locked.request("OPTIONS", CHAT, None, headers | PREFLIGHT).status == 403


def test_allowed_host_is_served(build, tiny):
    with Server(build, "-m", tiny, "--allowed-hosts", "one.test, two.test") as server:
        assert status_with(server, Host="Two.test:8080") == 200
        assert status_with(server, Host="three.test") == 403


def test_named_origins_get_cors_headers(build, tiny):
    flags = ["--cors-origins", "https://page.test/,localhost", "--api-key", "key"]
    with Server(build, "-m", tiny, *flags) as server:
        for origin in ("https://page.test", "http://localhost:5173"):
            response = server.request("OPTIONS", CHAT, None, PREFLIGHT | {"Origin": origin})
            assert response.status == 200
            assert response.headers["Access-Control-Allow-Headers"] == "x-api-key"
            for key, status in [("key", 200), ("wrong", 401)]:
                headers = {"Origin": origin, "x-api-key": key}
                response = server.request("POST", CHAT, HI | {"stream": True}, headers)
                assert (response.status, response.headers["Vary"]) == (status, "Origin")
                assert response.headers["Access-Control-Allow-Origin"] == origin
        for origin in ("http://page.test", "https://page.test.other.test"):
            assert (
                server.request("OPTIONS", CHAT, None, PREFLIGHT | {"Origin": origin}).status == 403
            )


def test_origin_that_could_match_nothing_stops_the_start(build, tiny):
    assert "not 'page.test'" in failure_of(build, "-m", tiny, "--cors-origins", "page.test")


@pytest.mark.parametrize(
    "start, newline", [("", "\n"), ("\ufeff", "\r\n")], ids=["unix", "windows"]
)
def test_https_serves_streams_and_no_plain_text(build, tiny, tmp_path, start, newline):
    certificate, key = make_certificate(tmp_path)
    context = ssl.create_default_context(cadata=certificate.read_text())
    for path in (certificate, key):
        path.write_text(start + path.read_text(), newline=newline)
    with Server(build, "-m", tiny, "--ssl-cert-file", certificate, "--ssl-key-file", key) as server:
        assert server.url.startswith("https://")
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            server.request("GET", "/health")
        with context.wrap_socket(server.connect(), server_hostname="127.0.0.1") as connection:
            for _ in range(2):
                with read_response(
                    server.send(CHAT, HI | {"stream": True}, connection)
                ) as response:
                    assert response.read().endswith(b"data: [DONE]\n\n")


def test_unusable_tls_files_are_named(build, tiny, tmp_path, tmp_path_factory):
    certificate, key = make_certificate(tmp_path)
    _, other_key = make_certificate(tmp_path_factory.mktemp("other"))

    def failure(certificate, key):
        return failure_of(build, "-m", tiny, "--ssl-cert-file", certificate, "--ssl-key-file", key)

    assert "needs both" in failure_of(build, "-m", tiny, "--ssl-key-file", key)
    assert "key.pem holds no certificate" in failure(key, certificate)
    assert f"cannot serve HTTPS with {certificate} and {other_key}" in failure(
        certificate, other_key
    )
