"""Runs one of the peers, in its own environment.

`drive.py PEER` serves. `drive.py PEER WORKLOAD ADDRESS` prints a batch's checksum, and then a rate
for each setting that it is given on a line of its input.
"""

import contextlib
import importlib
import os
import sys

from harness import rate
from workloads import WORKLOADS, checksum


def drive(peer, name, address):
    workload = WORKLOADS[name]
    client = peer.Client(workload, address)
    print(checksum(next(client.batches(1))), flush=True)
    for setting in sys.stdin:
        # Closing stops the peer's work, which must not go on while the other side is timed.
        with contextlib.closing(client.batches(int(setting))) as batches:
            measured = rate(batches, workload.batch_size, share=getattr(peer, "SHARE", 1))
        print(measured, flush=True)


if __name__ == "__main__":
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
    peer = importlib.import_module(f"peers.{sys.argv[1]}")
    drive(peer, *sys.argv[2:]) if sys.argv[2:] else peer.serve()
