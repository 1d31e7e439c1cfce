"""Adapters for torch.sparse, scipy.sparse and torch_sparse."""

import importlib
import sys
from typing import Any

import numpy as np

from batchwire._parts import (
    COL,
    COLCOUNT,
    COLPTR,
    COLS,
    CSC2CSR,
    CSR2CSC,
    LAYOUT,
    ROW,
    ROWCOUNT,
    ROWPTR,
    ROWS,
    VALUES,
    Part,
    UnreadableError,
)

Parts = dict[Part, Any]

_COO, _CSR, _CSC, _SORTED = 1, 2, 3, 4
_INDEX_PARTS = {_COO: (ROW, COL), _CSR: (ROWPTR, COL), _CSC: (COLPTR, ROW)}
_STORAGE = {
    ROW: "row",
    COL: "col",
    ROWPTR: "rowptr",
    COLPTR: "colptr",
    VALUES: "value",
    ROWCOUNT: "rowcount",
    COLCOUNT: "colcount",
    CSR2CSC: "csr2csc",
    CSC2CSR: "csc2csr",
}
_PRIVATE_STORAGE = [(part, f"_{name}") for part, name in _STORAGE.items()]


def _parts(layout: int, shape: Any, major: Any, minor: Any, values: Any) -> Parts:
    first, second = _INDEX_PARTS[layout]
    return {
        LAYOUT: layout,
        ROWS: shape[0],
        COLS: shape[1],
        first: major,
        second: minor,
        VALUES: values,
    }


def torch_parts(tensor: Any) -> Parts | None:
    """None for a dense tensor."""
    torch = sys.modules["torch"]
    layout = tensor.layout
    if layout in (torch.sparse_bsr, torch.sparse_bsc):
        raise UnreadableError("block layouts cannot be collated; convert it with to_sparse_coo()")
    if layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        return None
    if tensor.dim() - tensor.dense_dim() != 2:
        raise UnreadableError("a sparse tensor needs exactly two sparse axes; reshape it")
    if layout is torch.sparse_coo:
        indices = tensor._indices()
        # Torch is slow to make a view of each row.
        row, col = indices.numpy() if indices.is_cpu else indices.unbind()
        return _parts(_COO, tensor.shape, row, col, tensor._values())
    if layout is torch.sparse_csr:
        return _parts(
            _CSR, tensor.shape, tensor.crow_indices(), tensor.col_indices(), tensor.values()
        )
    return _parts(_CSC, tensor.shape, tensor.ccol_indices(), tensor.row_indices(), tensor.values())


def rebuild_torch(parts: Parts, _: object) -> Any:
    torch = importlib.import_module("torch")
    arrays = {part: torch.as_tensor(parts[part]) for part in _STORAGE if part in parts}
    values = arrays[VALUES]
    size = (parts[ROWS], parts[COLS], *values.shape[1:])
    if parts[LAYOUT] == _COO:
        indices = torch.stack([arrays[ROW], arrays[COL]])
        return torch.sparse_coo_tensor(indices, values, size, check_invariants=False)
    layout, major, minor = (
        (torch.sparse_csr, ROWPTR, COL)
        if parts[LAYOUT] == _CSR
        else (torch.sparse_csc, COLPTR, ROW)
    )
    return torch.sparse_compressed_tensor(
        arrays[major], arrays[minor], values, size, layout=layout, check_invariants=False
    )


def scipy_parts(matrix: Any) -> Parts:
    if matrix.ndim != 2:
        raise UnreadableError("a sparse array needs exactly two axes; reshape it")
    if matrix.format in ("csr", "csc"):
        pointers, indices, values = matrix.indptr, matrix.indices, matrix.data
        # SciPy may keep spare room after the last entry.
        if not (end := pointers.item(-1)) == len(indices) == len(values):
            indices, values = indices[:end], values[:end]
        layout = _CSR if matrix.format == "csr" else _CSC
        return _parts(layout, matrix.shape, pointers, indices, values)
    matrix = matrix.tocoo()
    return _parts(_COO, matrix.shape, matrix.row, matrix.col, matrix.data)


def rebuild_scipy(family: str, parts: Parts, _: object) -> Any:
    """`family` is "array" or "matrix". SciPy has neither on a GPU, so there it gives torch's."""
    if getattr(parts[VALUES], "is_cuda", False):
        return rebuild_torch(parts, None)
    sparse = importlib.import_module("scipy.sparse")
    arrays = {part: np.asarray(parts[part]) for part in _STORAGE if part in parts}
    shape = (parts[ROWS], parts[COLS])
    if parts[LAYOUT] == _COO:
        return getattr(sparse, f"coo_{family}")((arrays[VALUES], (arrays[ROW], arrays[COL])), shape)
    name, major, minor = ("csr", ROWPTR, COL) if parts[LAYOUT] == _CSR else ("csc", COLPTR, ROW)
    return getattr(sparse, f"{name}_{family}")(
        (arrays[VALUES], arrays[minor], arrays[major]), shape
    )


def torch_sparse_parts(tensor: Any) -> Parts:
    storage = tensor.storage.__dict__
    rows, cols = storage["_sparse_sizes"]
    parts = {LAYOUT: _SORTED, ROWS: rows, COLS: cols}
    for part, name in _PRIVATE_STORAGE:
        if (array := storage[name]) is not None:
            parts[part] = array
    return parts


def rebuild_torch_sparse(parts: Parts, _: object) -> Any:
    torch, library = sys.modules["torch"], importlib.import_module("torch_sparse")
    arrays = {
        name: torch.as_tensor(parts[part]) for part, name in _STORAGE.items() if part in parts
    }
    storage = library.SparseStorage(
        **arrays, sparse_sizes=(parts[ROWS], parts[COLS]), is_sorted=True, trust_data=True
    )
    return library.SparseTensor.from_storage(storage)


def rebuild_any(parts: Parts, _: object) -> Any:
    """For a sparse tensor that no sample in this process was the model for."""
    if parts[LAYOUT] == _SORTED:
        importlib.import_module("torch")
        return rebuild_torch_sparse(parts, None)
    if isinstance(parts[VALUES], np.ndarray) and parts[VALUES].ndim == 1:
        return rebuild_scipy("array", parts, None)
    return rebuild_torch(parts, None)
