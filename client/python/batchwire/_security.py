"""How a client protects its connections."""

import dataclasses
import os
from typing import Any

from batchwire._errors import CollateError

FilePath = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Tls:
    """PEM files, which are read anew for each connection.

    Attributes:
        ca: The authorities that the server's certificate must be from. Unset, the system's.
        cert: With `key`, the client's own certificate, for a server with --tls-client-ca.
        server_name: The name that the server's certificate must have. Unset, the address's host.
    """

    ca: FilePath | None = None
    cert: FilePath | None = None
    key: FilePath | None = None
    server_name: str | None = None


def _path(option: str, value: Any) -> str:
    if value is None:
        return ""
    # The value stays out of the message, as it may be a key's own text.
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
    if not (isinstance(text, str) and text and text.isprintable()):
        raise CollateError(f"{option} must be the path of a file")
    return os.path.abspath(text)


def token_arguments(token: Any) -> tuple[str, str]:
    """The token itself, or else its file."""
    if token is None or isinstance(token, os.PathLike):
        return "", _path("token", token)
    if isinstance(token, str) and token.strip() and token.isascii():
        return token.strip(), ""
    raise CollateError("token must be ASCII text, or the pathlib.Path of a file that holds it")


def tls_arguments(tls: Any) -> tuple[str, str, str, str] | None:
    if tls is None or tls is False:
        return None
    if not isinstance(tls, Tls):
        tls = Tls() if tls is True else Tls(ca=_path("tls", tls))
    paths = [_path(f"tls.{name}", getattr(tls, name)) for name in ("ca", "cert", "key")]
    return paths[0], paths[1], paths[2], tls.server_name or ""
