"""An epoch's batches. Torch's base classes draw the seeds and start the sampler."""

import collections
import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data import IterDataPipe, MapDataPipe
from torch.utils.data import dataloader as torch_loader
from torch.utils.data._utils.pin_memory import pin_memory

from batchwire import _outputs
from batchwire._batch import children
from batchwire._errors import DeadlineError
from batchwire._loader import messages
from batchwire._loader.crew import Crew, WorkerError
from batchwire._loader.fetch import PORTION, Batching, Collate, OutOfIndicesError, Portion
from batchwire._loader.worker import Job, NewEpoch, Outcome


class WorkerTimeoutError(DeadlineError, RuntimeError):
    """Torch raises a RuntimeError."""


class InProcess(torch_loader._BaseDataLoaderIter):  # type: ignore[misc]
    def __init__(self, loader: Any, batching: Batching, collate: Collate) -> None:
        super().__init__(loader)
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            torch.utils.data.graph_settings.apply_sharding(
                self._dataset, self._world_size, self._rank
            )
        self._fetcher = batching.fetcher(self._dataset, collate)
        self._goes_by_length = batching.spec is not None
        self._device = loader.device

    def _next_data(self) -> Any:
        batch = self._fetch()
        return _moved(pin_memory(batch) if self._pin_memory else batch, self._device)

    def _fetch(self) -> Any:
        if not self._goes_by_length:
            return self._fetcher.fetch(self._next_index())
        portion = Portion([], is_last=False)
        while True:
            with contextlib.suppress(OutOfIndicesError):
                return self._fetcher.fetch(portion)
            portion = Portion.take(self._sampler_iter, PORTION)


class WithWorkers(torch_loader._BaseDataLoaderIter):  # type: ignore[misc]
    """Gives out tasks in turn, and one for each reply that it takes.

    That is when torch asks the sampler, and which worker it gives each batch to. So whatever draws
    random numbers draws the same ones.
    """

    def __init__(self, loader: Any, batching: Batching, collate: Collate) -> None:
        super().__init__(loader)
        self._goes_by_length = batching.spec is not None
        self._in_order = loader.in_order
        self._device = loader.device
        self._depth = loader.prefetch_factor * self._num_workers
        init = loader.worker_init_fn
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            init = functools.partial(
                torch_loader._sharding_worker_init_fn, init, self._world_size, self._rank
            )
        job = Job(
            dataset=self._dataset,
            collate=collate,
            batching=batching,
            init=init,
            num_workers=self._num_workers,
            base_seed=self._base_seed,
            shared_seed=self._shared_seed,
            depth=self._depth,
        )
        self._crew = Crew(
            loader.multiprocessing_context or torch.multiprocessing,
            job,
            _Pinner().accept if self._pin_memory else _decode_later,
        )
        # The worker of each task whose reply hasn't been taken, oldest first.
        self._owed: collections.deque[int] = collections.deque()
        self._reset(loader, first_iter=True)

    @property
    def is_running(self) -> bool:
        return self._crew.is_running

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        self._active = set(range(self._num_workers))
        self._turns = itertools.cycle(range(self._num_workers))
        self._appetites = [PORTION] * self._num_workers
        with self._crew:
            for number, member in enumerate(() if first_iter else self._crew.members):
                member.num_stale += self._owed.count(number) - len(member.replies)
                member.replies.clear()
                member.send(NewEpoch(self._shared_seed))
            self._owed.clear()
            for _ in range(self._depth):
                self._give_task()

    def _give_task(self) -> None:
        if not self._active:
            return
        try:
            task = None if self._goes_by_length else self._next_index()
        except StopIteration:
            return
        if self._in_order:
            number = next(filter(self._active.__contains__, self._turns))
        else:
            number = min(self._active, key=self._owed.count)
        if self._goes_by_length:
            task = Portion.take(self._sampler_iter, self._appetites[number])
        self._crew.members[number].send(task)
        self._owed.append(number)

    def _next_data(self) -> Any:
        with self._crew:
            return self._next_batch()

    def _next_batch(self) -> Any:
        deadline = time.monotonic() + (self._timeout or math.inf)
        while self._owed:
            number = self._await_reply(deadline)
            self._owed.remove(number)
            reply = self._crew.members[number].replies.popleft()
            try:
                outcome, value, self._appetites[number] = reply()
                if outcome is Outcome.ENDED:
                    self._active.discard(number)
            finally:
                self._give_task()
            if outcome is Outcome.BATCH:
                return _moved(value, self._device)
            if outcome is Outcome.ERROR:
                raise _exception_of(value)
        if not self._persistent_workers:
            self._crew.stop()
        raise StopIteration

    def _await_reply(self, deadline: float) -> int:
        """Returns the worker whose reply is to be taken next."""
        crew = self._crew
        if not crew.is_running:
            raise WorkerError(
                "this iterator's workers were stopped, or are another process's; "
                "iterate over the DataLoader anew"
            )
        if self._pin_memory:
            crew.receive(0)
        for num_waits in itertools.count():
            for number in (self._owed[0],) if self._in_order else self._owed:
                if crew.members[number].replies:
                    return number
            if num_waits > 0:
                crew.check()
                if time.monotonic() >= deadline:
                    break
            crew.receive(deadline - time.monotonic())
        raise WorkerTimeoutError(
            f"DataLoader timed out after {self._timeout} seconds, waiting for worker "
            f"{self._owed[0]}; raise timeout, or find what the dataset is waiting for"
        )


def _decode_later(message: messages.Message) -> Callable[[], Any]:
    return functools.partial(messages.decode, message)


class _Pinner:
    """Pins batches on a thread of its own, while the trainer works on earlier ones."""

    def __init__(self) -> None:
        device = torch.accelerator.current_device_index()
        self._thread = ThreadPoolExecutor(1, "batchwire-pin", self._prepare, (device,))

    def accept(self, message: messages.Message) -> Callable[[], Any]:
        return self._thread.submit(self._pin, message).result

    @staticmethod
    def _prepare(device: int) -> None:
        torch.set_num_threads(1)
        torch.accelerator.set_device_index(device)

    @staticmethod
    def _pin(message: messages.Message) -> Any:
        outcome, value, appetite = messages.decode(message)
        return outcome, pin_memory(value), appetite


def _exception_of(wrapper: Any) -> BaseException:
    """Raised by the wrapper, it would be in a cycle of references that keeps the workers."""
    try:
        wrapper.reraise()
    except Exception as error:
        return error.with_traceback(None)
    raise AssertionError("reraise() returned")


def _moved(value: Any, device: Any) -> Any:
    if device is None:
        return value
    if isinstance(value, torch.Tensor):
        # CUDA has read unpinned memory by the time the call returns, so it may be recycled.
        return value.to(device, non_blocking=device.type == "cuda")
    if callable(getattr(type(value), "to", None)):
        return value.to(device)
    items = children(value)
    moved = {key: _moved(item, device) for key, item in items.items()}
    return value if all(moved[key] is items[key] for key in moved) else _outputs.like(value, moved)
