"""Checks options, and turns them into the JSON form of spec.proto's fields."""

import operator
import re
import sys
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from batchwire._errors import CollateError
from batchwire._native import Framework

Path = str | int | tuple[str | int | tuple[str, str, str], ...]
FrameworkName = Literal["numpy", "torch", "jax"]

DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "float8_e4m3fn",
    "float8_e5m2",
]
_GPU = re.compile(r"cuda(:[0-9]{1,9})?")
_FRAMEWORKS = {None: None, "numpy": Framework.numpy, "torch": Framework.torch, "jax": Framework.jax}


def integer(option: str, value: Any, least: int = -(2**31), most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise CollateError(f"{option} is {value!r}, but must be an integer")
    if not least <= value <= most:
        raise CollateError(f"{option} is {value}, but must be from {least} to {most}")
    return operator.index(value)


def choice(option: str, value: Any, allowed: Sequence[str]) -> str:
    """The name of the enum value, such as "TAIL_KEEP"."""
    if value not in allowed:
        raise CollateError(f"{option} is {value!r}, but must be one of {list(allowed)}")
    return f"{option}_{value}".upper()


def name(option: str, value: Any) -> str:
    """The name of a generated field, or "" for none."""
    if value is not None and not (isinstance(value, str) and value):
        raise CollateError(f"{option} is {value!r}, but must be the new field's name, or None")
    return value or ""


def dtype(value: Any) -> str:
    text = str(value).removeprefix("torch.")
    if text not in DTYPES:
        try:
            text = np.dtype(value).name
        except (TypeError, ValueError):
            text = str(value)
    return choice("dtype", text, DTYPES)


def selector(path: Path) -> dict[str, Any]:
    if isinstance(path, str):
        return {"dotted": path}
    return {"segments": [_segment(key) for key in (path if isinstance(path, tuple) else (path,))]}


def _segment(key: Any) -> dict[str, Any]:
    if isinstance(key, str | tuple):
        return {"name": key if isinstance(key, str) else "__".join(key)}
    return {"key": integer("a path's key", key, -(2**63), 2**63 - 1)}


def framework(value: str | None, device: str = "cpu") -> Framework | None:
    if value not in _FRAMEWORKS:
        raise CollateError(f"framework is {value!r}, but must be 'numpy', 'torch', 'jax' or None")
    if value == "numpy" and device != "cpu":
        raise CollateError(f"NumPy has no arrays on {device}; use framework='torch' or 'jax'")
    return _FRAMEWORKS[value]


def device(value: Any) -> str:
    """The name of a device, given that or a torch.device. Whether it exists is found out later."""
    text = str(value)
    if text != "cpu" and not _GPU.fullmatch(text):
        raise CollateError(f"unknown device {value!r}; use 'cpu', 'cuda', or one such as 'cuda:1'")
    return text


def local_device(value: Any) -> str:
    """A device of this process, where "cuda" is the GPU that `torch.cuda.set_device` chose."""
    text = device(value)
    if text != "cuda":
        return text
    torch = sys.modules.get("torch")
    return f"cuda:{torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0}"
