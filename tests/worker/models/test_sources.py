"""Where checkpoints come from: both hubs as servers on loopback, and `reelmill pull`."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from tests import random_families
from tests.needs import need_module

COMMIT = "c0ffee" * 6 + "c0ff"


class Hub(http.server.BaseHTTPRequestHandler):
    """One model, `acme/eyes`, at one revision, `v2`, in the ways of both hubs."""

    def do_GET(self):
        url = urlsplit(self.path)
        files = self.server.files
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        listing = [
            {"Path": name, "Size": len(data), "Sha256": hashlib.sha256(data).hexdigest()}
            for name, data in files.items()
        ]
        tree = [
            {"type": "file", "path": e["Path"], "size": e["Size"], "oid": e["Sha256"][:40]}
            for e in listing
        ]
        siblings = [{"rfilename": name} for name in files]
        answers = {
            "/api/models/acme/eyes/revision/v2": {
                "id": "eyes",
                "sha": COMMIT,
                "siblings": siblings,
            },
            f"/api/models/acme/eyes/tree/{COMMIT}": tree,
            **{f"/acme/eyes/resolve/{COMMIT}/{name}": data for name, data in files.items()},
        }
        if query.get("Revision") == "v2":
            answers["/api/v1/models/acme/eyes/repo/files"] = {
                "Code": 200,
                "Data": {"Files": listing},
            }
            answers["/api/v1/models/acme/eyes/repo"] = files.get(query.get("FilePath"))
        answer = answers.get(url.path)
        body = answer if isinstance(answer, bytes) else json.dumps(answer or {}).encode()
        self.server.asked.append(self.path)
        self.send_response(404 if answer is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = random_families.qwen3_asr(tmp_path_factory.mktemp("model"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        server.files |= {"modeling.py": b"raise SystemExit", "pytorch_model.bin": b"a pickle"}
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def pull(hub, home, name):
    address = f"http://127.0.0.1:{hub.server_port}"
    variables = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(home / "hub"), "HOME": str(home)}
    variables |= {"MODELSCOPE_ENDPOINT": address, "REELMILL_SPEECH_MODEL": name}
    command = [sys.executable, "-m", "reelmill", "pull", "--tasks", "transcribe"]
    return subprocess.run(command, env=os.environ | variables, text=True, capture_output=True)


@pytest.mark.parametrize("prefix", ["", "modelscope:"], ids=["huggingface", "modelscope"])
def test_pull_fetches_a_revision_without_code_or_pickles_and_then_needs_no_hub(
    hub, tmp_path, monkeypatch, prefix
):
    from reelmill.tasks.settings import Settings
    from reelmill.worker.models.checkpoint import Checkpoint

    if prefix:
        need_module("modelscope_hub")
    done = pull(hub, tmp_path, name := f"{prefix}acme/eyes@v2")
    assert done.returncode == 0, done.stderr
    assert not [path for path in hub.asked if "modeling.py" in path or ".bin" in path]
    assert len(list(tmp_path.glob(".reelmill/cache/decoder-*/config.json"))) == 1

    hub.asked.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    found = Checkpoint.find_local(name, Settings(home=str(tmp_path / ".reelmill")))
    assert done.stdout == f"speech\t{name}\t{found.folder}\n"
    assert (found.folder / "model.safetensors").read_bytes() == hub.files["model.safetensors"]
    assert not hub.asked


def test_a_speaker_model_is_fetched_alone_and_then_needs_no_hub(hub, tmp_path, monkeypatch):
    from reelmill.tasks.settings import Settings
    from reelmill.worker.models.speakers.weights import find_weights

    need_module("modelscope_hub")
    monkeypatch.setitem(hub.files, "campplus_cn_en_common.pt", b"weights")
    monkeypatch.setenv("MODELSCOPE_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = Settings(home=str(tmp_path))
    hub.asked.clear()
    file = find_weights("modelscope:acme/eyes@v2", settings)
    assert file.read_bytes() == b"weights"
    assert not [path for path in hub.asked if "safetensors" in path or ".py" in path]
    hub.asked.clear()
    assert (find_weights("modelscope:acme/eyes@v2", settings), hub.asked) == (file, [])


def test_an_unknown_revision_is_one_clear_line(hub, tmp_path):
    done = pull(hub, tmp_path, "acme/eyes@v3")
    assert done.returncode == 1
    assert "Error: acme/eyes@v3 is neither a folder nor a model that the hub gives" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "prefix",
    ["", pytest.param("modelscope:", marks=pytest.mark.slow)],
    ids=["huggingface", "modelscope"],
)
def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(
    hub, tmp_path, monkeypatch, prefix
):
    if prefix:
        need_module("modelscope_hub")
    monkeypatch.setitem(hub.files, "config.json", b'{"model_type": "smolvlm"}')
    hub.asked.clear()
    done = pull(hub, tmp_path, f"{prefix}acme/eyes@v2")
    assert done.returncode and "cannot be the speech model: it is for vision" in done.stderr
    assert [path for path in hub.asked if "config.json" in path]
    assert not [path for path in hub.asked if "safetensors" in path]
