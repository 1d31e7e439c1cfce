"""The native reader's slow paths: a type's first sighting, and arrays that need exporting."""

import dataclasses
import enum
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchwire import _adapters
from batchwire._options import DTYPES
from batchwire._parts import Kept, Part

_DLPACK_CUDA = 2
_DEFAULT_STREAM = 1


class Kind(enum.IntEnum):
    """native/types.h has the same list."""

    NONE = 0
    NUMBER = enum.auto()
    STRING = enum.auto()
    BYTES = enum.auto()
    NUMPY = enum.auto()
    TORCH = enum.auto()
    JAX = enum.auto()
    OTHER_ARRAY = enum.auto()
    DICT = enum.auto()
    MAPPING = enum.auto()
    ATTRIBUTES = enum.auto()
    ADAPTED = enum.auto()
    LIST = enum.auto()
    TUPLE = enum.auto()
    KEPT = enum.auto()
    UNKNOWN = enum.auto()


_KINDS: list[tuple[Any, Kind]] = [
    (type(None), Kind.NONE),
    (str, Kind.STRING),
    (bytes, Kind.BYTES),
    ((np.datetime64, np.timedelta64, np.void), Kind.UNKNOWN),
    ((int, float, complex, np.generic), Kind.NUMBER),
    (np.ma.MaskedArray, Kind.OTHER_ARRAY),
    (np.ndarray, Kind.NUMPY),
    (Mapping, Kind.MAPPING),
    (list, Kind.LIST),
    (tuple, Kind.TUPLE),
]


def attribute_names(value: Any) -> tuple[str, ...] | None:
    """The fields of a named tuple or a dataclass."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return tuple(value._fields)
    if dataclasses.is_dataclass(type(value)) and not isinstance(value, Mapping):
        return tuple(field.name for field in dataclasses.fields(value))
    return None


def classify(value: Any) -> tuple[Kind, Any]:
    """What every value of this one's type is, and TypeInfo's helper."""
    if type(value) is dict:
        return Kind.DICT, None
    if _is_torch(value):
        return Kind.TORCH, None
    if isinstance(value, Kept | Part):
        return Kind.KEPT if isinstance(value, Kept) else Kind.UNKNOWN, None
    if _adapters.is_a(value, "jax", "Array"):
        return Kind.JAX, None
    if (reader := _adapters.reader(value)) is not None:
        return Kind.ADAPTED, reader
    if (names := attribute_names(value)) is not None:
        return Kind.ATTRIBUTES, names
    for types, kind in _KINDS:
        if isinstance(value, types):
            return kind, None
    if _is_array(value):
        return Kind.OTHER_ARRAY, None
    return Kind.TUPLE if isinstance(value, Sequence) else Kind.UNKNOWN, None


def export_array(value: Any, allows_gpu: bool) -> Any:
    """A NumPy array or a DLPack capsule with the value's elements, or else why there is none."""
    if np.ma.is_masked(value):
        return "the array has masked elements; replace them with filled()"
    try:
        if _is_torch(value):
            plain = value.detach().resolve_conj().resolve_neg()
            return sys.modules["torch"].utils.dlpack.to_dlpack(
                plain.contiguous() if plain.is_cuda else plain
            )
        if hasattr(value, "__dlpack__") and (
            not hasattr(value, "__array__") or (allows_gpu and _is_on_one_gpu(value))
        ):
            return value.__dlpack__()
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        cause = ascii(str(error).partition("\n")[0][:200])
        return f"its elements cannot be read ({cause}); pass a dense tensor on the CPU"


def torch_stream(gpu: int) -> int:
    """Torch's current stream there, as DLPack numbers it."""
    return int(sys.modules["torch"].cuda.current_stream(gpu).cuda_stream) or _DEFAULT_STREAM


def torch_examples() -> list[Any]:
    """Views of each dtype, some negated in a pattern that nothing else about them follows."""
    torch = sys.modules["torch"]
    examples = []
    for i in range(64):
        dtype = getattr(torch, DTYPES[i % len(DTYPES)])
        shape = (2, 3, 4, 5, 6)[: i % 6]
        with torch.inference_mode(i % 5 == 0):
            memory = torch.empty(256, dtype=dtype, device="cpu")
            view = memory.as_strided(shape, [i % 4 + extent for extent in shape], i)
            examples.append(torch._neg_view(view) if i >= 20 and i.bit_count() % 2 else view)
    return examples


def _is_on_one_gpu(value: Any) -> bool:
    try:
        return bool(value.__dlpack_device__()[0] == _DLPACK_CUDA)
    except BufferError:  # A JAX array that is sharded.
        return False


def _is_torch(value: Any) -> bool:
    return _adapters.is_a(value, "torch", "Tensor")


def _is_array(value: Any) -> bool:
    if any(
        hasattr(type(value), name) for name in ("__dlpack__", "__array__", "__array_interface__")
    ):
        return True
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True
