"""The adapter for PyTorch Geometric's Data and HeteroData.

Most graphs follow the same rules as dicts do, and pass as they are. For the rest, their own
`num_nodes`, `__inc__` and `__cat_dim__` travel with them as overrides.
"""

import copy
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import N_KEYS, EdgeStorage, NodeStorage
from torch_geometric.utils import is_sparse

from batchwire._parts import CAT_DIM, INCREMENT, NODE_COUNT, Collated, Kept, Part, UnreadableError

_STANDARD_INDEX = re.compile(r"(.*_)?edge_index|edge_label_index|face")
_JOINED_ALIKE_IF_SPARSE = re.compile(r".*(adj|edge_index).*|x|pos|y|edge_attr")
_SPECIAL = re.compile(r"index|batch|^face$|^ptr$")


def fields(data: Any) -> dict[Any, Any]:
    # Not isinstance(), which is slow for abstract classes.
    if "_store" in data.__dict__:
        return _store_fields(data, data._store)
    items = dict(_store_fields(data, data._global_store))
    # With no edge type, only their explicit counts tell node types from a graph's nested fields.
    read = _overridden if items and not any(data._edge_store_dict.values()) else _store_fields
    for key, store in (*data._node_store_dict.items(), *data._edge_store_dict.items()):
        if len(store) > 0:
            items[key] = read(data, store)
        if isinstance(key, tuple) and not _keeps_its_ends(key):
            raise UnreadableError(
                f"the edge type {key!a} is ambiguous once joined by '__'; rename its node types "
                "without '__', and its source and relation without a final '_'"
            )
    return items


def _keeps_its_ends(edge_type: tuple[str, str, str]) -> bool:
    words = "__".join(edge_type).split("__")
    return (words[0], words[-1]) == (edge_type[0], edge_type[2])


