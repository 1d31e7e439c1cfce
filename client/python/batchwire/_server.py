import functools
import json
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from batchwire import _native
from batchwire._batch import Batch


def _host(function: Callable[..., Any], samples: list[Any], options: dict[str, str]) -> Any:
    result = function(samples, **{name: json.loads(text) for name, text in options.items()})
    return result.data if isinstance(result, Batch) else result


class Server:
    """A server in this process. It listens from the moment it is made until it is closed.

    The options are the flags of `batchwire serve`, such as `max_memory` or `tls_cert`. Sizes are
    bytes, or text such as "4GiB", and times are seconds. By default it takes a free port on
    loopback. Given `socket` and no `listen`, it never starts gRPC, and its `address` is
    "local:PATH".

    `strategies` are functions for `Plugin(name, **options)`. Each gets a list of samples with NumPy
    arrays, and the options, on one of the server's threads.
    """

    def __init__(
        self,
        listen: str | None = None,
        strategies: Mapping[str, Callable[..., Any]] | None = None,
        *,
        socket: str | os.PathLike[str] | None = None,
        plugins: Iterable[str | os.PathLike[str]] = (),
        **options: Any,
    ) -> None:
        options["listen"] = "127.0.0.1:0" if listen is None and socket is None else listen
        options["socket"] = socket
        options["plugin"] = ":".join(os.fspath(path) for path in plugins)
        server = _native.Server(
            {
                name.replace("_", "-"): os.fspath(value)
                if isinstance(value, os.PathLike)
                else str(value)
                for name, value in options.items()
                if value is not None
            },
            {
                name: functools.partial(_host, function)
                for name, function in (strategies or {}).items()
            },
        )
        self.address = server.address
        self.health_address = server.health_address or None
        self.metrics_address = server.metrics_address or None
        self._close = weakref.finalize(self, server.close)

    def close(self) -> None:
        """Stops at once, as `batchwire serve` does on SIGINT."""
        self._close()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
