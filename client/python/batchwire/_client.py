import dataclasses
import functools
import os
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from batchwire import _callables, _native, _options, _security, _state
from batchwire._batch import Batch, Skipped
from batchwire._errors import CollateError
from batchwire._session import Session
from batchwire._spec import Spec, to_native
from batchwire._strategies import functions_of


class _Feeder(threading.Thread):
    """Sends the samples, so that neither a slow source nor a slow consumer holds up the other."""

    def __init__(self, call: _native.RoundTrip, samples: Iterator[Any]) -> None:
        super().__init__(name="batchwire-feeder", daemon=True)
        self.error: BaseException | None = None
        self._call = call
        self._samples = samples

    def run(self) -> None:
        send = self._call.send
        try:
            for sample in self._samples:
                if not send(sample):
                    break
        except BaseException as error:
            self.error = error
        finally:
            self._call.finish()
            del self._samples

    def stop(self) -> None:
        self._call.cancel()
        # It ends at once, unless it is waiting for the user's source, which can't be interrupted.
        if self.is_alive() and self is not threading.current_thread():
            self.join(timeout=0.2)


class Batches(Iterator[Batch]):
    """The batches of one stream. Closing or dropping it cancels the stream."""

    def __init__(
        self,
        call: _native.RoundTrip,
        samples: Iterator[Any],
        timeout: float | None,
        functions: list[_callables.Placed],
        device: str,
    ) -> None:
        self._call = call
        self._functions = functions
        self._device = device
        self._timeout = timeout
        self._feeder = _Feeder(call, samples)
        self._stop = weakref.finalize(self, self._feeder.stop)
        self._feeder.start()

    def __next__(self) -> Batch:
        if not self._stop.alive:
            raise StopIteration
        parts = self._call.next(self._timeout)
        if parts is not None:
            return _callables.finish(Batch(*parts), self._functions, self._device)
        self.close()
        raise self._feeder.error or StopIteration

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> "Batches":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def skipped(self) -> list[Skipped]:
        """The first 1,000 samples that were skipped so far."""
        return [Skipped(*sample) for sample in self._call.skipped()]

    @property
    def num_skipped(self) -> int:
        return self._call.counts()[0]

    @property
    def num_dropped(self) -> int:
        """How many samples `tail="drop"` left out, once the stream has ended."""
        return self._call.counts()[1]


@dataclasses.dataclass(frozen=True)
class Client:
    """Where to collate: "host:port", "dns:///name:port", "unix:PATH" or "local:PATH".

    It connects anew for each call, so it can be pickled and shared between threads. With no
    address, each client has a server of its own, in this process.

    Attributes:
        token: A bearer token, or the `pathlib.Path` of a file that is read for each connection.
        tls: True to trust the system's authorities, the path of other authorities' certificates, or
            a `Tls`. False lets a token leave this machine unencrypted.
        reconnect: Seconds for which a stream tries to connect again. Unset, the server's --grace.
            With 0 it never does, and producers keep no samples.
    """

    address: str | None = None
    token: str | os.PathLike[str] | None = dataclasses.field(default=None, repr=False)
    tls: bool | _security.FilePath | _security.Tls | None = None
    reconnect: float | None = dataclasses.field(default=None, kw_only=True)
    _handle: _native.Client = dataclasses.field(init=False, repr=False, compare=False)
    # Of the sessions that it opened, by name: their functions, and where their batches arrive.
    _endings: dict[str, tuple[list[_callables.Placed], str]] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        if self.address is None and (self.token or self.tls):
            raise CollateError("token and tls are for a server; give its address")
        seconds: Any = self.reconnect
        if not (seconds is None or (type(seconds) in (int, float) and seconds >= 0)):
            raise CollateError(f"reconnect is {seconds!r}, but must be seconds, from 0")
        handle = _native.Client(
            self.address,
            *_security.token_arguments(self.token),
            _security.tls_arguments(self.tls),
            self.tls is False,
            seconds,
        )
        object.__setattr__(self, "_handle", handle)

    def batches(
        self,
        samples: Iterable[Any],
        spec: Spec,
        *,
        framework: _options.FrameworkName | None = None,
        device: Any = None,
        timeout: float | None = None,
    ) -> Batches:
        """Streams samples to the server, and returns an iterator over their batches.

        Whatever goes wrong, the batches of the samples before it come first.

        Args:
            samples: Each is a sample, or a `Sample` with its metadata. They are taken on another
                thread, ahead of the batches, and each is copied before the next is asked for.
            framework: Of the outputs. Unset, it mirrors the samples'.
            device: A GPU that batches are uploaded to, ahead of their use.
            timeout: Seconds to wait for each batch before raising `DeadlineError`.
        """
        source = iter(samples)
        native_spec, functions, arrival = self._compile(spec)
        device = _options.local_device(device or arrival)
        call = _native.RoundTrip(
            self._handle, native_spec, _options.framework(framework, device), device
        )
        return Batches(call, source, timeout, functions, device)

    def session(
        self,
        name: str,
        spec: Spec | None = None,
        resume: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> Session:
        """Creates the named session, or joins it if it has the same spec and `resume`.

        With no spec it waits, for at most `timeout` seconds, until someone has created it.

        Args:
            resume: A consumer's `state_dict()`, or `{}` for the very start. Only the samples that
                it doesn't cover are batched. It replaces a session whose ranks have all gone.
        """
        if not (isinstance(name, str) and name.isprintable() and name):
            raise CollateError(f"name is {name!r:.300}, but must be printable text")
        if spec is None:
            if resume is not None:
                raise CollateError("resume is for creating a session; give its spec too")
            return Session(self, name, self._handle.join_session(name, 0, timeout))
        native_spec, functions, arrival = self._compile(spec)
        checkpoint = None if resume is None else _state.to_checkpoint(resume)
        native = self._handle.open_session(name, native_spec, checkpoint, timeout)
        self._endings[name] = functions, arrival
        if native.warning:
            warnings.warn(native.warning, stacklevel=2)
        return Session(self, name, native)

    def strategies(self, timeout: float = 5) -> list[str]:
        """The server's built-in strategies, such as "pad", and then the names for `Plugin`."""
        return self._handle.strategies(timeout)

    def _compile(self, spec: Spec) -> tuple[_native.Spec, list[_callables.Placed], str]:
        """Also gives the spec's functions, and the device that its batches arrive on."""
        native_spec = to_native(spec, is_local=self.address is None)
        functions = functions_of(spec.strategy)
        if functions and self.address is not None:
            raise CollateError(
                "a function cannot be sent to a server; "
                "host it with Server(strategies=...), and use Plugin"
            )
        arrival = _options.local_device(spec.device) if self.address is None else "cpu"
        return native_spec, functions, arrival

    def __reduce__(self) -> tuple[Any, ...]:
        make = functools.partial(Client, reconnect=self.reconnect)
        return make, (self.address, self.token, self.tls)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        """Does nothing: a stream's connection ends with the stream."""
