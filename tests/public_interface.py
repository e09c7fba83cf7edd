"""Collects the public interface of whichever `reelmill` is importable.

`python -m tests.public_interface` prints it. To record another commit, export that commit, copy
this file into its `tests/` and run it there. It looks only where a user can, so that code may move.
"""

import ast
import enum
import importlib
import inspect
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import click
import httpx
import msgspec
import redis
from prometheus_client.parser import text_string_to_metric_families

import reelmill
from tests.loopback import LOOPBACK_ONLY
from tests.servers import Redis, Server, free_port

PACKAGE = Path(reelmill.__file__).parent

# These are public beside the `__all__` of `reelmill` and of `reelmill.codec`.
MODULES = {
    "reelmill.tasks.async_client": "AsyncBatch AsyncClient AsyncJob",
    "reelmill.tasks.canvas": "TaskFailed celery_task",
    "reelmill.tasks.client": "Batch Client Job",
    "reelmill.tasks.errors": (
        "IdempotencyConflict InvalidSettings InvalidSpec JobCancelled JobFailed JobNotFound "
        "QueueFull ReelmillError Unavailable WrongState"
    ),
    "reelmill.tasks.order": "Delivery JobInfo",
    "reelmill.tasks.result": "Error Input Models Result Segment Status Usage",
    "reelmill.tasks.settings": "Settings",
    "reelmill.tasks.spec": "JobSpec Output Sampling parse_spec",
    "reelmill.tasks.wire": "NotAllowed Unauthorized",
}
# A client builds these, so their constructors are internal.
HANDLES = {"Job", "Batch", "AsyncJob", "AsyncBatch"}
# Only Reelmill's own code uses these, and no doc offers them.
INTERNAL_MEMBERS = {
    "allowed_networks", "cache_folder", "gpus_per_worker", "has_penalty", "home_folder",
    "resolved_task", "store_url", "vllm_overrides",
}  # fmt: skip
PROTOCOL_METHODS = {
    "__aenter__", "__aexit__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__",
}  # fmt: skip

EVENT = re.compile(
    r"(api|batch|delivery|housekeeping|job|leases|model|redis|request|store|waiting|watch|worker)"
    r"\.(?!(json|safetensors|log|sock|lock|pid)$)[a-z0-9_]+"
)
LOG_METHODS = {"debug", "info", "warning", "error", "exception", "critical", "log"}
# The values that fill the gap in an event that is logged as an f-string.
EVENT_TEMPLATES = {
    "job.{}": ["succeeded", "failed"],
    "{}.restarting": ["redis", "worker"],
    "{}.start_failed": ["redis", "worker"],
}


def collect(redis_url, home):
    """`signatures` maps a callable to its parameters. Every other section is a list of facts."""
    objects = public_objects()
    with api_server(redis_url, home) as server:
        url = f"http://127.0.0.1:{server.port}"
        with httpx.Client(base_url=url, trust_env=False, timeout=30) as http:
            sections = {
                "imports": [*imports(objects), *instance_attributes(url)],
                "commands": commands(),
                "routes": routes(http),
                "settings": settings(),
                "metrics": metrics(http, redis_url),
                "log_events": log_events(),
            }
            facts = {name: sorted(set(section)) for name, section in sections.items()}
    return facts | {"signatures": dict(signatures(objects))}


def public_objects():
    """By import path. A name that cannot be imported is left out, for the test to report."""
    names = {module: listed.split() for module, listed in MODULES.items()}
    objects = {}
    for path in ["reelmill", "reelmill.codec", *names]:
        try:
            module = importlib.import_module(path)
        except ModuleNotFoundError:
            continue
        for name in names.get(path) or module.__all__:
            if hasattr(module, name):
                objects[f"{path}.{name}"] = getattr(module, name)
    return objects


def first_paths(objects):
    """Each object's first import path, by its `id`."""
    return {id(value): path for path, value in reversed(objects.items())}


def members(cls):
    """The public methods and properties that Reelmill defines on a class or its bases."""
    for base in cls.__mro__:
        if base.__module__.startswith("reelmill"):
            for name, value in vars(base).items():
                public = not name.startswith("_") or name in PROTOCOL_METHODS
                defined = inspect.isfunction(value) or isinstance(
                    value, property | classmethod | staticmethod
                )
                if public and defined and name not in INTERNAL_MEMBERS:
                    yield name, getattr(cls, name)


def imports(objects):
    first = first_paths(objects)
    if hasattr(reelmill, "__version__"):
        yield "reelmill.__version__"
    for path, value in objects.items():
        yield path
        if callable(value) and first[id(value)] != path:
            yield f"{path} is {first[id(value)]}"
        elif inspect.isclass(value):
            for base in value.__mro__[1:-1]:
                if id(base) in first or base.__module__ == "builtins":
                    yield f"{path} derives from {first.get(id(base), base.__name__)}"
            for name, member in members(value):
                yield f"{path}.{name}{member_kind(member)}"
            if issubclass(value, enum.Enum):
                yield from (f"{path}.{each.name} = {each.value}" for each in value)


