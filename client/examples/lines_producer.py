"""Sends its share of the lines of Python's standard library: `lines_producer.py ADDRESS INDEX`.

lines_trainer.py has the commands for the whole job.
"""

import itertools
import random
import sys
import sysconfig
from pathlib import Path

import numpy as np
from connecting import connect

NUM_PRODUCERS = 2
NUM_EPOCHS = 2
NUM_LINES = 10_007  # A prime, so no number of ranks or size of batch divides it.


def read_lines() -> list[bytes]:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = (line for file in files for line in file.read_bytes().splitlines() if line.strip())
    return list(itertools.islice(lines, NUM_LINES))


def produce(address: str, index: int) -> None:
    share = read_lines()[index::NUM_PRODUCERS]
    # With no spec, this waits for the trainer to create the session.
    with connect(address).session("lines").producer(index) as producer:
        for epoch in range(NUM_EPOCHS):
            random.Random(epoch).shuffle(share)
            for line in share:
                producer.send({"text": np.frombuffer(line, np.uint8)})
            producer.end_epoch()


if __name__ == "__main__":
    produce(sys.argv[1], int(sys.argv[2]))
