import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch.utils import data as torch_data
from torch.utils.data._utils import collate as torch_collate

from batchwire import _callables, _native
from batchwire._collate import default_collate
from batchwire._errors import CollateError
from batchwire._loader.fetch import Batching, Collate
from batchwire._loader.iterators import InProcess, WithWorkers
from batchwire._options import Path
from batchwire._spec import Spec
from batchwire._strategies import Concat, Stack, Strategy, compiled


class _Unset(int):
    """Torch's default batch size, which must not cap a batch that `max_tokens` fills."""


_ONE = _Unset(1)


@dataclasses.dataclass(frozen=True)
class _AsTorch:
    """A strategy whose outputs are torch's, whatever the samples are."""

    strategy: Strategy

    def __call__(self, samples: Any) -> Any:
        collator, functions = compiled(self.strategy)
        parts, _ = _native.collate(collator, samples, _native.Framework.torch)
        return _callables.apply(parts[0], functions)


@dataclasses.dataclass(frozen=True)
class _NotForTorch:
    """The `collate_fn` attribute of a loader that goes by length.

    Accelerate builds torch's DataLoader from the attributes that it knows, which would silently
    give other batches.
    """

    function: Collate

    def __call__(self, samples: Any) -> Any:
        raise CollateError(
            "this collate_fn is from a batchwire DataLoader with max_tokens or buckets, which "
            "another loader would ignore; use that loader itself, without Accelerate's prepare()"
        )


class DataLoader[Sample](torch_data.DataLoader):  # type: ignore[misc]
    """Torch's DataLoader, with batches that travel through recycled shared memory.

    With torch's arguments it gives the same batches in the same order, and the same worker seeds.

    Args:
        collate_fn: A strategy, whose outputs are then torch's, or any function of the samples.
        device: Where batches are moved to, before they are handed over.
        max_tokens: As in `Spec`. `batch_size` is then a further limit, if it is given.
        length_of: As in `Spec`.
        buckets: As in `Spec`. With this or `max_tokens`, each worker batches its own share of the
            samples, and the loader has no `len()`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = _ONE,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Strategy | Collate | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: Any = None,
        max_tokens: int | Mapping[Path, int] | None = None,
        length_of: Path | None = None,
        buckets: Sequence[int] | Literal["auto"] | None = None,
    ) -> None:
        self.device = None if device is None else torch.device(device)
        self.max_tokens, self.length_of, self.buckets = max_tokens, length_of, buckets
        if batch_sampler is not None and self._goes_by_length:
            raise CollateError("a batch_sampler excludes max_tokens and buckets; give a sampler")
        if batch_size is _ONE:
            batch_size = None if self._goes_by_length else 1
        if collate_fn is not None:
            collate = _function_of(collate_fn)
        elif batch_size is None and batch_sampler is None and not self._goes_by_length:
            collate = torch_collate.default_convert
        else:
            collate = _default_collate()
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            _NotForTorch(_unwrapped(collate)) if self._goes_by_length else collate,
            pin_memory
            or (num_workers > 0 and self.device is not None and self.device.type == "cuda"),
            drop_last and not self._goes_by_length,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        if prefetch_factor == 0:
            raise CollateError("prefetch_factor is 0, but must be at least 1")
        if timeout > 0 and num_workers == 0:
            raise CollateError("timeout needs workers; set num_workers, or leave timeout out")
        if self._goes_by_length:
            # Torch refuses it without a batch_size.
            self.__dict__["drop_last"] = drop_last
            self._spec()
        elif length_of is not None:
            raise CollateError("length_of is of no use without max_tokens or buckets; set one")

    @classmethod
    def like(cls, loader: Any, **changes: Any) -> "DataLoader[Any]":
        """A loader with the arguments of another, such as one that a library has built."""
        names = inspect.signature(DataLoader).parameters
        arguments = {name: getattr(loader, name) for name in names if hasattr(loader, name)}
        if isinstance(loader.dataset, torch_data.IterableDataset):
            del arguments["sampler"], arguments["batch_sampler"]
        elif loader.batch_size is None and loader.batch_sampler is not None:
            del arguments["sampler"], arguments["batch_size"]
        else:
            del arguments["batch_sampler"]
        return cls(**{**arguments, **changes})

    def __iter__(self) -> Any:
        # Persistent workers that have died, or are a parent process's, are replaced.
        if self._iterator is not None and not self._iterator.is_running:  # type: ignore[has-type]
            self._iterator = None
        return super().__iter__()

    def __len__(self) -> int:
        if self._goes_by_length:
            raise TypeError("with max_tokens or buckets, the number of batches is not known ahead")
        return int(super().__len__())

    def __bool__(self) -> bool:
        return self._goes_by_length or len(self) > 0

    @property
    def _goes_by_length(self) -> bool:
        return self.max_tokens is not None or self.buckets is not None

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self._goes_by_length else super()._index_sampler

    @property
    def _collate(self) -> Collate:
        return _function_of(
            _unwrapped(self.collate_fn) if self._goes_by_length else self.collate_fn
        )

    def _get_iterator(self) -> Any:
        spec = self._spec() if self._goes_by_length else None
        batching = Batching(self._auto_collation, self.drop_last, spec)
        iterator = InProcess if self.num_workers == 0 else WithWorkers
        return iterator(self, batching, self._collate)

    def _spec(self) -> Spec:
        if getattr(self.sampler, "num_replicas", 1) > 1:
            raise CollateError(
                "with max_tokens or buckets, ranks would get different numbers of batches, and "
                "hang; use a named session with world_size, or a batch_sampler"
            )
        return Spec(
            self._measuring_strategy(),
            batch_size=self.batch_size,
            max_tokens=self.max_tokens,
            length_of=self.length_of,
            buckets=self.buckets,
            tail="drop" if self.drop_last else "keep",
        )

    def _measuring_strategy(self) -> Strategy:
        collate = self._collate
        if isinstance(collate, _AsTorch):
            return collate.strategy
        # A function's samples may hold anything, so only the fields with lengths are read.
        keys = list(self.max_tokens) if isinstance(self.max_tokens, Mapping) else []
        if self.length_of is not None and self.length_of not in keys:
            keys.append(self.length_of)
        strategy = Stack if collate is default_collate else Concat
        return strategy(keys=keys or None)


def _unwrapped(collate: Collate) -> Collate:
    return collate.function if isinstance(collate, _NotForTorch) else collate


def _function_of(collate_fn: Any) -> Collate:
    if isinstance(collate_fn, Strategy):
        return _AsTorch(collate_fn)
    if isinstance(collate_fn, type) and issubclass(collate_fn, Strategy):
        raise CollateError(f"collate_fn is a class; pass {collate_fn.__name__}()")
    return collate_fn  # type: ignore[no-any-return]


def _default_collate() -> Collate:
    """Only torch's own knows the types that a program has registered with it.

    Importing tensordict registers its types, but ours knows those.
    """
    functions = torch_collate.default_collate_fn_map.values()
    modules = {str(getattr(function, "__module__", "")) for function in functions}
    is_stock = modules <= {torch_collate.__name__, "tensordict.tensorclass"}
    return default_collate if is_stock else torch_collate.default_collate
