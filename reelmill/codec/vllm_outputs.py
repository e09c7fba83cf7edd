"""vLLM's output objects, and light stand-ins for machines without vLLM."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any


@dataclass
class CompletionOutput:
    """Stands in for `vllm.CompletionOutput`. Further fields arrive as plain attributes."""

    index: int
    text: str
    token_ids: Sequence[int]
    cumulative_logprob: float | None = None
    logprobs: Any = None
    finish_reason: str | None = None
    stop_reason: int | str | None = None

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestOutput:
    """Stands in for `vllm.RequestOutput`. Further fields arrive as plain attributes."""

    request_id: str
    prompt: str | None
    prompt_token_ids: list[int] | None
    prompt_logprobs: Any
    outputs: list[Any]
    finished: bool


STAND_INS: dict[str, type] = {"CompletionOutput": CompletionOutput, "RequestOutput": RequestOutput}


def kind_of(value: object) -> str | None:
    """The name of the output class that `value` is an instance of, if any."""
    for cls in type(value).__mro__:
        if cls.__name__ in STAND_INS and cls.__module__ in ("vllm.outputs", __name__):
            return cls.__name__
    return None


def fields_of(output: object) -> dict[str, Any]:
    """Every attribute, since `multimodal_output` is set on the instance and not declared."""
    fields = dict(vars(output))
    if isinstance(fields.get("multimodal_output"), Mapping):
        fields["multimodal_output"] = dict(fields["multimodal_output"])
    return fields


def build_output(kind: str, fields: dict[str, Any]) -> Any:
    """An instance of vLLM's class if vLLM is installed, and otherwise of its stand-in."""
    module = _import_vllm_outputs()
    cls = STAND_INS[kind]
    if module:
        cls = getattr(module, kind)
    output = cls(**dict.fromkeys(_required_parameters(cls)))
    vars(output).update(fields)
    return output


@functools.cache
def _required_parameters(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]


def _import_vllm_outputs() -> ModuleType | None:
    try:
        return importlib.import_module("vllm.outputs")
    except ImportError:
        return None
