"""SparseCat against torch_sparse. It runs in that library's own environment."""

import functools

import torch
import torch_sparse
from harness import compare_calls

import batchwire as bw


def matrix(size, trailing=()):
    places = torch.randperm(size * size)[: 8 * size]
    value = torch.rand(len(places), *trailing)
    return torch_sparse.SparseTensor(
        row=places // size, col=places % size, value=value, sparse_sizes=(size, size)
    )


def with_one_pattern(copy):
    first = matrix(300, (1,))
    return [copy(first).set_value(torch.rand(first.nnz(), 1), layout="coo") for _ in range(64)]


def narrow_each(batch):
    tensor, sizes = batch
    starts = torch.tensor([0, *sizes]).cumsum(0).tolist()
    return [
        tensor.narrow(0, start, size).narrow(1, start, size)
        for start, size in zip(starts, sizes, strict=False)
    ]


def narrow_quarters(batch):
    tensor, sizes = batch
    return narrow_each((tensor, [sum(sizes[i : i + 16]) for i in range(0, 64, 16)]))


torch.manual_seed(0)
groups = [[matrix(size) for size in torch.randint(100, 501, (64,)).tolist()] for _ in range(16)]
for name, dim, own, target in [
    ("diagonal", (0, 1), groups, 3),
    ("rows", 0, groups, 1),
    ("columns", 1, groups, 1),
    ("values", 2, [with_one_pattern(torch_sparse.SparseTensor.clone) for _ in range(16)], 1),
    ("values, shared indices", 2, [with_one_pattern(lambda same: same) for _ in range(16)], 1),
]:
    ours, peer = bw.SparseCat(dim), functools.partial(torch_sparse.cat, dim=dim)
    assert ours(own[0]) == peer(own[0])
    compare_calls(f"sparse, {name}", 64, (ours, own), "torch_sparse.cat", (peer, own), target)

# The least that the diagonal could cost: its arrays end to end, with no adapter, check or shift.
arrays = [[each.coo() for each in group] for group in groups]
diagonal = functools.partial(torch_sparse.cat, dim=(0, 1))
bare_copy = bw.Concat(batch_idx=None), arrays
compare_calls("sparse, a bare copy", 64, bare_copy, "torch_sparse.cat", (diagonal, groups), None)

batches = [bw.collate(group, bw.SparseCat()) for group in groups]
sized = [
    (batch.data, [each.size(0) for each in group])
    for batch, group in zip(batches, groups, strict=True)
]
assert batches[0].unbatch() == narrow_each(sized[0])
compare_calls(
    "unbatch, sparse",
    64,
    (bw.Batch.unbatch, batches),
    "torch_sparse.narrow",
    (narrow_each, sized),
    1,
)
assert [part.data for part in batches[0].split(4)] == narrow_quarters(sized[0])
compare_calls(
    "split, sparse",
    64,
    (lambda batch: batch.split(4), batches),
    "torch_sparse.narrow",
    (narrow_quarters, sized),
    1,
)
