"""Server processes, and the tests' helpers for talking to them."""

import contextlib
import functools
import sys
import tempfile
import types
from pathlib import Path

from harness import AT_EXIT, running

sys.path += [str(Path(__file__).parents[1] / name) for name in ("python", "faults")]
from certificates import Authority
from support import PROGRAM, import_stock_client, peak_bytes

__all__ = ["SERVE", "batchwire_servers", "peak_bytes", "stock_client"]

SERVE = (PROGRAM, "serve", "--listen", "127.0.0.1:0")


@contextlib.contextmanager
def batchwire_servers():
    """Gives their addresses, and the TLS one's authority and its certificate and key."""
    with tempfile.TemporaryDirectory() as directory:
        authority = Authority(Path(directory), "bench")
        flags = authority.server_flags()
        with (
            running(*SERVE, "--socket", f"{directory}/socket") as (_, plain),
            running(*SERVE, *flags) as (_, secure),
        ):
            yield types.SimpleNamespace(
                plain=plain,
                local=f"local:{directory}/socket",
                secure=secure,
                authority=authority.cert,
                pair=flags[1::2],
            )


@functools.cache
def stock_client():
    return import_stock_client(Path(AT_EXIT.enter_context(tempfile.TemporaryDirectory())))
