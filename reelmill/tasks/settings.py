"""Settings: read once from the environment, then passed in. docs/settings.md explains each."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from reelmill.tasks.errors import InvalidSettings

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=1e10)]
Fraction = Annotated[float, Meta(gt=0, lt=1)]
DAY = 86400.0  # seconds
REDIS_SCHEMES = ("redis://", "rediss://", "unix://", "sentinel://")
DISCOVERY_FILE = "up.json"  # in the home folder, while `reelmill up` runs


class FromEnvironment(msgspec.Struct, frozen=True, kw_only=True):
    """A field `name` is read from `REELMILL_NAME`. An empty variable counts as unset."""

    @classmethod
    def read(cls, environment: Mapping[str, str] = os.environ) -> Self:
        values: dict[str, Any] = {}
        for field in msgspec.structs.fields(cls):
            variable = f"REELMILL_{field.name.upper()}"
            if text := environment.get(variable, "").strip():
                try:
                    values[field.name] = msgspec.convert(text, field.type, strict=False)
                except msgspec.ValidationError as error:
                    raise InvalidSettings(f"{variable}: {error}") from None
        return cls(**values)

    def as_environment(self) -> dict[str, str]:
        values = msgspec.structs.asdict(self).items()
        return {f"REELMILL_{k.upper()}": "" if v is None else str(v) for k, v in values}


class Settings(FromEnvironment, frozen=True, kw_only=True):
    home: str = "~/.reelmill"
    redis_url: str = "redis://127.0.0.1:6379/0"
    redis_master: str | None = None
    namespace: Annotated[str, Meta(pattern=r"^[\w.-]{1,64}$")] = "reelmill"
    store: str | None = None

    lease_seconds: Seconds = 30.0
    max_attempts: Count = 5
    max_queued: Count = 1_000_000
    drain_seconds: Annotated[float, Meta(ge=0)] = 25.0
    probe_host: str = "127.0.0.1"
    probe_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    keep_seconds: Seconds = 7 * DAY

    allow_networks: str = ""
    webhook_secret: str | None = None

    tasks: Annotated[str, Meta(pattern=r"^(transcribe|ask)(,(transcribe|ask))?$")] = (
        "transcribe,ask"
    )
    engine: Literal["auto", "vllm", "transformers", "ctranslate2"] = "auto"
    speech_model: str | None = None
    vision_model: str | None = None
    text_model: str | None = None
    speaker_model: str = "modelscope:iic/speech_campplus_sv_zh_en_16k-common_advanced@v1.0.0"
    search_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    trust_remote_code: bool = False
    native_prune: Annotated[float, Meta(ge=0, lt=1)] = 0.5
    concurrency: Count | None = None
    decoders: Count | None = None
    gpu_decoders: Annotated[int, Meta(ge=0, le=64)] = 32
    gpu_share: Fraction = 0.9
    vllm_args: str = "{}"

    max_input_bytes: Count = 256 * 2**30
    max_input_seconds: Seconds = 2 * DAY
    max_pixels: Count = 2**27
    max_streams: Count = 256
    max_context_tokens: Count = 1_010_000
    download_min_bytes_per_second: Count = 8192
    download_window_seconds: Seconds = 30.0
    decoder_stall_seconds: Seconds = 60.0
    memory_bytes: Annotated[int, Meta(ge=0)] = 50 * 2**30
    memory_seconds: Seconds = 7 * DAY

    @classmethod
    def read(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """Where no Redis is named, a `reelmill up` that runs on the same home is used."""
        settings = super().read(environment)
        if environment.get("REELMILL_REDIS_URL", "").strip():
            return settings
        given = {name: text for name, text in environment.items() if text.strip()}
        found = _discovered_variables(settings)
        return super().read(found | given) if found else settings

    def __post_init__(self) -> None:
        _ = self.allowed_networks, self.gpus_per_worker  # each raises if its setting is invalid
        if not self.redis_url.startswith(REDIS_SCHEMES):
            raise InvalidSettings(f"REELMILL_REDIS_URL must start with {', '.join(REDIS_SCHEMES)}")
        if self.vision_model == "none" and not self.text_model:
            raise InvalidSettings("REELMILL_VISION_MODEL is none, so set REELMILL_TEXT_MODEL")
        for name, path in {"HOME": self.home, "STORE": self.store or ""}.items():
            if re.match("~[^/]", os.path.expanduser(path)):  # noqa: PTH111 - it never raises
                raise InvalidSettings(f"REELMILL_{name}: {path} starts with an unknown user")

    def __repr__(self) -> str:
        return f"Settings(namespace={self.namespace!r}, ...)"  # other fields hold secrets

    @property
    def home_folder(self) -> Path:
        return Path(self.home).expanduser().absolute()

    @property
    def cache_folder(self) -> Path:
        return self.home_folder / "cache"

    @property
    def vllm_overrides(self) -> dict[str, Any]:
        try:
            given = msgspec.json.decode(self.vllm_args, type=dict[str, Any])
        except msgspec.DecodeError:
            raise InvalidSettings("REELMILL_VLLM_ARGS must be a JSON object") from None
        return {name.lstrip("-").replace("-", "_"): value for name, value in given.items()}

    @property
    def gpus_per_worker(self) -> int:
        gpus = 1
        for name in ("tensor_parallel_size", "pipeline_parallel_size"):
            if type(size := self.vllm_overrides.get(name, 1)) is not int or size < 1:
                raise InvalidSettings(f"REELMILL_VLLM_ARGS: {name} must be 1 or more")
            gpus *= size
        return gpus

    @property
    def store_url(self) -> str:
        return self.store or str(self.home_folder / "store")

    @property
    def allowed_networks(self) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
        names = self.allow_networks.replace(",", " ").split()
        try:
            return [ipaddress.ip_network(name, strict=False) for name in names]
        except ValueError as error:
            raise InvalidSettings(f"REELMILL_ALLOW_NETWORKS: {error}") from None


def public_model_name(name: str) -> str:
    """A model in a folder goes by the folder's name, so that tenants see no paths."""
    return Path(name).name if name.startswith(("/", "~", ".")) else name


@contextlib.contextmanager
def announced(settings: Settings) -> Iterator[None]:
    """Lets `Settings.read` in other processes find this Redis, namespace and store."""
    file = settings.home_folder / DISCOVERY_FILE
    variables = {"REELMILL_REDIS_URL": settings.redis_url, "REELMILL_NAMESPACE": settings.namespace}
    if store := settings.store:
        absolute = store if "://" in store else str(Path(store).expanduser().absolute())
        variables["REELMILL_STORE"] = absolute
    file.write_bytes(msgspec.json.encode(variables))
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def _discovered_variables(settings: Settings) -> dict[str, str]:
    """What `announced` wrote, if its Redis answers: a killed process leaves its file behind."""
    with contextlib.suppress(OSError, RuntimeError, KeyError, ValueError, msgspec.DecodeError):
        stored = (settings.home_folder / DISCOVERY_FILE).read_bytes()
        variables = msgspec.json.decode(stored, type=dict[str, str])
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            probe.connect(variables["REELMILL_REDIS_URL"].removeprefix("unix://"))
        return variables
    return {}
