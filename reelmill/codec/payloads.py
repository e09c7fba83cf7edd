"""Tensors, arrays and images as a small header and one flat buffer.

Every `build_*` checks the header against the buffer's length before it allocates anything.
"""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any

from reelmill.codec.errors import CodecError

if TYPE_CHECKING:
    import numpy as np
    import torch
    from PIL import Image

HeaderAndData = tuple[list[Any], memoryview]

MAX_DIMENSIONS = 64
MAX_EMPTY_IMAGE_SIDE = 1 << 16  # Pillow allocates a pointer per row even when rows are empty.


def flatten_tensor(tensor: torch.Tensor) -> HeaderAndData:
    """A contiguous CPU tensor is viewed; any other is copied once."""
    import torch

    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta or tensor.is_nested:
        raise CodecError("only dense tensors that hold data can be encoded")
    header = [str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]
    if not tensor.numel():
        return header, memoryview(b"")
    dense = tensor.detach().resolve_conj().resolve_neg()
    if not dense.is_contiguous():
        # Sub-byte and raw-bit dtypes have no copy kernels; integers of their width do.
        integer = {1: torch.uint8, 2: torch.int16, 4: torch.int32}.get(dense.element_size())
        dense = dense.view(integer or dense.dtype).contiguous()
    return header, dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).cpu().numpy().data


def build_tensor(header: list[Any], data: memoryview, copy: bool) -> Any:
    """A CPU tensor, or the nearest NumPy array where torch is not installed."""
    name, shape = header
    try:
        import torch
    except ImportError:
        return _tensor_as_array(name, shape, data, copy)
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype) or name.startswith(("qint", "quint")):
        raise CodecError(f"unknown tensor dtype {name!r}")
    _check_size("tensor", shape, dtype.itemsize, data)
    if not data.nbytes:
        return torch.empty(shape, dtype=dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        flat = torch.from_numpy(_aligned_bytes(data, dtype.itemsize, copy))
    return flat.view(dtype).reshape(shape)


def _tensor_as_array(name: str, shape: list[int], data: memoryview, copy: bool) -> np.ndarray:
    import numpy as np

    if name == "bfloat16":  # the upper half of a float32
        upper_halves = build_array(["<u2", shape], data, copy=False)
        return np.asarray(upper_halves.astype(np.uint32) << 16).view(np.float32)
    if name not in np.sctypeDict:
        raise CodecError(f"reading a {name!r} tensor needs torch")
    return build_array([name, shape], data, copy)


def flatten_array(array: np.ndarray) -> HeaderAndData:
    import numpy as np

    if array.dtype.hasobject or isinstance(array, np.ma.MaskedArray):
        raise CodecError("object arrays and masked arrays cannot be encoded")
    header = [np.lib.format.dtype_to_descr(array.dtype), list(array.shape)]
    if not array.nbytes:
        return header, memoryview(b"")
    return header, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def build_array(header: list[Any], data: memoryview, copy: bool) -> np.ndarray:
    import numpy as np

    description, shape = header
    dtype = np.lib.format.descr_to_dtype(description)
    if dtype.hasobject or not dtype.itemsize:
        raise CodecError(f"arrays of dtype {dtype} cannot be decoded")
    _check_size("array", shape, dtype.itemsize, data)
    return _aligned_bytes(data, dtype.alignment, copy).view(dtype).reshape(shape)


def flatten_image(image: Image.Image) -> HeaderAndData:
    pixels = image.tobytes() if image.width and image.height else b""
    palette = None
    if image.mode in ("P", "PA") and image.palette is not None:
        palette = [image.palette.mode, bytes(image.getpalette(image.palette.mode) or [])]
    info = {key: value for key, value in image.info.items() if _is_plain(value)}
    return [image.mode, list(image.size), palette, info], memoryview(pixels)


def build_image(header: list[Any], data: memoryview, copy: bool) -> Image.Image:
    """Pillow owns its pixels, so an image is copied whatever `copy` says."""
    from PIL import Image

    mode, (width, height), palette, info = header
    if mode not in Image.MODES:
        raise CodecError(f"unknown image mode {mode!r}")
    row_length = (width + 7) // 8 if mode == "1" else width
    _check_size("image", [height, row_length], len(Image.new(mode, (1, 1)).tobytes()), data)
    if data.nbytes:
        image = Image.frombytes(mode, (width, height), data.tobytes())
    elif max(width, height) <= MAX_EMPTY_IMAGE_SIDE:
        image = Image.new(mode, (width, height))
    else:
        raise CodecError(f"an empty image claims to be {width} by {height}")
    if palette:
        image.putpalette(palette[1], palette[0])
    image.info.update(info)
    return image


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return type(value) in (int, float, bool, str, bytes)


def _check_size(kind: str, shape: list[int], itemsize: int, data: memoryview) -> None:
    if len(shape) > MAX_DIMENSIONS or any(type(side) is not int or side < 0 for side in shape):
        raise CodecError(f"the {kind}'s shape is not a short list of sizes")
    needed = math.prod(shape) * itemsize
    if needed != data.nbytes:
        raise CodecError(f"the {kind} of shape {shape} needs {needed} bytes but has {data.nbytes}")


def _aligned_bytes(data: memoryview, alignment: int, copy: bool) -> np.ndarray:
    import numpy as np

    flat = np.frombuffer(data, np.uint8)
    return flat.copy() if copy or flat.ctypes.data % alignment else flat
