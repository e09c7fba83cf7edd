"""SeaweedFS on loopback: an S3 server that keeps its data through a kill."""

import contextlib
import http.client
import random
import socket

import pytest

from tests.needs import need_program
from tests.servers import Server


def quiet_ports(count):
    """Below the range that outgoing connections use, so that a restart finds them still free."""
    ports = set()
    while len(ports) < count:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := random.SystemRandom().randrange(12_000, 32_000)))
            ports.add(port)
    return list(ports)


def loopback_flags(s3_port):
    """Every port that `weed server -s3` would otherwise take from its defaults."""
    names = ["master.port", "volume.port", "filer.port"]
    names += [f"{name}.grpc" for name in [*names, "s3.port"]]
    ports = [port for port in quiet_ports(len(names) + 1) if port != s3_port]
    flags = [f"-{name}={port}" for name, port in zip(names, ports, strict=False)]
    return [
        *flags,
        f"-s3.port={s3_port}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.ip.bind=127.0.0.1",
    ]


class SeaweedFS(Server):
    def __init__(self, folder):
        (port,) = quiet_ports(1)
        command = [need_program("weed"), "server", "-s3", f"-dir={folder}", *loopback_flags(port)]
        command += ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=1024", "-volume.max=200"]
        super().__init__(command, port)
        self.url = f"http://127.0.0.1:{port}"

    def answers(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=2)
        with (
            contextlib.closing(connection),
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        return False


@contextlib.contextmanager
def using(server):
    """This process and its children use this S3 server inside the block."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        patch.setattr("reelmill.tasks.storage.s3._client", None)
        yield server
