"""Our codec beside vllm-omni's serializer and beside a bare copy of the bytes.

`python -m benchmarks.codec WHEEL`, with the wheel that this fetches:
`pip download --no-deps --python-version 3.12 vllm-omni==0.30.0`. It needs vLLM.
"""

import statistics
import sys
import time
import types
import zipfile
from datetime import UTC, datetime

import msgspec
import torch

from benchmarks.table import print_table
from reelmill import codec
from reelmill.tasks.result import Input, Result, Segment

SERIALIZER = "vllm_omni/distributed/omni_connectors/utils/serialization.py"


def load_omni_serializer(wheel):
    """Only that one module is run, since the package as a whole needs a GPU stack."""
    module = types.ModuleType("serialization")
    exec(zipfile.ZipFile(wheel).read(SERIALIZER), vars(module))
    return module.OmniSerde()


def median_milliseconds(*calls):
    """The calls alternate, so that a change in the machine's load affects all alike."""
    times = [[] for _ in calls]
    for _ in range(41):
        for call, taken in zip(calls, times, strict=True):
            call()
            began = time.perf_counter()
            call()
            taken.append(1000 * (time.perf_counter() - began))
    return [statistics.median(taken) for taken in times]


def main():
    omni = load_omni_serializer(sys.argv[1])
    tensor = torch.randn(16, 1024, 1024)
    segments = [
        Segment(n * 4.1, n * 4.1 + 3.7, f"Sentence {n} of a long talk.") for n in range(2000)
    ]
    fields = {"id": "a", "key": "a", "task": "transcribe", "status": "succeeded"}
    result = Result(**fields, created_at=datetime.now(UTC), input=Input("a"), segments=segments)
    ours = result.to_msgpack()
    theirs = omni.serialize(result.to_dict())
    assert torch.equal(codec.decode(codec.encode(tensor)), omni.deserialize(omni.serialize(tensor)))
    assert Result.from_msgpack(ours).to_dict() == omni.deserialize(theirs)

    cases = {
        "64 MiB tensor, one buffer, there and back": (
            lambda: codec.decode(codec.encode(tensor)),
            lambda: omni.deserialize(omni.serialize(tensor)),
            lambda: tensor.numpy().tobytes(),
        ),
        "the same as frames": (
            lambda: codec.decode_frames(codec.encode_frames(tensor)),
            lambda: omni.deserialize(omni.serialize(tensor)),
            lambda: None,
        ),
        "decoding a result with 2,000 segments": (
            lambda: Result.from_msgpack(ours),
            lambda: omni.deserialize(theirs),
            lambda: msgspec.msgpack.decode(theirs),
        ),
    }
    rows = [[name, *median_milliseconds(*calls)] for name, calls in cases.items()]
    headings = ["", "Reelmill ms", "vllm-omni ms", "floor ms", "speed-up"]
    title = "The floor is one copy of the bytes, nothing, and bare msgspec"
    print_table(title, headings, [[*row, row[2] / row[1]] for row in rows])


if __name__ == "__main__":
    main()