def member_kind(member):
    if inspect.iscoroutinefunction(member):
        return "() awaited"
    return "()" if callable(member) else ""


def instance_attributes(url):
    """Documented attributes that only an instance has."""
    with reelmill.Client(url) as client:
        examples = [
            (client.job("id"), "id"),
            (client.submit_many([]), "id jobs"),
            (reelmill.InvalidSpec("message"), "field"),
            (reelmill.JobFailed(None), "result"),
            (reelmill.JobCancelled(None), "result"),
            (reelmill.TaskFailed("id", "code", "message"), "job_id code message"),
        ]
    for example, names in examples:
        for name in names.split():
            if hasattr(example, name):
                yield f"reelmill.{type(example).__name__}().{name}"


def signatures(objects):
    for path in sorted(first_paths(objects).values()):
        value = objects[path]
        if inspect.isclass(value):
            own_init = inspect.isfunction(value.__init__) and not issubclass(value, enum.Enum)
            if (own_init or issubclass(value, msgspec.Struct)) and value.__name__ not in HANDLES:
                yield path, parameters(value)
            for name, member in members(value):
                if callable(member) and name not in PROTOCOL_METHODS:
                    yield f"{path}.{name}", parameters(member)
        elif callable(value):
            yield path, parameters(value)


def parameters(function):
    """Each as `kind name` or `kind name=default`. Callers never spell the name of `*args`."""
    described = []
    for each in inspect.signature(function).parameters.values():
        kind = each.kind.name.lower()
        if kind.startswith("var_"):
            described.append(kind)
        elif each.default is each.empty:
            described.append(f"{kind} {each.name}")
        else:
            plain = isinstance(each.default, str | int | float | tuple | None)
            rises = each.name == "version" and isinstance(each.default, int)  # a format's version
            default = repr(each.default) if plain and not rises else "..."
            described.append(f"{kind} {each.name}={default}")
    return described


def commands(command=None, path="reelmill"):
    command = command or importlib.import_module("reelmill.cli").main
    context = click.Context(command, **command.context_settings)
    yield path
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.get_params(context):
        if each in arguments:
            spellings = [f"<argument {arguments.index(each) + 1}>"]
        else:
            spellings = each.opts + each.secondary_opts
        for spelling in spellings:
            flag = f"{path} {spelling}"
            yield flag if each in arguments or each.is_flag else f"{flag} VALUE"
            if not each.required:
                yield f"{flag} is optional"
            if each.multiple or each.nargs == -1:
                yield f"{flag} repeats"
            yield from (f"{flag} = {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def settings():
    """Variables and defaults, from every struct that the commands can `read` them into."""
    list(commands())  # imports each command's module
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith("reelmill.") else ():
            if isinstance(value, type(msgspec.Struct)) and hasattr(value, "as_environment"):
                for variable, default in value().as_environment().items():
                    yield f"{variable}={default}"


def api_server(redis_url, home):
    port = free_port()
    command = ["env", f"PYTHONPATH={PACKAGE.parent}", f"REELMILL_HOME={home}"]
    command += [f"REELMILL_REDIS_URL={redis_url}", "REELMILL_NAMESPACE=interface"]
    command += [sys.executable, "-P", "-m", "reelmill", "api", "--port", str(port)]
    return Server(command, port)


def routes(http):
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {re.sub(r'{.*?}', '{}', path)}"
            yield route
            for each in operation.get("parameters", ()):
                if each["in"] != "path":
                    yield f"{route} {each['in']} {each['name'].lower()}"
    # The document leaves out itself and the dashboard.
    yield "GET /openapi.json"
    if (page := http.get("/")).is_success:
        yield "GET /"
        asset = re.search(r'"/?(dashboard/[^"]+)"', page.text)
        if asset and http.get(asset[1]).is_success:
            yield "GET /dashboard/{}"


def metrics(http, redis_url):
    # A stage has no series until a job has run it, so store what a worker would have counted.
    counted = {"stage_seconds transcribe total": 1, "stage_runs transcribe total": 1}
    with redis.Redis.from_url(redis_url) as connection:
        connection.hset("interface:fleet:counters:1", mapping=counted)
    for family in text_string_to_metric_families(http.get("/metrics").raise_for_status().text):
        for sample in family.samples:
            yield f"{sample.name}{{{','.join(sorted(sample.labels))}}} {family.type}"


def log_events():
    """A literal counts anywhere, since it may reach the logger through a variable."""
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Constant) and EVENT.fullmatch(str(node.value)):
                yield node.value
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in LOG_METHODS:
                for text in (each for each in node.args if isinstance(each, ast.JoinedStr)):
                    template = "".join(
                        part.value if isinstance(part, ast.Constant) else "{}"
                        for part in text.values
                    )
                    for value in EVENT_TEMPLATES.get(template, ["{}"]):
                        yield template.replace("{}", value)


if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith("REELMILL_")]:
        del os.environ[variable]
    os.environ.update(LOOPBACK_ONLY)
    with tempfile.TemporaryDirectory() as folder, Redis(folder) as own_redis:
        print(json.dumps(collect(own_redis.url, folder), indent=1))
