"""Names resolve through a table, and a mock stands in for every address but loopback."""

import ipaddress
import logging
import socket
import threading

import httpx
import pytest

from reelmill.tasks.errors import JobError
from reelmill.tasks.outbound import Outbound
from tests.api.harness import receiver

PUBLIC = "93.184.215.14"
LOOPBACK = [ipaddress.ip_network("127.0.0.1/32")]


def mocked(resolver, answer=lambda _: httpx.Response(200), allowed=()):
    sent = []

    def handle(request):
        sent.append(request)
        return answer(request)

    return Outbound(allowed, resolver, lambda: httpx.MockTransport(handle)), sent


def status(outbound, url, method="GET", **options):
    with outbound.request(method, url, **options) as response:
        return response.status_code


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 "  # noqa: SIM905
    ":: ::1 fe80::1 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::".split(),
)
def test_a_name_with_any_private_address_is_refused(address):
    outbound, sent = mocked(lambda _: [PUBLIC, address])
    with pytest.raises(JobError, match="REELMILL_ALLOW_NETWORKS"):
        status(outbound, "http://media.invalid/a")
    assert sent == []


def test_the_connection_goes_to_the_address_that_was_checked():
    answers = iter([[PUBLIC], ["10.0.0.1"]])
    outbound, sent = mocked(lambda _: next(answers))
    assert status(outbound, "https://me:pw@media.invalid:8443/a?b=c") == 200
    (request,) = sent
    assert (request.url.host, request.url.raw_path) == (PUBLIC, b"/a?b=c")
    assert request.headers["Host"] == "media.invalid:8443"
    assert request.headers["Authorization"] == "Basic bWU6cHc="
    assert request.extensions["sni_hostname"] == "media.invalid"


@pytest.mark.parametrize(
    ("target", "requests"),
    [("http://inner.invalid/", 1), ("file:///srv/a", 1), ("http://[", 1), ("/again", 6)],
)
def test_each_redirect_is_checked(target, requests):
    names = {"media.invalid": [PUBLIC], "inner.invalid": ["10.0.0.1"]}
    outbound, sent = mocked(names.get, lambda _: httpx.Response(302, headers={"Location": target}))
    with pytest.raises(JobError):
        status(outbound, "http://media.invalid/")
    assert [request.url.host for request in sent] == [PUBLIC] * requests


def test_an_allowed_network_is_reached_and_no_signature_is_logged(caplog):
    caplog.set_level(logging.INFO)
    outbound = Outbound(LOOPBACK, lambda _: ["127.0.0.1"])
    with receiver(lambda r: 200 if r.path == "/b" else (302, {"Location": "/b"})) as server:
        url = f"http://media.invalid:{server.server_port}/a?Signature=hush"
        assert status(outbound, url) == 200
        assert status(outbound, url, "POST") == 302
    assert server.requests[0].headers["Host"] == f"media.invalid:{server.server_port}"
    assert "hush" not in caplog.text


def test_a_peer_that_drips_its_answer_is_cut_off():
    done = threading.Event()

    def drip():
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nX: ")
            try:
                while not done.wait(0.02):
                    connection.sendall(b"x")
            except OSError:
                return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        url = f"http://hooks.invalid:{listener.getsockname()[1]}/"
        with pytest.raises(httpx.TransportError):
            status(Outbound(LOOPBACK, lambda _: ["127.0.0.1"]), url, "POST", total=0.3)
        done.set()
