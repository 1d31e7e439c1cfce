"""Batches samples for training, in process or through a server."""

from typing import TYPE_CHECKING

from batchwire._batch import Batch, Sample, SampleId, Skipped
from batchwire._client import Batches, Client
from batchwire._collate import collate, default_collate
from batchwire._errors import CollateError, DeadlineError, Error, UnavailableError
from batchwire._security import Tls
from batchwire._server import Server
from batchwire._session import Consumer, Producer, Session
from batchwire._spec import Spec
from batchwire._strategies import Concat, Keep, Pad, Stack, Strategy
from batchwire._structured import Graph, Pack, Plugin, SparseCat

if TYPE_CHECKING:
    from batchwire._loader.loader import DataLoader as DataLoader
else:

    def __getattr__(name: str) -> type:
        """DataLoader needs torch, which nothing else here does."""
        if name != "DataLoader":
            raise AttributeError(f"module 'batchwire' has no attribute {name!r}")
        from batchwire._loader.loader import DataLoader

        return DataLoader


__all__ = [
    "Batch",
    "Batches",
    "Client",
    "CollateError",
    "Concat",
    "Consumer",
    "DeadlineError",
    "Error",
    "Graph",
    "Keep",
    "Pack",
    "Pad",
    "Plugin",
    "Producer",
    "Sample",
    "SampleId",
    "Server",
    "Session",
    "Skipped",
    "SparseCat",
    "Spec",
    "Stack",
    "Strategy",
    "Tls",
    "UnavailableError",
    "collate",
    "default_collate",
]
