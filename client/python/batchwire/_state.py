"""Checks what a consumer's `state_dict()` returned, which has been on a user's disk since."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from batchwire import _native, _options
from batchwire._errors import CollateError

_VERSION = 1
_REMEDY = "pass what a consumer's state_dict() returned"


def _entries(place: str, value: Any, keys: list[str], optional: str = "") -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise CollateError(f"{place} is {value!r:.80}, but must be a dict; {_REMEDY}")
    for key in keys:
        if key not in value:
            raise CollateError(f"{place} lacks the key {key!r}; {_REMEDY}")
    for key in value:
        if key not in keys and key != optional:
            raise CollateError(f"{place} has the unknown key {key!r:.80}; {_REMEDY}")
    return value


def _count(place: str, value: Any, bits: int = 62) -> int:
    return _options.integer(place, value, 0, 2**bits - 1)


def _listed(place: str, value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    raise CollateError(f"{place} is {value!r:.80}, but must be a list; {_REMEDY}")


def _producer(place: str, value: Any) -> dict[str, Any]:
    entries = _entries(place, value, ["index", "watermark", "exceptions"])
    exceptions = f"{place}['exceptions']"
    return {
        "index": _count(f"{place}['index']", entries["index"], 32),
        "watermark": _count(f"{place}['watermark']", entries["watermark"]),
        "exceptions": [
            _count(f"one of {exceptions}", number)
            for number in _listed(exceptions, entries["exceptions"])
        ],
    }


def _schema(value: Any) -> str:
    try:
        return base64.b64encode(base64.b64decode(value, validate=True)).decode()
    except (TypeError, ValueError):
        raise CollateError(f"resume['schema'] is not Base64; {_REMEDY}") from None


def to_checkpoint(state: Any) -> _native.Checkpoint:
    if isinstance(state, Mapping) and not state:
        return _native.Checkpoint("{}")
    if (
        isinstance(state, Mapping)
        and _count("resume['version']", state.get("version", 0)) > _VERSION
    ):
        raise CollateError(
            f"resume has version {state['version']}, but this batchwire knows only {_VERSION}; "
            "upgrade it"
        )
    counts = ["version", "epoch", "step", "num_producers"]
    entries = _entries("resume", state, [*counts, "producers", "summary"], optional="schema")
    summary = _entries("resume['summary']", entries["summary"], ["delivered", "skipped", "dropped"])
    fields: dict[str, Any] = {
        key: _count(f"resume[{key!r}]", entries[key], 32 if key == "num_producers" else 62)
        for key in counts
    }
    fields["summary"] = {
        key: _count(f"resume['summary'][{key!r}]", summary[key]) for key in summary
    }
    fields["producers"] = [
        _producer(f"resume['producers'][{i}]", producer)
        for i, producer in enumerate(_listed("resume['producers']", entries["producers"]))
    ]
    if "schema" in entries:
        fields["schema"] = _schema(entries["schema"])
    return _native.Checkpoint(json.dumps(fields))
