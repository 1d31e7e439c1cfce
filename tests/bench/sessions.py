"""Named sessions on a server process: their speed, how it scales, and how good the batches are."""

import contextlib
import functools
import itertools
import subprocess
import threading

import numpy as np
import peers
from harness import PROGRAMS, compare, print_row, rate, running, verdict
from servers import SERVE
from workloads import WORKLOADS, checksum, read, tokens

import batchwire as bw

SCALE = PROGRAMS / "scale_bench"


@contextlib.contextmanager
def streaming(address, spec, pieces, method):
    """Batches of `pieces`, which a thread sends without end through this method of a producer."""
    session = bw.Client(address).session("bench", spec)

    def produce():
        with contextlib.suppress(bw.Error), session.producer() as producer:
            any(map(getattr(producer, method), itertools.cycle(pieces)))

    thread = threading.Thread(target=produce)
    with session.consumer() as consumer:
        thread.start()
        yield (batch.data for batch in consumer)
        session.delete()
    thread.join()


def stream_rate(address, spec, pieces, method="send_many", read=read):
    with streaming(address, spec, pieces, method) as batches:
        return rate(batches, spec.batch_size, read)


def cut(columns, size):
    count = len(next(iter(columns.values())))
    return [
        {name: column[i : i + size] for name, column in columns.items()}
        for i in range(0, count, size)
    ]


def send_many(row):
    workload = WORKLOADS["tabular"]
    spec, columns = bw.Spec(bw.Stack(), workload.batch_size), workload.columns()
    expected = checksum(cut(columns, spec.batch_size)[0])
    pieces = cut(columns, 256)
    with contextlib.ExitStack() as stack:
        _, address = stack.enter_context(running(*SERVE))
        with streaming(address, spec, pieces, "send_many") as batches:
            assert checksum(next(batches)) == expected
        peer = peers.start("flight", (256,), stack, "tabular", expected)
        compare(
            row, functools.partial(stream_rate, address, spec, pieces), "Arrow Flight", peer, 1.5
        )


def scale(row, workload, *members):
    def run(*members):
        arguments = map(str, (2, *members))
        return float(subprocess.check_output([SCALE, workload, address, *arguments]))

    with running(*SERVE) as (_, address):
        compare(
            row,
            functools.partial(run, *members),
            "one stream",
            [lambda: run(1, 1, 1)],
            0.7,
            rounds=3,
        )


def tenfold(row, **larger):
    """In bytes a second."""

    def contender(batch_size=256, fields=4, elements=256):
        count = 2**25 // (fields * elements)
        pieces = cut({f"f{i}": np.ones((count, elements), np.float32) for i in range(fields)}, 64)
        spec = bw.Spec(bw.Stack(), batch_size)
        return lambda: stream_rate(address, spec, pieces) * fields * elements * 4

    with running(*SERVE) as (_, address):
        compare(row, contender(**larger), "the smaller, in bytes/s", [contender()], 0.77)


def batch_sizes(strategy, **options):
    """Each rank's padded and real tokens in each step, over an epoch of 200,000 samples."""
    rng = np.random.default_rng(1)
    spec = bw.Spec(strategy, **options)
    session = bw.Client().session("quality", spec)
    with session.producer() as producer:
        for _ in range(200_000):
            producer.send(np.ones(len(tokens(rng)["input_ids"]), np.int8))
    consumers = [session.consumer(rank) for rank in range(spec.world_size)]
    steps = zip(*consumers, strict=True)
    return np.array([[(b.data.size, b.data.sum()) for b in step] for step in steps]).T


def print_quality(row, text, target, is_met):
    print_row(row, "", "", "", text, verdict(target, is_met) if target else "")


def padding(row, target, **options):
    padded, real = batch_sizes(bw.Pad(), **options).sum((1, 2))
    print_quality(row, f"{1 - real / padded:.1%}", target, real / padded >= 0.95)


def fill(row, rows):
    padded, real = batch_sizes(bw.Pack(4096), batch_size=rows).sum((1, 2))
    print_quality(row, f"{real / padded:.2%}", "99%", real / padded >= 0.99)


def balance(row, strategy, **options):
    padded, real = batch_sizes(strategy, world_size=8, **options)
    cost = padded if isinstance(strategy, bw.Pad) else real
    ratios = cost.max(0) / cost.mean(0)
    text = f"{ratios.mean():.3f}; 99% of steps {np.quantile(ratios, 0.99):.3f}"
    print_quality(row, text, "1.05", ratios.mean() <= 1.05)


def entry(row, function, *arguments, **options):
    return row, functools.partial(function, row, *arguments, **options)


ROWS = [
    entry("session, send_many of 256", send_many),
    *(
        entry(f"scale, {workload}, {name}", scale, workload, *members)
        for workload in ("tabular", "tokens", "image")
        for name, members in {"256 to 8": (1, 256, 8), "200 sessions": (200, 1, 1)}.items()
    ),
    entry("tenfold batch size", tenfold, batch_size=2560),
    entry("tenfold fields", tenfold, fields=40),
    entry("tenfold sample size", tenfold, elements=2560),
    entry("quality, padding, no buckets", padding, None, batch_size=64),
    entry("quality, padding, auto", padding, "5%", batch_size=64, buckets="auto"),
    entry(
        "quality, padding, auto, 8 ranks",
        padding,
        "5%",
        batch_size=64,
        buckets="auto",
        world_size=8,
    ),
    entry("quality, fill, 1 row", fill, 1),
    entry("quality, fill, 8 rows", fill, 8),
    entry("quality, ranks, auto", balance, bw.Pad(), batch_size=64, buckets="auto"),
    entry("quality, ranks, auto, max_tokens", balance, bw.Pad(), max_tokens=16_384, buckets="auto"),
    entry("quality, ranks, max_tokens", balance, bw.Pad(), max_tokens=16_384),
    entry("quality, ranks, batch_size", balance, bw.Pad(), batch_size=64),
    entry("quality, ranks, Concat", balance, bw.Concat(), batch_size=64),
    entry("quality, ranks, Pack", balance, bw.Pack(4096), batch_size=4),
]
