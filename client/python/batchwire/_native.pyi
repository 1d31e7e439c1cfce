import enum
from collections.abc import Iterable
from typing import Any

class Framework(enum.Enum):
    numpy = 0
    torch = 1
    jax = 2

class Collator:
    def __init__(self, strategy_json: str, /) -> None: ...

class Spec:
    def __init__(self, spec_json: str, /) -> None: ...

class Checkpoint:
    def __init__(self, checkpoint_json: str, /) -> None: ...

class Server:
    def __init__(self, flags: dict[str, str], strategies: dict[str, Any], /) -> None: ...
    @property
    def address(self) -> str: ...
    @property
    def health_address(self) -> str: ...
    @property
    def metrics_address(self) -> str: ...
    def close(self) -> None: ...

BatchArguments = tuple[Any, dict[str, Any], Result]

class Result:
    def facts(self) -> tuple[int, int, int, int, list[tuple[int, int, int]], Framework, int, str]:
        """Samples, repeats, epoch, step, id ranges, framework, all ranks' samples, and device."""
    def metadata(self) -> list[Any]: ...
    def unbatch(self) -> list[Any]: ...
    def split(self, parts: int, even: bool, /) -> list[BatchArguments]: ...

class Client:
    def __init__(
        self,
        address: str | None,
        token: str,
        token_file: str,
        tls: tuple[str, str, str, str] | None,
        allows_plain_token: bool,
        reconnect: float | None,
    ) -> None:
        """`tls` has the authorities, the certificate, the key and the server's name."""
    def strategies(self, timeout: float | None) -> list[str]: ...
    def open_session(
        self, name: str, spec: Spec, resume: Checkpoint | None, timeout: float | None
    ) -> Session: ...
    def join_session(self, name: str, generation: int, timeout: float | None) -> Session: ...

class RoundTrip:
    def __init__(
        self, client: Client, spec: Spec, framework: Framework | None, device: str
    ) -> None: ...
    def send(self, item: Any, /) -> bool:
        """Blocks while buffers are full. Returns false once the call has ended."""
    def finish(self) -> None: ...
    def cancel(self) -> None: ...
    def next(self, timeout: float | None) -> BatchArguments | None: ...
    def skipped(self) -> list[tuple[int, str, int]]: ...
    def counts(self) -> tuple[int, int]:
        """Of skipped and of dropped samples."""

class Session:
    @property
    def generation(self) -> int: ...
    @property
    def warning(self) -> str: ...
    def status(self, timeout: float | None) -> str:
        """As JSON."""
    def finish(self, timeout: float | None) -> None: ...
    def delete(self, timeout: float | None) -> None: ...

Progress = tuple[int, int, int, int, int, bool]

class Producer:
    def __init__(
        self, session: Session, index: int | None, replayable: bool, timeout: float | None
    ) -> None: ...
    def send(self, sample: Any, metadata: Any, timeout: float | None) -> None: ...
    def send_many(self, columns: Any, timeout: float | None) -> None: ...
    def end_epoch(self, timeout: float | None) -> None: ...
    def flush(self, timeout: float | None) -> None: ...
    def finish(self, timeout: float | None) -> None: ...
    def abort(self, reason: str, /) -> None: ...
    def progress(self) -> Progress: ...
    def skipped(self) -> list[tuple[int, str, int]]: ...

class Consumer:
    def __init__(
        self,
        session: Session,
        rank: int | None,
        replica: int,
        device: str,
        framework: Framework,
        timeout: float | None,
    ) -> None: ...
    def next(self, timeout: float | None) -> tuple[BatchArguments, int] | None:
        """With the step's number of samples."""
    def state(self) -> str:
        """As JSON."""
    def close(self) -> None: ...
    def abort(self, reason: str, /) -> None: ...
    def progress(self) -> Progress: ...

class Channel:
    """One end of a socket pair, for messages that are lists of buffers."""

    def __init__(self, socket: int, depth: int, /) -> None: ...
    def collate(self, function: Any, samples: Any) -> Any:
        """Calls the function. Meanwhile, outputs are allocated where `send` needn't copy them."""
    def send(self, buffers: list[Any], /) -> None:
        """Empties the list. Outputs that anything else refers to are copied after all."""
    def take(self) -> list[list[Any]]:
        """The messages that `wait` has received. Each buffer is a NumPy array of bytes."""
    def has_ended(self) -> bool: ...
    def close(self) -> None: ...
    def exit_after_peer(self, grace: float, /) -> None: ...

class Grouper:
    def __init__(self, spec: Spec, /) -> None: ...
    def add(self, samples: list[Any], /) -> None: ...
    def end(self) -> None: ...
    def take(self) -> list[int] | None:
        """The numbers of the next batch's samples, among all that were added."""

def wait(channels: list[Channel], seconds: float, /) -> None:
    """Until one has a message or has ended. It may return early."""

def allocate_output(size: int, /) -> Any:
    """A NumPy array of bytes."""

def forgo_helper_threads() -> None: ...
def collate(
    collator: Collator,
    samples: Iterable[Any],
    framework: Framework | None,
    device: str | None = None,
) -> tuple[BatchArguments, list[Any] | None]:
    """Also returns each one's metadata, if any was a `Sample`.

    Unset, `device` is where the samples' tensors are.
    """
