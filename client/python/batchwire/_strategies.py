"""The built-in strategies. They hold only options: the native library does the work."""

import abc
import dataclasses
import functools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from batchwire import _callables, _native, _options
from batchwire._callables import Function, Placed
from batchwire._errors import CollateError
from batchwire._options import Path

# A strategy that is made anew for every batch is compiled only once.
_compile = functools.lru_cache(maxsize=256)(_native.Collator)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Strategy(abc.ABC):
    """How samples become a batch. Calling one returns `batch.data`, so it is a `collate_fn`.

    Args:
        keys: The only fields to collate. A path is a dotted string or a tuple of keys.
        fields: Other strategies, or functions of a list, for some fields, by path.
        dtype: Converts this strategy's tensors. A value that doesn't fit is an error.
        sequences: What lists and tuples are. "auto": a list of numbers is a tensor, a list of
            strings stays one list per sample, and the rest are collated by position. "transpose":
            all by position, as in torch. "keep": all stay one entry per sample. Unset, it is as in
            the enclosing strategy, or "auto".
    """

    keys: Sequence[Path] | None = None
    fields: Mapping[Path, "Strategy | Function"] | None = None
    dtype: Any = None
    sequences: Literal["auto", "transpose", "keep"] | None = None

    # The strategy in spec.proto's JSON form.
    _json: str = dataclasses.field(init=False, repr=False, compare=False)
    _functions: list[Placed] = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        message = self._kind()
        if self.keys is not None:
            if isinstance(self.keys, str) or not (keys := list(self.keys)):
                raise CollateError(f"keys is {self.keys!r}, but must be a list of paths, or None")
            message["keys"] = [_options.selector(key) for key in keys]
        if self.fields is not None:
            message["fields"] = [
                {"selector": _options.selector(path), "strategy": to_message(strategy)}
                for path, strategy in self.fields.items()
            ]
        if self.dtype is not None:
            message["dtype"] = _options.dtype(self.dtype)
        if self.sequences is not None:
            message["sequences"] = _options.choice(
                "sequences", self.sequences, ("auto", "transpose", "keep")
            )
        object.__setattr__(self, "_json", json.dumps(message))
        _compile(self._json)
        functions = [
            ((path, *selectors), function)
            for path, strategy in (self.fields or {}).items()
            for selectors, function in functions_of(strategy)
        ]
        object.__setattr__(self, "_functions", functions)

    def __call__(self, samples: Iterable[Any]) -> Any:
        data = _native.collate(_compile(self._json), samples, None)[0][0]
        return _callables.apply(data, self._functions)

    @abc.abstractmethod
    def _kind(self) -> dict[str, Any]:
        """The message's `kind`."""


def to_message(strategy: Strategy | Function) -> Any:
    return json.loads(_json_of(strategy))


def compiled(strategy: Strategy | Function) -> tuple[_native.Collator, list[Placed]]:
    if isinstance(strategy, Strategy):
        return _compile(strategy._json), strategy._functions
    return _compile(_json_of(strategy)), functions_of(strategy)


def functions_of(strategy: Strategy | Function) -> list[Placed]:
    return strategy._functions if isinstance(strategy, Strategy) else [((), strategy)]


def _json_of(strategy: object) -> str:
    if isinstance(strategy, Strategy):
        return strategy._json
    if callable(strategy) and not isinstance(strategy, type):
        return '{"keep": {}}'
    raise CollateError(f"unknown strategy {strategy!r}; pass one such as Pad(), or a function")


@dataclasses.dataclass(frozen=True)
class Stack(Strategy):
    """Joins tensors of one shape along a new axis, `dim`."""

    dim: int = 0

    def _kind(self) -> dict[str, Any]:
        return {"stack": {"dim": _options.integer("dim", self.dim)}}


