"""bw.DataLoader against torch's. As a program it runs the rows that need torch_sparse."""

import functools
import io
import itertools
import multiprocessing
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from harness import compare, print_row, rate
from in_process import METHODS, STACK, TARGETS, torch_pool
from torch.utils.data import DataLoader
from workloads import WORKLOADS, checksum, read

import batchwire as bw

# Otherwise each worker would import torch and unpickle the pool, on both sides.
multiprocessing.set_start_method("fork", force=True)

SPARSE_PYTHON = Path(__file__).parents[2] / "build/torch-sparse/bin/python"
OUR_WORKERS = 2
TORCH_WORKERS = (1, 2, 4)
FIRST_BATCH_ROUNDS = 21


class Repeated(torch.utils.data.Dataset):
    def __init__(self, pool, transform=None):
        self.pool, self.transform, self.length = pool, transform, 2**40

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        sample = self.pool[index % len(self.pool)]
        return self.transform(sample) if self.transform else sample


def dense(name):
    """A dataset, a batch size, each side's collate_fn, and what gives a batch's dict of tensors."""
    strategy, reference, _ = METHODS.get(name, STACK)
    ours = strategy if name in METHODS else None
    return Repeated(torch_pool(name)), WORKLOADS[name].batch_size, ours, reference, dict


def same_function(name):
    dataset, size, _, reference, tensors = dense(name)

    def function(samples):
        return reference(samples)

    return dataset, size, function, function, tensors


def graphs():
    from structured import graph_groups
    from torch_geometric.data import Batch

    dataset = Repeated(list(itertools.chain(*graph_groups())))
    return dataset, 256, bw.Graph(), Batch.from_data_list, lambda batch: batch.to_dict()


def sparse():
    import torch_sparse

    def matrix(size):
        places = torch.randperm(size * size)[: 8 * size]
        row, col, value = places // size, places % size, torch.rand(8 * size)
        return torch_sparse.SparseTensor(row=row, col=col, value=value, sparse_sizes=(size, size))

    torch.manual_seed(0)
    dataset = Repeated([matrix(size) for size in torch.randint(100, 501, (1024,)).tolist()])
    peer = functools.partial(torch_sparse.cat, dim=(0, 1))
    return dataset, 64, bw.SparseCat(), peer, lambda batch: dict(enumerate(batch.coo()))


def jpeg():
    from PIL import Image

    def encoded(rng):
        coarse = Image.fromarray(rng.integers(256, size=(47, 63, 3), dtype=np.uint8))
        file = io.BytesIO()
        coarse.resize((500, 375)).save(file, "JPEG", quality=90)
        return file.getvalue(), int(rng.integers(1000))

    def decode(sample):
        pixels = np.array(Image.open(io.BytesIO(sample[0])).resize((224, 224), Image.BILINEAR))
        return {"image": torch.from_numpy(pixels).permute(2, 0, 1), "label": sample[1]}

    rng = np.random.default_rng(0)
    return Repeated([encoded(rng) for _ in range(256)], decode), 64, None, None, dict


def flowing(loader, tensors):
    """After a pass over the pool, as a worker copies each page of it that it first refers to."""
    batches = map(tensors, loader)
    for batch in itertools.islice(batches, min(len(loader.dataset.pool) // loader.batch_size, 256)):
        read(batch)
    return rate(batches, loader.batch_size)


def whole_epoch(loader, tensors):
    """For batches so slow that those made ahead would distort a rate."""
    loader.dataset.length = 24 * loader.batch_size
    start = time.perf_counter()
    for batch in loader:
        read(tensors(batch))
    return len(loader.dataset) / (time.perf_counter() - start)


def steady(row, workload, target, torch_workers=TORCH_WORKERS, measure=flowing):
    dataset, size, ours, theirs, tensors = workload()
    our_workers = min(OUR_WORKERS, max(torch_workers))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        loaders = [
            bw.DataLoader(dataset, size, num_workers=our_workers, collate_fn=ours),
            *(DataLoader(dataset, size, num_workers=n, collate_fn=theirs) for n in torch_workers),
        ]
        assert len({checksum(tensors(next(iter(loader)))) for loader in loaders[:2]}) == 1
        contender, *peers = (functools.partial(measure, loader, tensors) for loader in loaders)
        compare(row, contender, "torch's DataLoader", peers, target)


def first_batch(row, workload):
    """From iter() until the first batch has been read, as 1 / seconds."""
    dataset, size, ours, theirs, tensors = workload()

    def starts_per_second(cls, collate_fn, num_workers):
        loader = cls(dataset, size, num_workers=num_workers, collate_fn=collate_fn)
        start = time.perf_counter()
        batches = iter(loader)
        read(tensors(next(batches)))
        return 1 / (time.perf_counter() - start)

    runs = [
        (
            starts_per_second(bw.DataLoader, ours, OUR_WORKERS),
            starts_per_second(DataLoader, theirs, OUR_WORKERS),
        )
        for _ in range(FIRST_BATCH_ROUNDS)
    ]
    our_rate, peer_rate = map(statistics.median, zip(*runs, strict=True))
    ratio = our_rate / peer_rate
    verdict = f"1x, {'met' if ratio >= 1 else 'MISSED'}"
    print_row(
        row, f"{our_rate:.1f}", "torch's DataLoader", f"{peer_rate:.1f}", f"{ratio:.2f}x", verdict
    )


def in_sparse_environment(row):
    subprocess.run([SPARSE_PYTHON, __file__, row], check=True)


def named(name, workload=dense):
    return functools.partial(workload, name)


SPARSE_ROWS = {
    "loader, sparse": (steady, sparse, 4),
    "first batch, sparse": (first_batch, sparse),
}
ROWS = [
    (row, functools.partial(run, row, *arguments))
    for row, run, *arguments in [
        *((f"loader, {n}", steady, named(n), 2 if n == "tabular" else 5) for n in TARGETS),
        ("loader, graphs", steady, graphs, 4),
        ("loader, sparse", in_sparse_environment),
        ("loader, JPEG", steady, jpeg, 1, TORCH_WORKERS, whole_epoch),
        *((f"loader, {n}", steady, named(n), None) for n in WORKLOADS if n not in TARGETS),
        *(
            (f"same function, {n}", steady, named(n, same_function), None)
            for n in ("image", "tokens")
        ),
        *((f"no workers, {n}", steady, named(n), None, [0]) for n in ("image", "tabular")),
        *((f"first batch, {n}", first_batch, named(n)) for n in TARGETS),
        ("first batch, graphs", first_batch, graphs),
        ("first batch, sparse", in_sparse_environment),
        ("first batch, JPEG", first_batch, jpeg),
    ]
]

if __name__ == "__main__":
    run, *arguments = SPARSE_ROWS[sys.argv[1]]
    run(sys.argv[1], *arguments)
