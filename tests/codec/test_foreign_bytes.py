import contextlib
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from PIL import Image

from reelmill import codec
from reelmill.codec import CodecError

MESSAGE = codec.encode(
    {
        "tensor": torch.arange(6.0).view(2, 3),
        "array": np.arange(4, dtype=">i2"),
        "image": Image.new("P", (3, 2)),
        "rest": [(1, slice(2)), {3}, SystemExit.__name__, 2**70],
    }
)


def forged(tag, parts, buffers=(b"1234",), times=1):
    values = [msgpack.Ext(tag, msgpack.encode(parts))] * times
    mark = msgpack.Ext(1, b"\x01")
    return msgpack.encode({"reelmill": mark, "v": values, "reelmill.buffers": buffers})


def test_vllm_omnis_messages_are_read():
    def marked(kind, data, shape, **rest):
        return {f"__{kind}__": True, "shape": shape, "data": data, **rest}

    completion = {"index": 0, "text": "hi", "token_ids": [1], "finish_reason": "stop"}
    request = {"request_id": "r", "prompt": None, "prompt_token_ids": [2], "finished": True}
    audio = marked("tensor", b"\xc0\x3f", [], dtype="bfloat16")
    array, colour, bilevel, output = codec.decode(
        msgpack.encode(
            [
                marked("ndarray", b"\x01\x00\x02\x00", [2], dtype="<i2"),
                marked("pil_image", bytes(range(6)), [1, 2, 3], mode="RGB"),
                marked("pil_image", b"\x00\x01", [1, 2], mode="1"),
                {**request, "outputs": [completion], "multimodal_output": {"audio": audio}},
            ]
        )
    )
    assert array.tolist() == [1, 2]
    assert colour.getpixel((1, 0)) == (3, 4, 5)
    assert np.asarray(bilevel).tolist() == [[False, True]]
    assert (type(output).__name__, output.outputs[0].text) == ("RequestOutput", "hi")
    assert output.multimodal_output["audio"].item() == 1.5


def test_a_message_cut_anywhere_is_refused():
    for length in range(len(MESSAGE)):
        with pytest.raises(CodecError):
            codec.decode(MESSAGE[:length])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (forged(2, [0, "float32", [2**40]]), "needs 4398046511104 bytes but has 4"),
        (forged(2, [0, "float32", [-1, -1]]), "shape"),
        (forged(2, [0, "load", [1]]), "unknown tensor dtype"),
        (forged(2, [0, "float32", [1]], times=2), "used twice"),
        (forged(2, [0, "float32", [1]], [b"1234", b"5"]), "too many"),
        (forged(3, [0, "|O", [1]]), "dtype object"),
        (forged(5, [0, "RGB", [60000, 60000], None, {}]), "needs"),
        (forged(5, [0, "L", [0, 2**31 - 1], None, {}], [b""]), "empty image"),
        (forged(99, []), "unknown extension"),
        (MESSAGE.replace(b"\xd4\x01\x01", b"\xd4\x01\x02", 1), "version 2"),
        (MESSAGE + b"\x00", "trailing"),
        (b"\xdd\x7f\xff\xff\xff", "truncated"),
        (b"\x91" * 100_000 + b"\x00", "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_inconsistent_bytes_are_refused_before_any_large_allocation(message, cause):
    tracemalloc.start()
    try:
        with pytest.raises(CodecError, match=cause):
            codec.decode(message)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_an_oversize_message_is_refused():
    with pytest.raises(CodecError, match="the limit is 10"):
        codec.decode(MESSAGE, max_bytes=10)


@pytest.mark.parametrize("value", [object(), np.array([None]), torch.eye(2).to_sparse(), print])
def test_what_would_need_pickle_is_refused(value):
    with pytest.raises(CodecError, match="encoded"):
        codec.encode([value])


@given(st.lists(st.tuples(st.integers(0, len(MESSAGE) - 1), st.binary(max_size=2)), max_size=4))
@settings(max_examples=3000)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fuzzed_bytes_are_refused_or_give_a_value_that_encodes_again(edits):
    damaged = bytearray(MESSAGE)
    for at, replacement in edits:
        damaged[at : at + 1] = replacement
    value = None
    with contextlib.suppress(CodecError):
        value = codec.decode(damaged)
    assert codec.encode(value)
