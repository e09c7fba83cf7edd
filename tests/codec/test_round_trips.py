import dataclasses
import datetime
import enum
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from reelmill import codec
from tests.needs import need_module

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

DTYPES = sorted(
    {v for v in vars(torch).values() if isinstance(v, torch.dtype) and "torch.q" not in str(v)},
    key=str,
)


@pytest.fixture(params=["one buffer", "frames"], scope="module")
def round_trip(request):
    if request.param == "frames":
        return lambda value: codec.decode_frames([bytes(f) for f in codec.encode_frames(value)])
    return lambda value: codec.decode(codec.encode(value))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_of_every_dtype_keep_their_bits(round_trip, dtype):
    bits = torch.randint(0, 2 if dtype == torch.bool else 256, (4, 6, dtype.itemsize)).byte()
    whole = bits.view(dtype)[..., 0]
    for pick in (np.s_[:], np.s_[1, 2], np.s_[:0], np.s_[::2, 1::3], np.s_[:1, 3]):
        back = round_trip(whole[pick])
        assert (back.dtype, back.shape) == (dtype, whole[pick].shape)
        if back.numel():
            assert torch.equal(back.reshape(-1).view(torch.uint8), bits[pick].flatten())


def test_lazy_views_and_gradients_are_resolved(round_trip):
    values = torch.randn(3, 2, dtype=torch.complex64, requires_grad=True)
    for tensor in (values.conj(), values.conj().imag, values.T, values[:1].expand(5, 2)):
        assert torch.equal(round_trip(tensor), tensor)


@pytest.mark.gpu
def test_a_cuda_tensor_comes_back_on_the_cpu(round_trip):
    tensor = torch.randn(5, 7, device="cuda", dtype=torch.bfloat16)
    for view in (tensor, tensor.T, tensor[0, 0], tensor[:0]):
        assert torch.equal(round_trip(view), view.cpu())


@given(array=arrays.arrays(arrays.nested_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_keep_dtype_shape_and_bits(round_trip, array):
    back = round_trip(array.T)
    assert (back.dtype, back.shape) == (array.T.dtype, array.T.shape)
    assert back.tobytes() == array.T.tobytes()


@pytest.mark.parametrize("mode", Image.MODES)
def test_images_of_every_mode_keep_their_pixels(round_trip, mode):
    size = len(Image.new(mode, (11, 5)).tobytes())
    image = Image.frombytes(mode, (11, 5), np.random.default_rng(0).bytes(size))
    back = round_trip(image)
    assert (back.mode, back.size, back.tobytes()) == (mode, (11, 5), image.tobytes())


def test_a_palette_image_keeps_its_colours_and_transparency(round_trip):
    image = Image.radial_gradient("L").convert("RGB").quantize(7)
    image.info["transparency"] = 2
    assert round_trip(image).convert("RGBA") == image.convert("RGBA")


keys = st.text() | st.sampled_from(["reelmill", "reelmill.value", "reelmill.buffers"])
plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
    | st.binary() | st.slices(9) | st.datetimes().filter(lambda at: not at.fold)
    | st.frozensets(st.integers(), max_size=1),
    lambda inner: st.lists(inner) | st.tuples(inner, inner)
    | st.dictionaries(keys | st.integers() | st.tuples(st.integers()), inner),
)  # fmt: skip


@given(value=plain)
def test_plain_values_keep_their_types(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "lookalike",
    [
        {"__tensor__": True, "dtype": "uint8", "shape": [1], "data": b"x"},
        {"index": 0, "text": "", "token_ids": [], "finish_reason": None},
        {"reelmill": 1, "reelmill.value": 2},
    ],
)
def test_a_users_map_stays_a_map(round_trip, lookalike):
    assert round_trip(lookalike) == lookalike
    assert round_trip({"inner": [lookalike]}) == {"inner": [lookalike]}


def test_dataclasses_come_back_as_their_class_without_running_post_init_again(round_trip):
    class Colour(enum.Enum):
        RED = 1

    class Point(msgspec.Struct):
        x: np.float32

    @dataclasses.dataclass(frozen=True, slots=True)
    class Shape:
        size: int
        parts: tuple

        def __post_init__(self):
            object.__setattr__(self, "size", self.size * 2)

    shape = Shape(2, (Colour.RED, Point(np.float32(1.5)), datetime.datetime.now(datetime.UTC)))
    assert round_trip(shape) == shape


def test_a_class_this_process_lacks_is_not_imported(round_trip):
    cls = dataclasses.make_dataclass("Gone", ["x"])
    cls.__module__ = "this"
    message = codec.encode(cls(1)).replace(b"Gone", b"Lost")
    assert codec.decode(message) == SimpleNamespace(x=1)
    assert "this" not in sys.modules
    assert round_trip(codec.decode(message)) == SimpleNamespace(x=1)


def test_frames_copy_no_payload():
    tensor = torch.randn(100, dtype=torch.bfloat16)
    array = np.arange(100)
    back = codec.decode_frames(codec.encode_frames([tensor, array]))
    assert back[0].data_ptr() == tensor.data_ptr()
    assert np.shares_memory(back[1], array)


def test_one_buffer_gives_values_that_own_their_memory():
    message = bytearray(codec.encode(torch.ones(4)))
    back = codec.decode(message)
    message[:] = bytes(len(message))
    assert back.add_(1).tolist() == [2] * 4


def test_any_msgpack_library_reads_a_map_with_string_keys():
    assert msgspec.msgpack.decode(codec.encode({"text": "hi", "t": torch.ones(1)}))["text"] == "hi"


def test_vllm_outputs_come_back_real_with_vllm_and_as_stand_ins_without():
    need_module("vllm")
    from vllm.logprobs import Logprob
    from vllm.outputs import CompletionOutput, RequestOutput

    completion = CompletionOutput(0, "hi", [4], -0.5, [{4: Logprob(-0.5, 1, "hi")}])
    completion.multimodal_output = {"audio": torch.tensor([1.5], dtype=torch.bfloat16)}
    output = RequestOutput("id", "p", [1], None, [completion], True, num_cached_tokens=3)
    output.multimodal_output = {"n": 1}
    message = codec.encode(output)

    back = codec.decode(message)
    assert type(back) is RequestOutput
    assert vars(back) == vars(output)
    assert back.outputs[0].multimodal_output["audio"].dtype == torch.bfloat16

    script = """if True:
        import sys
        sys.modules.update(vllm=None, torch=None)
        from reelmill import codec
        back = codec.decode(sys.stdin.buffer.read())
        assert type(back) is codec.RequestOutput and back.num_cached_tokens == 3
        assert back.outputs[0].logprobs[0][4].decoded_token == "hi"
        assert back.outputs[0].multimodal_output["audio"].tolist() == [1.5]
    """
    subprocess.run([sys.executable, "-c", script], input=message, check=True)
