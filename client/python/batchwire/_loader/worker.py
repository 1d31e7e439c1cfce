"""What a worker process does: it answers each of the trainer's tasks with one reply, in order."""

import collections
import dataclasses
import enum
import functools
import gc
import pickle
import random
import signal
import socket
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import IterDataPipe
from torch.utils.data._utils import signal_handling
from torch.utils.data._utils import worker as torch_worker
from torch.utils.data.graph_settings import apply_random_seed

from batchwire import _native
from batchwire._loader import messages
from batchwire._loader.fetch import (
    PORTION,
    Batching,
    Collate,
    EndOfShareError,
    Fetcher,
    OutOfIndicesError,
)

# How many seconds a worker has to finish its batch once the trainer has gone.
GRACE = 2.0


@dataclasses.dataclass(frozen=True)
class Job:
    """What all of a loader's workers are started with."""

    dataset: Any
    collate: Collate
    batching: Batching
    init: Callable[[int], None] | None
    num_workers: int
    base_seed: int
    # Only a DataPipe has one.
    shared_seed: int | None
    # The most tasks that a worker has at once.
    depth: int


class NewEpoch(NamedTuple):
    """Comes between tasks, and has no reply."""

    shared_seed: int | None


class Outcome(enum.IntEnum):
    """A reply is one of these, its value, and the fetcher's appetite."""

    BATCH = 0
    ERROR = 1
    ENDED = 2
    OUT_OF_INDICES = 3


def run(job: Job, number: int, connection: socket.socket) -> None:
    with connection:
        channel = _native.Channel(connection.fileno(), job.depth)
    channel.exit_after_peer(GRACE)
    # Ctrl-C reaches the whole process group, and is for the trainer to act on. Unlike SIG_IGN, a
    # handler isn't inherited by programs that the dataset runs.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal_handling._set_worker_signal_handlers()
    # A collection would write to every inherited object, and so copy the trainer's memory.
    gc.freeze()
    torch.set_num_threads(1)
    _native.forgo_helper_threads()
    messages.recycle_for_default_collate()

    worker = _Worker(job, number, channel)
    for message in _messages(channel):
        worker.handle(message)


def _messages(channel: _native.Channel) -> Iterator[messages.Message]:
    """Once the trainer has gone, what it asked for is of no more use."""
    inbox: collections.deque[messages.Message] = collections.deque()
    while True:
        _native.wait([channel], 0 if inbox else 3600)
        if channel.has_ended():
            return
        inbox.extend(channel.take())
        if inbox:
            yield inbox.popleft()


class _Worker:
    def __init__(self, job: Job, number: int, channel: _native.Channel) -> None:
        self._job, self._number, self._channel = job, number, channel
        self._fetcher = Fetcher()
        # Until it has succeeded.
        self._init = job.init
        # If set, the answer to every task of this epoch.
        self._failure: ExceptionWrapper | None = None
        self._has_ended = False

        seed = job.base_seed + number
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(torch_worker._generate_state(job.base_seed, number))
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=number, num_workers=job.num_workers, seed=seed, dataset=job.dataset
        )
        self._begin_epoch(job.shared_seed)

    def handle(self, message: messages.Message) -> None:
        try:
            task = messages.decode(message)
            if type(task) is NewEpoch:
                self._begin_epoch(task.shared_seed)
                return
            # No name may refer to the batch while it is sent, or it would be copied.
            self._channel.send(messages.encode((*self._answer(task), self._fetcher.appetite)))
        except Exception:
            self._channel.send(messages.encode((Outcome.ERROR, self._caught(), PORTION)))

    def _begin_epoch(self, shared_seed: int | None) -> None:
        dataset = self._job.dataset
        self._failure, self._has_ended = None, False
        try:
            if isinstance(dataset, IterDataPipe):
                apply_random_seed(dataset, torch.Generator().manual_seed(shared_seed))
            if self._init is not None:
                self._init(self._number)
                self._init = None
            collate = functools.partial(self._channel.collate, self._job.collate)
            self._fetcher = self._job.batching.fetcher(dataset, collate)
        except Exception:
            self._failure = self._caught()

    def _answer(self, task: Any) -> tuple[Outcome, Any]:
        if self._failure is not None:
            return Outcome.ERROR, self._failure
        try:
            if not self._has_ended:
                return Outcome.BATCH, self._fetcher.fetch(task)
        except OutOfIndicesError:
            return Outcome.OUT_OF_INDICES, None
        except EndOfShareError:
            self._has_ended = True
        return Outcome.ENDED, None

    def _caught(self) -> ExceptionWrapper:
        caught = ExceptionWrapper(where=f"in DataLoader worker process {self._number}")
        try:
            pickle.dumps(caught.exc_type)
        except (AttributeError, pickle.PicklingError):
            caught.exc_type = RuntimeError
        return caught