def _cached[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    return functools.lru_cache(maxsize=1024)(function)


@_cached
def _has_usual_rules(cls: Any) -> bool:
    base = HeteroData if issubclass(cls, HeteroData) else Data
    return all(
        getattr(cls, name) is getattr(base, name)
        for name in ("__inc__", "__cat_dim__", "num_nodes")
    )


def _is_usual_index(cls: Any, store_type: Any, key: str) -> bool:
    """Whether both PyG and the dict rules shift it by its nodes."""
    in_place = issubclass(cls, Data) or (store_type is EdgeStorage and key != "face")
    return (
        _has_usual_rules(cls)
        and in_place
        and "batch" not in key
        and bool(_STANDARD_INDEX.fullmatch(key))
    )


class _Plain(NamedTuple):
    """Keys of a store that needs no overrides."""

    floats: tuple[str, ...]
    # Unless one of these is sparse, which PyG wouldn't join as the dict rules do.
    tensors: tuple[str, ...]


@_cached
def _if_plain(cls: Any, store_type: Any, *keys_and_types: Any) -> _Plain | None:
    half = len(keys_and_types) // 2
    types = dict(zip(keys_and_types[:half], keys_and_types[half:], strict=True))
    counted = next((key for key in types if key in N_KEYS), None)
    has_count = "num_nodes" in types or counted == ("x" if "x" in types else "pos")
    is_plain = (
        _has_usual_rules(cls)
        and (
            has_count
            or not issubclass(store_type, NodeStorage)
            or (not issubclass(cls, Data) and store_type is not NodeStorage)
        )
        and all(each in (torch.Tensor, int, float, str) for each in types.values())
        and all(_is_usual_index(cls, store_type, key) for key in types if _SPECIAL.search(key))
    )
    if not is_plain:
        return None
    tensors = [key for key, each in types.items() if each is torch.Tensor]
    return _Plain(
        tuple(key for key, each in types.items() if each is float),
        tuple(key for key in tensors if not _JOINED_ALIKE_IF_SPARSE.fullmatch(key)),
    )


def _store_fields(data: Any, store: Any) -> dict[Any, Any]:
    mapping: dict[Any, Any] = store._mapping
    plain = _if_plain(type(data), type(store), *mapping, *map(type, mapping.values()))
    if plain is None:
        return _overridden(data, store)
    floats, tensors = plain
    for key in tensors:
        if mapping[key].layout is not torch.strided:
            return _overridden(data, store)
    return {**mapping, **{key: np.float32(mapping[key]) for key in floats}} if floats else mapping


def _overridden(data: Any, store: Any) -> dict[Any, Any]:
    items: dict[Any, Any] = {}
    increments, dims = {}, {}
    for key, value in store._mapping.items():
        if key == "ptr":
            continue
        if key == "num_nodes":
            items[key] = int(value)
            continue
        if isinstance(value, EdgeIndex | Index):
            value = value.as_tensor()
        items[key], increments[key], dims[key] = _with_rules(data, store, key, value)
    if isinstance(store, NodeStorage) and (store.can_infer_num_nodes or N_KEYS & items.keys()):
        items[NODE_COUNT] = int(store.num_nodes or 0)
    for part, rules in ((INCREMENT, increments), (CAT_DIM, dims)):
        if given := {key: rule for key, rule in rules.items() if rule is not None}:
            items[part] = given
    return items


def _with_rules(data: Any, store: Any, key: str, value: Any) -> tuple[Any, Any, Any]:
    """The value to collate, its increment and its axis. Those are None where none applies."""
    if is_sparse(value):
        dim = data.__cat_dim__(key, value, store)
        return value, None, dim if isinstance(dim, int) else None
    if isinstance(value, torch.Tensor) and _is_usual_index(type(data), type(store), key):
        return value, None, None
    if isinstance(value, torch.Tensor):
        if value.dim() == 0 and _has_usual_rules(type(data)) and not _SPECIAL.search(key):
            return value, None, None
        dim = data.__cat_dim__(key, value, store)
        if dim is None or value.dim() == 0:
            value, dim = value.unsqueeze(0), 0
        return value, _increment(data, store, key, value), dim
    if isinstance(value, float):
        return value if isinstance(value, np.float64) else np.float32(value), None, None
    if isinstance(value, int):
        is_shifted = not isinstance(value, bool) and (
            "index" in key or not _has_usual_rules(type(data))
        )
        return (
            (np.array([value]), _increment(data, store, key, value), 0)
            if is_shifted
            else (value, None, None)
        )
    if isinstance(value, Mapping) and not value:
        return value, None, None
    if isinstance(value, Mapping):
        parts = {name: _with_rules(data, store, name, item) for name, item in value.items()}
        first, second, third = ({name: part[i] for name, part in parts.items()} for i in range(3))
        return first, second, third
    if (
        isinstance(value, list | tuple)
        and value
        and (torch.is_tensor(value[0]) or is_sparse(value[0]))
    ):
        values, increments, dims = zip(
            *(_with_rules(data, store, key, item) for item in value), strict=True
        )
        return values, increments, dims
    return value if isinstance(value, str) else Kept(value), None, None


def _increment(data: Any, store: Any, key: str, value: Any) -> Any:
    given = data.__inc__(key, value, store)
    increment = np.asarray(given.cpu() if torch.is_tensor(given) else given)
    if increment.size > 1 and increment.shape != (increment.size, 1):
        raise UnreadableError(
            f"__inc__ for {key!a} has shape {increment.shape}; "
            "give a number, or a column of one for each row"
        )
    return increment


def rebuilder(data: Any) -> Any:
    # Its attributes are dropped, so that the batch doesn't keep the first graph alive.
    blank = copy.copy(data)
    own_keys = frozenset(blank.stores[0]._mapping)
    unassigned = [
        store._key
        for store in blank.node_stores
        if len(store) > 0 and not store.can_infer_num_nodes
    ]
    if isinstance(blank, HeteroData) and own_keys.isdisjoint(("batch", "ptr")):
        unassigned.append(None)
    for store in blank.stores:
        store._mapping.clear()
    return functools.partial(_rebuild, blank, own_keys, unassigned)


@_cached
def _blank_batch(cls: Any) -> Any:
    """Making one inspects signatures, which takes longer than collating."""
    return Batch(_base_cls=cls)


def _stores(
    data: Any, own_keys: frozenset[str], items: dict[Any, Any]
) -> list[tuple[Any, Any, dict[str, Any]]]:
    """Each store of `data`, with its key and its items. `own_keys` name no node or edge type."""
    types = {
        key: own
        for key, own in items.items()
        if isinstance(own, dict) and key not in own_keys and isinstance(data, HeteroData)
    }
    whole = data._global_store if isinstance(data, HeteroData) else data._store
    rest = {key: value for key, value in items.items() if key not in types}
    return [(whole, None, rest), *((data[key], key, own) for key, own in types.items())]


def _as_lists(value: Any) -> Any:
    return list(value) if type(value) is tuple else value


def _rebuild(
    blank: Any,
    own_keys: frozenset[str],
    unassigned: list[str | None],
    items: dict[Any, Any],
    collated: Collated | None,
) -> Any:
    """PyG gives the node types in `unassigned` no `batch` or `ptr`, though it counts them."""
    is_batch = collated is not None and collated.is_graph
    data = copy.copy(_blank_batch(type(blank)) if is_batch else blank)
    slices: dict[Any, Any] = {}
    shifts: dict[Any, Any] = {}
    for store, store_key, own in _stores(data, own_keys, items):
        left_out = ("batch", "ptr") if is_batch and store_key in unassigned else ()
        for key, value in own.items():
            if not isinstance(key, Part) and key not in left_out:
                store._mapping[key] = (
                    _as_lists(value) if collated else _single(data, store, key, value)
                )
        if collated is not None and collated.is_graph:
            _describe(store, store_key, collated, slices, shifts)
    if collated is not None and collated.is_graph:
        data._num_graphs, data._slice_dict, data._inc_dict = collated.num_samples, slices, shifts
    return data


def _single(data: Any, store: Any, key: str, value: Any) -> Any:
    if key == "num_nodes":
        return int(value)
    is_stacked = (
        not _has_usual_rules(type(data))
        and torch.is_tensor(value)
        and data.__cat_dim__(key, value, store) is None
    )
    return value.squeeze(0) if is_stacked else _as_lists(value)


def _describe(store: Any, store_key: Any, collated: Collated, slices: Any, shifts: Any) -> None:
    """Records what PyG's own `to_data_list` needs."""
    prefix = ""
    if store_key is not None:
        prefix = ("__".join(store_key) if isinstance(store_key, tuple) else store_key) + "."
        slices, shifts = slices.setdefault(store_key, {}), shifts.setdefault(store_key, {})
    for key, value in store._mapping.items():
        if key == "num_nodes":
            store._num_nodes = value.tolist()
            store._mapping[key] = sum(store._num_nodes)
        elif not torch.is_tensor(value) or is_sparse(value) or prefix + key in collated.placements:
            slices[key], shifts[key] = _slices_and_shifts(value, prefix + key, collated)


def _slices_and_shifts(value: Any, path: str, collated: Collated) -> tuple[Any, Any]:
    count, placements = collated.num_samples, collated.placements
    if path in placements:
        _, extents, shifts = placements[path]
        offsets = np.arange(count + 1)
        if len(extents):
            np.cumsum(extents, out=offsets[1:])
        if len(shifts) != count:
            shifts = shifts.reshape(count, -1, 1) if len(shifts) else np.zeros(count, np.int64)
        return torch.from_numpy(offsets), torch.from_numpy(shifts)
    if f"{path}.layout" in placements and is_sparse(value):
        axis, extents, _ = placements[f"{path}.layout"]
        sizes = extents.reshape(count, 3)[:, [0, 1] if axis < 0 else [min(axis, 2)]]
        return torch.from_numpy(np.cumsum(np.pad(sizes, ((1, 0), (0, 0))), axis=0)), None
    if isinstance(value, Mapping):
        parts = {
            key: _slices_and_shifts(item, f"{path}.{key}", collated) for key, item in value.items()
        }
        return {key: part[0] for key, part in parts.items()}, {
            key: part[1] for key, part in parts.items()
        }
    if isinstance(value, Sequence) and any(name.startswith(f"{path}.0") for name in placements):
        pairs = [_slices_and_shifts(item, f"{path}.{i}", collated) for i, item in enumerate(value)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return torch.arange(count + 1), None
