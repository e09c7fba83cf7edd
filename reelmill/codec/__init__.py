"""msgpack for tensors, arrays, images, dataclasses and vLLM's outputs. No pickle.

docs/formats.md describes the bytes.
"""

from reelmill.codec.errors import CodecError
from reelmill.codec.message import (
    MAX_BYTES,
    VERSION,
    decode,
    decode_frames,
    encode,
    encode_frames,
)
from reelmill.codec.vllm_outputs import CompletionOutput, RequestOutput

__all__ = [
    "MAX_BYTES",
    "VERSION",
    "CodecError",
    "CompletionOutput",
    "RequestOutput",
    "decode",
    "decode_frames",
    "encode",
    "encode_frames",
]
