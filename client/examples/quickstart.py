"""Streams the lines of Python's standard library through a server, as padded batches of bytes."""

import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import batchwire as bw

LIBRARY = Path(sysconfig.get_path("stdlib"))
BATCH_SIZE = 256


def lines(files: list[Path]) -> Iterator[bw.Sample]:
    for file in files:
        name = str(file.relative_to(LIBRARY))
        for number, line in enumerate(file.read_bytes().splitlines(), start=1):
            yield bw.Sample({"text": np.frombuffer(line, np.uint8)}, {"file": name, "line": number})


def show(batch: bw.Batch) -> None:
    print(
        f"batch {batch.step}: text {batch['text'].dtype}{list(batch['text'].shape)}, which begins"
    )
    for text, length, where in zip(
        batch["text"][:3], batch["lengths"], batch.metadata, strict=False
    ):
        print(f"    {where['file']}:{where['line']}  {text[:length].tobytes()[:60]!r}")


def stream(address: str) -> None:
    files = sorted(path for path in LIBRARY.rglob("*.py") if "site-packages" not in path.parts)
    places = {str(file.relative_to(LIBRARY)): place for place, file in enumerate(files, start=1)}
    spec = bw.Spec(bw.Pad(lengths="lengths"), batch_size=BATCH_SIZE)
    start = time.perf_counter()
    num_lines = num_bytes = 0
    for batch in bw.Client(address).batches(lines(files), spec):
        num_lines += batch.num_samples
        num_bytes += int(batch["lengths"].sum())
        if batch.step < 2:
            show(batch)
        elif batch.step % 400 == 0:
            done = places[batch.metadata[-1]["file"]] / len(files)
            print(f"{done:4.0%} of {len(files):,} files, {num_lines:,} lines", flush=True)
    seconds = time.perf_counter() - start
    rate = num_lines / seconds
    print(f"{num_lines:,} lines, {num_bytes:,} bytes, in {seconds:.1f} s: {rate:,.0f} a second")


def main() -> None:
    program = shutil.which("batchwire", path=sysconfig.get_path("scripts")) or "batchwire"
    command = [program, "serve", "--listen", "127.0.0.1:0", "--log-level", "warning"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            announcement = server.stdout.readline() if server.stdout else ""
            if not announcement:
                sys.exit("the server did not start")
            print(f"batchwire serve (process {server.pid}): {announcement}", end="")
            stream(announcement.split()[-1])
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
