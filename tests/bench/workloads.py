"""Seeded pools of samples, each larger than the CPU's caches. Only NumPy is needed."""

import dataclasses
import zlib
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Workload:
    batch_size: int
    num_batches: int
    make_sample: Callable[[np.random.Generator], dict]

    def pool(self):
        rng = np.random.default_rng(0)
        return [self.make_sample(rng) for _ in range(self.batch_size * self.num_batches)]

    def columns(self):
        """The pool, as an array for each field."""
        pool = self.pool()
        return {name: np.array([sample[name] for sample in pool]) for name in pool[0]}


def floats(rng, *shape):
    return rng.random(shape, dtype=np.float32)


def image(rng, shape=(3, 224, 224)):
    return {
        "image": rng.integers(256, size=shape, dtype=np.uint8),
        "label": int(rng.integers(1000)),
    }


def tabular(rng):
    return {
        "dense": floats(rng, 13),
        "ids": rng.integers(1 << 40, size=26),
        "label": rng.random(),
        "weight": rng.random(),
    }


def tokens(rng):
    length = int(np.clip(rng.lognormal(5.5, 0.8), 8, 2048))
    return {
        "input_ids": rng.integers(50_000, size=length),
        "targets": rng.integers(50_000, size=length),
    }


def audio(rng):
    return {"features": floats(rng, rng.integers(200, 1601), 80)}


def points(rng):
    count = rng.integers(5000, 50_001)
    return {"positions": floats(rng, count, 3), "features": floats(rng, count, 4)}


WORKLOADS = {
    "image": Workload(64, 16, image),
    "tabular": Workload(1024, 128, tabular),
    "tokens": Workload(64, 256, tokens),
    "audio": Workload(32, 16, audio),
    "points": Workload(16, 12, points),
    # These have no targets. They show whether the loader's speed holds for other shapes and sizes.
    "tiny batches": Workload(4, 16384, tabular),
    "video": Workload(4, 6, lambda rng: image(rng, (16, 3, 384, 384))),
}


def checksum(batch):
    """Of a dict of arrays: their names, dtypes, shapes and bytes."""
    total = 0
    for name in sorted(batch):
        array = np.ascontiguousarray(batch[name])
        total = zlib.crc32(array, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total))
    return total


def read(batch):
    """Reads a byte from each page of a dict of arrays."""
    for value in batch.values():
        array = value.numpy() if hasattr(value, "numpy") else value
        array.reshape(-1).data.cast("B")[::4096].tobytes()
