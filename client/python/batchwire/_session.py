"""Named sessions: producers feed one, and ranks consume it."""

import functools
import json
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple

from batchwire import _callables, _columns, _native, _options
from batchwire._batch import Batch, Skipped
from batchwire._errors import Error

if TYPE_CHECKING:
    from batchwire._client import Client

_MOST_MEMBERS = 2**32 - 1


class _Progress(NamedTuple):
    member: int
    epoch: int
    position: int
    num_skipped: int
    num_dropped: int
    is_over: bool


def _describe(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    return text.encode(errors="backslashreplace").decode()


def _fatal_error() -> BaseException | None:
    """The exception that the interpreter is exiting with, if it is."""
    return None if threading.main_thread().is_alive() else getattr(sys, "last_value", None)


class Session:
    """A named session on a server. It holds no connection, and can be pickled."""

    def __init__(self, client: "Client", name: str, native: _native.Session) -> None:
        self.name = name
        self._client = client
        self._generation = native.generation
        self._handle = native

    def producer(
        self, index: int | None = None, replayable: bool = False, *, timeout: float | None = None
    ) -> "Producer":
        """Joins as a producer. Use it in a `with`: a clean exit finishes, and an exception aborts.

        Args:
            index: From 0, below the spec's `producers`. Unset it is 0, or in an elastic session a
                new one.
            replayable: It sends the same samples on every run, from its `epoch` and `position` on.
                So it may take over from a producer that vanished, or feed a resumed session.
            timeout: Seconds that any of its calls may block before raising `DeadlineError`.
        """
        if index is not None:
            index = _options.integer("index", index, 0, _MOST_MEMBERS)
        return Producer(_native.Producer(self._handle, index, bool(replayable), timeout), timeout)

    def consumer(
        self,
        rank: int | None = None,
        replica: int = 0,
        framework: _options.FrameworkName | None = None,
        device: Any = None,
        *,
        timeout: float | None = None,
    ) -> "Consumer":
        """Joins as a consumer.

        Args:
            rank: From 0, below the spec's `world_size`. It may be left out if that is 1.
            replica: Which of the rank's `replicas` this is.
            framework: Of the outputs. Unset, NumPy, or on a GPU torch.
            device: A GPU that batches are uploaded to, ahead of their use.
            timeout: Seconds to wait for each batch before raising `DeadlineError`.
        """
        functions, arrival = self._client._endings.get(self.name, ([], "cpu"))
        device = _options.local_device(device or arrival)
        native = _native.Consumer(
            self._handle,
            None if rank is None else _options.integer("rank", rank, 0, _MOST_MEMBERS),
            _options.integer("replica", replica, 0, _MOST_MEMBERS),
            device,
            _options.framework(framework, device) or _native.Framework.numpy,
            timeout,
        )
        return Consumer(native, timeout, functions, device)

    def status(self, timeout: float | None = None) -> dict[str, Any]:
        """Its counts, rates and buffer, and whom it is `waiting_for`."""
        return dict(json.loads(self._handle.status(timeout)))

    def finish(self, timeout: float | None = None) -> None:
        """Ends the input with the samples that the server has. Later sends are errors."""
        self._handle.finish(timeout)

    def delete(self, timeout: float | None = None) -> None:
        """Discards the session. Its producers and consumers get an error."""
        self._handle.delete(timeout)

    @functools.cached_property
    def _handle(self) -> _native.Session:
        """In a copy that was unpickled, this connects on first use."""
        return self._client._handle.join_session(self.name, self._generation, None)

    def __getstate__(self) -> dict[str, Any]:
        if self._client.address is None:
            raise Error(
                "an embedded server's session cannot leave this process; "
                "give the client a server's address"
            )
        return {name: value for name, value in vars(self).items() if name != "_handle"}

    def __repr__(self) -> str:
        return f"Session({self.name!r})"


def _drop_producer(native: _native.Producer) -> None:
    error = _fatal_error()
    native.abort(_describe(error) if error else "it was dropped without close(), or a `with`")


class Producer:
    """Sends samples to a session. Calls block while the session's buffer is full."""

    def __init__(self, native: _native.Producer, timeout: float | None) -> None:
        self._handle = native
        self._timeout = timeout
        self._finalizer = weakref.finalize(self, _drop_producer, native)

    def send(self, sample: Any, metadata: Any = None, timeout: float | None = None) -> None:
        """Copies a sample, or a `Sample`. A bad one meets the spec's `on_invalid`."""
        self._handle.send(sample, metadata, self._timeout if timeout is None else timeout)

    def send_many(self, columns: Any, metadata: Any = None, timeout: float | None = None) -> None:
        """Sends a sample for each row. After a timeout, `position` says how far it got.

        Args:
            columns: Shaped like a sample, but each field is an array or a list with an entry for
                each sample. It is fastest with only arrays, and no metadata.
            metadata: A value for each sample.
        """
        if metadata is None and _columns.are_arrays(columns):
            self._handle.send_many(columns, self._limit(timeout))
            return
        for sample, value in _columns.rows(columns, metadata):
            self.send(sample, value, timeout)

    def end_epoch(self, timeout: float | None = None) -> None:
        self._handle.end_epoch(self._limit(timeout))

    def flush(self, timeout: float | None = None) -> None:
        """Waits until the session has received every sample."""
        self._handle.flush(self._limit(timeout))

    def close(self, timeout: float | None = None) -> None:
        """Finishes, and waits until the session has received every sample."""
        if self._finalizer.alive:
            self._handle.finish(self._limit(timeout))
            self._finalizer.detach()

    def abort(self, reason: str = "") -> None:
        """Consumers get what the session has received, and then an error with this reason."""
        self._finalizer.detach()
        self._handle.abort(reason)

    @property
    def index(self) -> int:
        return _Progress(*self._handle.progress()).member

    @property
    def epoch(self) -> int:
        return _Progress(*self._handle.progress()).epoch

    @property
    def position(self) -> int:
        """The next sample's sequence in the epoch."""
        return _Progress(*self._handle.progress()).position

    @property
    def skipped(self) -> list[Skipped]:
        """The first 1,000 of its samples that were skipped. It is complete after `flush`."""
        return [Skipped(*sample) for sample in self._handle.skipped()]

    @property
    def num_skipped(self) -> int:
        return _Progress(*self._handle.progress()).num_skipped

    def _limit(self, timeout: float | None) -> float | None:
        return self._timeout if timeout is None else timeout

    def __enter__(self) -> "Producer":
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is not None:
            self.abort(_describe(error))
            return
        try:
            self.close()
        except BaseException as failure:
            self.abort(_describe(failure))
            raise


def _drop_consumer(native: _native.Consumer) -> None:
    if error := _fatal_error():
        native.abort(_describe(error))
    else:
        native.close()


class Consumer(Iterator[Batch]):
    """One rank's batches. Each loop over it is one epoch, and after a `break` the next goes on."""

    def __init__(
        self,
        native: _native.Consumer,
        timeout: float | None,
        functions: list[_callables.Placed],
        device: str,
    ) -> None:
        self._handle = native
        self._timeout = timeout
        self._functions = functions
        self._device = device
        self._finalizer = weakref.finalize(self, _drop_consumer, native)

    def __next__(self) -> Batch:
        result = self._handle.next(self._timeout)
        if result is None:
            raise StopIteration
        return _callables.finish(Batch(*result[0]), self._functions, self._device)

    def state_dict(self) -> dict[str, Any]:
        """What `resume=` takes: plain data that covers all ranks' batches up to this one's last."""
        return dict(json.loads(self._handle.state()))

    def close(self) -> None:
        """Leaves. Another consumer of this rank may go on from here, within the server's grace."""
        self._finalizer()

    def abort(self, reason: str = "") -> None:
        """Fails the session at once, telling the others this reason."""
        if self._finalizer.detach():
            self._handle.abort(reason)

    @property
    def rank(self) -> int:
        return _Progress(*self._handle.progress()).member

    @property
    def epoch(self) -> int:
        """Of the next batch."""
        return _Progress(*self._handle.progress()).epoch

    @property
    def finished(self) -> bool:
        """Whether a loop has come to the end of the session, and not just of an epoch."""
        return _Progress(*self._handle.progress()).is_over

    @property
    def num_skipped(self) -> int:
        """In the whole session, as of the last end of an epoch. So is `num_dropped`."""
        return _Progress(*self._handle.progress()).num_skipped

    @property
    def num_dropped(self) -> int:
        return _Progress(*self._handle.progress()).num_dropped

    def __enter__(self) -> "Consumer":
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None or isinstance(error, GeneratorExit):
            self.close()
        else:
            self.abort(_describe(error))
