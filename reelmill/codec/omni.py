"""Reads vllm-omni's messages, which mark their types inside plain maps."""

from __future__ import annotations

from typing import Any

from reelmill.codec import payloads, vllm_outputs

OUTPUT_KEYS = {
    "RequestOutput": {"request_id", "prompt", "prompt_token_ids", "outputs", "finished"},
    "CompletionOutput": {"index", "text", "token_ids", "finish_reason"},
}


def restore(value: Any) -> Any:
    """Replace each marked map in a decoded message with the object that it stands for."""
    if isinstance(value, list):
        return [restore(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_marked(value, "__tensor__", "dtype"):
        return payloads.build_tensor([value["dtype"], value["shape"]], _data(value), copy=True)
    if _is_marked(value, "__ndarray__", "dtype"):
        return payloads.build_array([value["dtype"], value["shape"]], _data(value), copy=True)
    if _is_marked(value, "__pil_image__", "mode"):
        return _image(value)
    fields = {key: restore(item) for key, item in value.items()}
    for kind, keys in OUTPUT_KEYS.items():
        if keys <= fields.keys():
            return vllm_outputs.build_output(kind, fields)
    return fields


def _is_marked(value: dict[Any, Any], marker: str, type_key: str) -> bool:
    return value.get(marker) is True and value.keys() == {marker, type_key, "shape", "data"}


def _data(value: dict[str, Any]) -> memoryview:
    return memoryview(value["data"])


def _image(value: dict[str, Any]) -> Any:
    """vllm-omni writes one byte a sample whatever the mode, and no palette."""
    height, width = value["shape"][:2]
    mode = value["mode"]
    was_narrowed = mode in ("1", "F") or mode.startswith("I")
    header: list[Any] = ["L" if was_narrowed else mode, [width, height], None, {}]
    image = payloads.build_image(header, _data(value), copy=True)
    if mode == "1":
        return image.point(lambda sample: 255 * bool(sample), "1")
    return image.convert(mode) if was_narrowed else image
