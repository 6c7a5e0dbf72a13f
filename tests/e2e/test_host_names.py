"""The check against DNS rebinding, on loopback and on every address."""

import socket

import pytest
from support.server import Server, code_of

pytestmark = pytest.mark.tier("check")

OWN_NAMES = [
    "10.1.2.3:8080",
    "[fd00::1]:8080",
    "localhost",
    "pagoda:8080",
    "project-pagoda-1",
    "pagoda.project_default:8080",
    "pagoda.default",
    "pagoda.ml-serving:8080",
    "pagoda.team2",
    "pagoda.team.svc:8080",
    "Pagoda.team.svc.cluster.local.:8080",
    "10-1-2-3.team.pod.cluster.local",
    "host.docker.internal:8080",
    "pagoda.dns.podman",
    "named.test",
]
FOREIGN_NAMES = [
    "page.test",
    "page.test.:8080",
    "pagoda.dev",
    "page.XN--p1ai",
    "pagoda.team.svc.page.test",
    "cluster.local.page.test",
    "a_b.page.test",
    "page.notsvc",
    "10.1.2.3.page.test",
    "other-machine.local",
]


@pytest.fixture(scope="module", params=["127.0.0.1", "0.0.0.0"])
def server(build, tiny, request):
    flags = "--host", request.param, "--allowed-hosts", "named.test"
    with Server(build, "-m", tiny, "-t", 1, *flags) as server:
        server.address = "127.0.0.1", server.address[1]
        yield server


def models_at(server, host):
    return server.request("GET", "/v1/models", headers={"Host": host, "Origin": f"http://{host}"})


@pytest.mark.parametrize("host", OWN_NAMES)
def test_name_that_no_stranger_can_register_is_served(server, host):
    assert models_at(server, host).status == 200


def test_machines_own_name_is_served(server):
    name = socket.gethostname()
    for host in (name, name.split(".")[0] + ".local"):
        assert models_at(server, host).status == 200
        assert models_at(server, host + ".page.test").status == 403


@pytest.mark.parametrize("host", FOREIGN_NAMES)
def test_foreign_name_is_refused_with_the_setting(server, host):
    response = models_at(server, host)
    assert code_of(response) == (403, "host_not_allowed") and b"--allowed-hosts" in response.body