@dataclasses.dataclass(frozen=True)
class Concat(Strategy):
    """Joins tensors along their axis `dim`.

    Args:
        batch_idx: Names an added int64 vector with each row's sample.
        ptr: Names an added int64 vector with each sample's first row, and then the total.
        follow: The field whose rows those two describe. Needed where fields differ in rows.
    """

    dim: int = 0
    batch_idx: str | None = "batch_idx"
    ptr: str | None = None
    follow: Path | None = None

    def _kind(self) -> dict[str, Any]:
        return {
            "concat": {
                "dim": _options.integer("dim", self.dim),
                "batch_idx": _options.name("batch_idx", self.batch_idx),
                "ptr": _options.name("ptr", self.ptr),
                "follow": None if self.follow is None else _options.selector(self.follow),
            }
        }


class _Unset(int):
    """A zero that nobody asked for, and so doesn't override the value that a name implies."""


ZERO = _Unset()


@dataclasses.dataclass(frozen=True)
class Pad(Strategy):
    """Pads tensors to one shape, and stacks them.

    Args:
        value: Must be exact in each field's dtype. One-dimensional integer `labels` pad with -100
            instead, `special_tokens_mask` with 1, and `token_type_ids` and other `*_mask` with 0,
            unless `fields=` gives them a value.
        dims: The axes to pad. Unset, all.
        size: The extent to pad to, for the first padded axis or for each. Unset, the largest.
            In a spec with buckets, "bucket" is the bound of the step's.
        multiple_of: Rounds the extent up, for the first padded axis or for each.
        mask: Names an added bool tensor [samples, extent] that is true where there is data.
        lengths: Names an added int64 vector of the samples' extents on the first padded axis.
    """

    value: int | float = ZERO
    dims: int | Sequence[int] | None = None
    side: Literal["right", "left"] = "right"
    size: int | Literal["bucket"] | Sequence[int | Literal["bucket"] | None] | None = None
    multiple_of: int | Sequence[int | None] | None = None
    mask: str | None = None
    lengths: str | None = None

    def _kind(self) -> dict[str, Any]:
        dims = (
            []
            if self.dims is None
            else self.dims
            if isinstance(self.dims, Sequence)
            else [self.dims]
        )
        if self.dims is not None and not dims:
            raise CollateError("dims is empty; name an axis, or use Stack")
        return {
            "pad": {
                **pad_value(self.value),
                "dims": [_options.integer("dims", dim) for dim in dims],
                "side": _options.choice("side", self.side, ("right", "left")),
                "size": _extents("size", self.size, least=0),
                "multiple_of": _extents("multiple_of", self.multiple_of, least=1),
                "mask": _options.name("mask", self.mask),
                "lengths": _options.name("lengths", self.lengths),
            }
        }


@dataclasses.dataclass(frozen=True)
class Keep(Strategy):
    """Returns a list with an entry per sample. The samples may differ in any way."""

    def _kind(self) -> dict[str, Any]:
        return {"keep": {}}


def pad_value(value: Any) -> dict[str, Any]:
    if isinstance(value, _Unset):
        return {}
    number = value.item() if hasattr(value, "item") else value
    if isinstance(number, float):
        # As text, which JSON needs for NaN and the infinities, and which keeps the sign of zero.
        return {"double_value": repr(number) if math.isfinite(number) else json.dumps(number)}
    if not isinstance(number, int) or not -(2**63) <= number < 2**64:
        raise CollateError(f"value is {value!r}, but must be a float or an integer of 64 bits")
    return {"int_value" if number < 2**63 else "uint_value": str(int(number))}


def _extents(option: str, value: Any, least: int) -> dict[str, Any] | None:
    def extent(entry: Any) -> int:
        if option == "size" and isinstance(entry, str) and entry == "bucket":
            return -2
        return -1 if entry is None else _options.integer(option, entry, least, 2**46)

    if isinstance(value, str) or not isinstance(value, Sequence):
        return None if value is None else {"first": extent(value)}
    if not value:
        raise CollateError(f"{option} is empty; give an entry for each padded axis, or None")
    return {"each": [extent(entry) for entry in value]}
