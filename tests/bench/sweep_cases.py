"""Inputs that nothing was tuned for. Each is a function of the size that sets it apart."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import scipy.sparse
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate
from torch_geometric.data import Batch, HeteroData
from workloads import floats, tabular

import batchwire as bw


@dataclasses.dataclass(frozen=True)
class Case:
    batch_size: int
    make_sample: Callable[[np.random.Generator], object]
    strategy: bw.Strategy = bw.Stack()  # noqa: RUF009
    # What a user would do instead.
    reference: Callable[[list], object] = default_collate

    def groups(self, count):
        rng = np.random.default_rng(2)
        return [[self.make_sample(rng) for _ in range(self.batch_size)] for _ in range(count)]


def tensor(rng, *shape):
    return torch.from_numpy(floats(rng, *shape))


def single(size):
    return Case(1, lambda rng: {"x": tensor(rng, size), "y": int(rng.integers(10))})


def fields(count):
    names = [f"field_{i}" for i in range(count)]
    return Case(96, lambda rng: {name: tensor(rng, 7) for name in names})


def nested(depth):
    def sample(rng, level=depth):
        return (tensor(rng, 5), {"next": sample(rng, level - 2)}) if level > 2 else tensor(rng, 9)

    return Case(96, sample)


def strings(length):
    def sample(rng):
        letters = rng.integers(97, 123, rng.integers(length // 2, length), np.uint8)
        return {"text": letters.tobytes().decode(), "label": int(rng.integers(5))}

    return Case(512, sample)


def metadata(entries):
    keys = [f"key_{i}" for i in range(entries)]

    def sample(rng):
        values = {key: [int(rng.integers(99)), f"{rng.random()}"] for key in keys}
        return bw.Sample(tensor(rng, 50), values)

    def reference(samples):
        return torch.stack([s.data for s in samples]), [s.metadata for s in samples]

    return Case(96, sample, reference=reference)


def inputs(convert, size):
    def sample(rng):
        return {"a": convert(floats(rng, size)), "b": convert(rng.integers(99, size=(3, 11)))}

    return Case(200, sample)


def lists(size):
    def reference(samples):
        return {key: torch.tensor([sample[key] for sample in samples]) for key in samples[0]}

    def sample(rng):
        return {"a": rng.integers(9999, size=size).tolist(), "b": rng.integers(9, size=3).tolist()}

    return Case(200, sample, reference=reference)


def left_padding(longest):
    return Case(
        48,
        lambda rng: torch.from_numpy(rng.integers(9999, size=rng.integers(1, longest), dtype="i4")),
        bw.Pad(-1, side="left"),
        functools.partial(pad_sequence, batch_first=True, padding_value=-1, padding_side="left"),
    )


def padded_images(height):
    def reference(samples):
        batch = torch.zeros(len(samples), *map(max, *(s.shape for s in samples)))
        for slot, sample in zip(batch, samples, strict=True):
            slot[:, : sample.shape[1], : sample.shape[2]] = sample
        return batch

    def sample(rng):
        return tensor(rng, 3, rng.integers(height // 2, height), rng.integers(100, 200))

    return Case(12, sample, bw.Pad(), reference)


def stacked(dim, rows):
    reference = functools.partial(torch.stack, dim=dim)
    return Case(40, lambda rng: tensor(rng, rows, 24), bw.Stack(dim), reference)


def joined(rows):
    strategy, reference = bw.Concat(1, batch_idx=None), functools.partial(torch.cat, dim=1)
    return Case(40, lambda rng: tensor(rng, rows, rng.integers(1, 40)), strategy, reference)


def matrices(dim, join, size):
    def sample(rng):
        return scipy.sparse.random_array((size, size), density=6 / size, format="csr", rng=rng)

    return Case(24, sample, bw.SparseCat(dim), functools.partial(join, format="csr"))


def sparse_values(entries):
    size = (entries, entries)
    pattern = torch.stack([torch.arange(entries), torch.arange(entries).flip(0)])

    def matrix(indices, values):
        shape = (*size, values.shape[1])
        return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)

    def reference(samples):
        indices = samples[0]._indices()
        assert all(torch.equal(sample._indices(), indices) for sample in samples)
        return matrix(indices, torch.cat([sample._values() for sample in samples], 1))

    def sample(rng):
        return matrix(pattern.clone(), tensor(rng, entries, 3))

    return Case(24, sample, bw.SparseCat(2), reference)


def heterogeneous(nodes):
    def sample(rng):
        graph = HeteroData()
        counts = {kind: int(rng.integers(nodes // 2, nodes)) for kind in ("user", "item", "tag")}
        for kind, count in counts.items():
            graph[kind].x = tensor(rng, count, 8)
        for source, target in (("user", "item"), ("item", "tag"), ("user", "user")):
            ends = [rng.integers(counts[kind], size=nodes) for kind in (source, target)]
            graph[source, "to", target].edge_index = torch.from_numpy(np.stack(ends))
        return graph

    return Case(48, sample, bw.Graph(), Batch.from_data_list)


def conversion(source, target, size):
    def reference(samples):
        return torch.stack(samples).to(target)

    def sample(rng):
        return (tensor(rng, size) * 200).to(source)

    return Case(32, sample, bw.Stack(dtype=target), reference)


def entry(function, *arguments, size, num_batches):
    return functools.partial(function, *arguments), size, num_batches


# By name: the function, its usual size, and how many such batches outgrow the CPU's caches.
CASES = {
    "batches of 1": entry(single, size=1000, num_batches=12_000),
    "batches of 65,536": entry(lambda size: Case(size, tabular), size=65_536, num_batches=2),
    "200 fields": entry(fields, size=200, num_batches=6),
    "nested 30 deep": entry(nested, size=30, num_batches=60),
    "100 MB samples": entry(
        lambda size: Case(2, lambda rng: tensor(rng, size)), size=25_000_000, num_batches=2
    ),
    "strings": entry(strings, size=1000, num_batches=100),
    "heavy metadata": entry(metadata, size=40, num_batches=60),
    "NumPy inputs": entry(inputs, np.asarray, size=300, num_batches=150),
    "torch inputs": entry(inputs, torch.from_numpy, size=300, num_batches=150),
    "list inputs": entry(lists, size=300, num_batches=25),
    "left padding": entry(left_padding, size=3000, num_batches=200),
    "padding two axes": entry(padded_images, size=200, num_batches=20),
    "stacking on axis 1": entry(stacked, 1, size=300, num_batches=50),
    "stacking on the last axis": entry(stacked, -1, size=300, num_batches=50),
    "joining on axis 1": entry(joined, size=300, num_batches=60),
    "sparse rows": entry(matrices, 0, scipy.sparse.vstack, size=2000, num_batches=12),
    "sparse columns": entry(matrices, 1, scipy.sparse.hstack, size=2000, num_batches=12),
    "sparse diagonal": entry(matrices, (0, 1), scipy.sparse.block_diag, size=2000, num_batches=12),
    "sparse values": entry(sparse_values, size=5000, num_batches=16),
    "heterogeneous graphs": entry(heterogeneous, size=200, num_batches=30),
    **{
        f"{source} to {target}": entry(
            conversion, getattr(torch, source), getattr(torch, target), size=50_000, num_batches=24
        )
        for source, target in [
            ("uint8", "float32"),
            ("float32", "bfloat16"),
            ("float32", "float16"),
            ("int64", "int32"),
        ]
    },
}
