"""docker-compose.yml, checked by Compose and then run as plain processes on loopback."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tomllib
import wave
from pathlib import Path

import boto3
import httpx
import pytest
import redis

from reelmill.api.settings import ApiSettings
from reelmill.tasks.ledger.connection import durability_risks
from reelmill.tasks.processes import child_process
from reelmill.tasks.settings import Settings
from tests.needs import ROOT, need_model, need_program
from tests.seaweedfs import loopback_flags, quiet_ports
from tests.servers import wait_until

SECRETS = {
    "REDIS_PASSWORD": "a1" * 12,
    "S3_SECRET_KEY": "b2" * 12,
    "REELMILL_API_TOKENS": "ann:" + "c3" * 12,
}
MODEL = "openai/whisper-tiny"


def compose(variables, *profiles):
    command = [need_program("docker-compose"), "--env-file", os.devnull]
    command += [f"--profile={profile}" for profile in profiles]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(
        [*command, "config", "--format=json"],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )


def compose_services(variables, *profiles):
    call = compose(variables, *profiles)
    assert (call.returncode, call.stderr) == (0, "")
    return json.loads(call.stdout)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_nothing_starts_without_each_secret(secret):
    call = compose(SECRETS | {secret: ""})
    assert call.returncode and secret in call.stderr


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_each_profile_is_a_whole_stack(profile):
    services = compose_services(SECRETS, profile)
    assert set(services) == {"redis", "s3", "buckets", "api", "watcher", f"worker-{profile}"}
    known = {*Settings().as_environment(), *ApiSettings().as_environment()}
    stages = dict(
        re.findall(r"(?s)AS (\w+)\n(.*?)(?=\nFROM|\Z)", (ROOT / "Dockerfile").read_text())
    )
    for name, service in services.items():
        user = (
            service.get("user") or re.search(r"USER (\w+)", stages[service["build"]["target"]])[1]
        )
        assert user not in ("0", "root")
        assert name == "buckets" or service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert {each for each in service["environment"] if each.startswith("REELMILL_")} <= known


def test_the_image_installs_what_exists():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copied = {
        name for line in re.findall(r"(?m)^COPY (.*) \S+$", dockerfile) for name in line.split()
    }
    assert copied == set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()))
    assert all((ROOT / name).exists() for name in copied)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(re.findall(r'"\.\[(.+)]"', dockerfile)).split(",")
    assert set(extras) <= set(project["optional-dependencies"])


class Stack(contextlib.ExitStack):
    """Runs the services as local processes. Only addresses and folders differ from the file."""

    def __init__(self, services, folder):
        super().__init__()
        self.services = services
        self.folder = folder
        self.processes = {}
        self.ports = dict(zip(["6379", "8333", "8000", "8001"], quiet_ports(4), strict=True))

    def localized(self, name, text):
        text = re.sub(r"(?<=[/@])(redis|s3)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda m: str(self.ports[m[0]]), text)
        return re.sub(r"(?<![\w/])/data\b", str(self.folder / name), text)

    def process_options(self, name):
        given = {k: self.localized(name, v) for k, v in self.services[name]["environment"].items()}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        given |= {"PATH": path, "REELMILL_HOME": str(self.folder / name)}
        return {"env": os.environ | given, "cwd": self.folder / name}

    def healthy(self, name):
        assert self.processes[name].poll() is None, f"{name} stopped"
        form, *test = (
            self.localized(name, word) for word in self.services[name]["healthcheck"]["test"]
        )
        check = subprocess.run(
            test, shell=form == "CMD-SHELL", capture_output=True, **self.process_options(name)
        )
        return check.returncode == 0

    def up(self, name):
        if name in self.processes:
            return
        service = self.services[name]
        for other, need in service.get("depends_on", {}).items():
            self.up(other)
            if need["condition"] == "service_healthy":
                wait_until(lambda other=other: self.healthy(other), 120, other)
            else:
                assert self.processes[other].wait(120) == 0
        (self.folder / name).mkdir()
        words = [*(service.get("entrypoint") or []), *service["command"]]
        command = [self.localized(name, word) for word in words]
        if name == "s3":
            command += loopback_flags(self.ports["8333"])
        self.processes[name] = self.enter_context(
            child_process.child(command, grace=2, **self.process_options(name))
        )


@pytest.mark.models
@pytest.mark.slow
def test_the_same_commands_and_settings_serve_the_api_and_the_drop_folder(tmp_path):
    for program in ("redis-server", "redis-cli", "weed", "curl"):
        need_program(program)
    need_model(MODEL)
    variables = SECRETS | {"REELMILL_SPEECH_MODEL": MODEL, "REELMILL_TASKS": "transcribe"}
    with wave.open(str(silence := tmp_path / "silence.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(32000))
    with Stack(compose_services(variables, "cpu"), tmp_path) as stack:
        for name in stack.services:
            stack.up(name)
        for name in stack.services.keys() - {"buckets"}:
            wait_until(lambda name=name: stack.healthy(name), 240, name)
        api, endpoint = (f"http://127.0.0.1:{stack.ports[port]}" for port in ("8000", "8333"))

        assert httpx.get(f"{api}/v1/jobs").status_code == 401
        assert httpx.get(f"{endpoint}/media").status_code == 403
        with redis.Redis("127.0.0.1", stack.ports["6379"], retry=None) as anonymous:  # noqa: SIM117
            with pytest.raises(redis.AuthenticationError):
                anonymous.ping()
        with redis.Redis.from_url(
            stack.process_options("api")["env"]["REELMILL_REDIS_URL"]
        ) as authenticated:
            assert durability_risks(authenticated) == []

        keys = {"aws_access_key_id": "reelmill", "aws_secret_access_key": SECRETS["S3_SECRET_KEY"]}
        s3 = boto3.client("s3", endpoint_url=endpoint, **keys)
        s3.upload_file(str(silence), "media", "in/a b.wav")
        wait_until(
            lambda: s3.list_objects_v2(Bucket="media", Prefix="out/a b.wav.json")["KeyCount"], 240
        )
        dropped = json.load(s3.get_object(Bucket="media", Key="out/a b.wav.json")["Body"])
        assert (dropped["status"], dropped["duration"]) == ("succeeded", 1)

        token = {"Authorization": f"Bearer {SECRETS['REELMILL_API_TOKENS'].partition(':')[2]}"}
        with httpx.Client(base_url=api, headers=token, timeout=60) as http:
            job = http.post("/v1/jobs", files={"file": silence.read_bytes()}).json()["id"]
            wait_until(lambda: http.get(f"/v1/jobs/{job}").json()["finished_at"], 120)
            assert http.get(f"/v1/jobs/{job}/result").json()["status"] == "succeeded"
