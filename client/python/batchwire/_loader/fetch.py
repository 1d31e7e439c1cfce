"""Loads samples and collates them, in a worker or in the trainer."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset
from torch.utils.data.dataloader import _DatasetKind

from batchwire import _native
from batchwire._errors import CollateError
from batchwire._spec import Spec, to_native

# How many samples are loaded together where their lengths decide the batches.
PORTION = 64

Collate = Callable[[Any], Any]


class Portion(NamedTuple):
    """Some of a sampler's indices."""

    indices: list[Any]
    is_last: bool

    @classmethod
    def take(cls, sampler: Iterator[Any], count: int) -> "Portion":
        indices = list(itertools.islice(sampler, count))
        return cls(indices, len(indices) < count)


class OutOfIndicesError(Exception):
    """The next batch needs another portion."""


class EndOfShareError(StopIteration):
    """This fetcher has no more batches, though another worker's may."""


@dataclasses.dataclass(frozen=True)
class Batching:
    """How a loader makes batches. With a `spec`, lengths decide which samples share one."""

    is_batched: bool
    drop_last: bool
    spec: Spec | None

    def fetcher(self, dataset: Any, collate: Collate) -> "Fetcher":
        """For one epoch."""
        if self.spec is None:
            return _ByIndex(dataset, collate, self)
        return _ByLength(dataset, collate, self.spec)


class Fetcher:
    # How many indices the next Portion should have.
    appetite = PORTION

    def fetch(self, task: Any) -> Any:
        """The next batch. It may raise either of the exceptions above."""
        raise NotImplementedError


class _ByIndex(Fetcher):
    """A task is what the sampler or the batch sampler gave."""

    def __init__(self, dataset: Any, collate: Collate, batching: Batching) -> None:
        self._is_iterable = isinstance(dataset, IterableDataset)
        kind = _DatasetKind.Iterable if self._is_iterable else _DatasetKind.Map
        self._has_indices = batching.is_batched and not self._is_iterable
        self._collate = collate
        self._loader = _DatasetKind.create_fetcher(
            kind, dataset, batching.is_batched, _unchanged, batching.drop_last
        )

    def fetch(self, task: Any) -> Any:
        try:
            return _naming(
                self._collate, self._loader.fetch(task), task if self._has_indices else ()
            )
        except StopIteration:
            # As in torch, one from a dataset with indices ends the epoch for all workers.
            if self._is_iterable:
                raise EndOfShareError from None
            raise


class _ByLength(Fetcher):
    """A task is a Portion, which an iterable dataset ignores."""

    def __init__(self, dataset: Any, collate: Collate, spec: Spec) -> None:
        self._collate = collate
        self._grouper = _native.Grouper(to_native(spec))
        self._stream = iter(dataset) if isinstance(dataset, IterableDataset) else None
        self._loader = _DatasetKind.create_fetcher(
            _DatasetKind.Map, dataset, True, _unchanged, False
        )
        self._indices: collections.deque[Any] = collections.deque()
        self._numbers = itertools.count()
        # Each sample and its index, by the grouper's number for it.
        self._waiting: dict[int, tuple[Any, Any]] = {}
        self._has_ended = False

    def fetch(self, task: Portion) -> Any:
        if self._stream is None:
            self._indices.extend(task.indices)
        while (numbers := self._grouper.take()) is None:
            if self._has_ended:
                raise EndOfShareError
            self._load(task.is_last)
        self.appetite = len(numbers)
        samples, indices = zip(*map(self._waiting.pop, numbers), strict=True)
        return _naming(self._collate, list(samples), indices if self._stream is None else ())

    def _load(self, has_all_indices: bool) -> None:
        indices = [self._indices.popleft() for _ in range(min(PORTION, len(self._indices)))]
        if self._stream is not None:
            samples = list(itertools.islice(self._stream, PORTION))
        elif indices or has_all_indices:
            samples = list(self._loader.fetch(indices)) if indices else []
        else:
            self.appetite = max(PORTION, len(self._waiting))
            raise OutOfIndicesError
        _naming(self._grouper.add, samples, indices)
        pairs = zip(samples, itertools.chain(indices, itertools.repeat(None)), strict=False)
        self._waiting.update((next(self._numbers), pair) for pair in pairs)
        if not samples and not indices:
            self._has_ended = True
            self._grouper.end()


def _unchanged(samples: Any) -> Any:
    return samples


def _naming(function: Collate, samples: Any, indices: Any) -> Any:
    """The engine knows samples only by their places, so this adds their indices to its errors."""
    try:
        return function(samples)
    except CollateError as error:
        if isinstance(indices, Sequence) and indices:
            places = dict.fromkeys(map(int, re.findall(r"\bsample (\d+)", str(error))))
            known = [f"sample {i} is dataset[{indices[i]!r}]" for i in places if i < len(indices)]
            error.args = (f"{error} ({', '.join(known)})",) if known else error.args
        raise
