"""bw.DataLoader against torch's. As a program it runs the rows that need torch_sparse."""

import contextlib
import functools
import io
import itertools
import multiprocessing
import subprocess
import sys
import time
import warnings

import numpy as np
import peers
import torch
from harness import BUILD, Endless, best_of, compare, rate, with_threads
from in_process import METHODS, STACK, TARGETS, expected_checksum, torch_pool
from torch.utils.data import DataLoader
from workloads import WORKLOADS, checksum, read

import batchwire as bw

SPARSE_PYTHON = BUILD / "torch-sparse/bin/python"
OUR_WORKERS = 2
TORCH_WORKERS = (1, 2, 4)
FIRST_BATCH_ROUNDS = 21


def dense(name):
    """A dataset, a batch size, each side's collate_fn, and what gives a batch's dict of tensors."""
    strategy, reference, _ = METHODS.get(name, STACK)
    ours = strategy if name in METHODS else None
    return Endless(torch_pool(name)), WORKLOADS[name].batch_size, ours, reference, dict


def same_function(name):
    dataset, size, _, reference, tensors = dense(name)

    def function(samples):
        return reference(samples)

    return dataset, size, function, function, tensors


def graphs():
    from structured import graph_groups
    from torch_geometric.data import Batch

    dataset = Endless(list(itertools.chain(*graph_groups())))
    return dataset, 256, bw.Graph(), Batch.from_data_list, lambda batch: batch.to_dict()


def sparse():
    import torch_sparse

    def matrix(size):
        places = torch.randperm(size * size)[: 8 * size]
        row, col, value = places // size, places % size, torch.rand(8 * size)
        return torch_sparse.SparseTensor(row=row, col=col, value=value, sparse_sizes=(size, size))

    torch.manual_seed(0)
    dataset = Endless([matrix(size) for size in torch.randint(100, 501, (1024,)).tolist()])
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
    return Endless([encoded(rng) for _ in range(256)], decode), 64, None, None, dict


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

    contender = functools.partial(starts_per_second, bw.DataLoader, ours, OUR_WORKERS)
    peer = functools.partial(starts_per_second, DataLoader, theirs, OUR_WORKERS)
    compare(row, contender, "torch's DataLoader", [peer], 1, FIRST_BATCH_ROUNDS)


def our_best(name):
    """With or without workers, for peers that have their choice of threads or processes too."""
    dataset, size, strategy, _, tensors = dense(name)
    loaders = [bw.DataLoader(dataset, size, num_workers=n, collate_fn=strategy) for n in (0, 2)]
    return best_of([functools.partial(flowing, loader, tensors) for loader in loaders])


def spdl(row, name):
    from spdl.pipeline import PipelineBuilder

    dataset, size, _, reference, _ = dense(name)

    def fetch(first):
        return reference([dataset[index] for index in range(first, first + size)])

    def run(threads):
        stages = PipelineBuilder().add_source(itertools.count(0, size))
        stages = stages.pipe(fetch, concurrency=threads, output_order="input").add_sink(2)
        pipeline = stages.build(num_threads=threads)
        with pipeline.auto_stop():
            return rate(iter(pipeline), size)

    settings = [each for n in (1, 2) for each in with_threads(functools.partial(run, n))]
    compare(row, our_best(name), "SPDL", settings, 2)


def ray_data(row, name):
    with contextlib.ExitStack() as stack:
        settings = peers.start("ray_data", (4, 16), stack, name, expected_checksum(name))
        compare(row, our_best(name), "Ray Data", settings, 2)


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
        *((f"threads, {n}", spdl, n) for n in ("image", "tabular", "tokens")),
        *((f"tasks, {n}", ray_data, n) for n in ("image", "tabular", "tokens")),
        *((f"first batch, {n}", first_batch, named(n)) for n in TARGETS),
        ("first batch, graphs", first_batch, graphs),
        ("first batch, sparse", in_sparse_environment),
        ("first batch, JPEG", first_batch, jpeg),
    ]
]

if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    run, *arguments = SPARSE_ROWS[sys.argv[1]]
    run(sys.argv[1], *arguments)
