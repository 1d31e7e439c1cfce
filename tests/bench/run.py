"""Prints our rate, the peer's and the ratio. Arguments choose the rows whose names hold them."""

import importlib
import multiprocessing
import os
import sys

import harness

MODULES = (
    *("in_process", "structured", "over_grpc", "against_echo", "sessions", "transports", "loaders"),
    *("sweep", "growth"),
)


def main(words):
    # Otherwise each of a loader's workers would import torch and unpickle the pool, on both sides.
    multiprocessing.set_start_method("fork")
    # Those workers don't use grpcio, which would hold up each fork.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    harness.print_heading("Workload", "Samples/s", "Peer", "Samples/s", "Ratio", "Target")
    with harness.AT_EXIT:
        for module in MODULES:
            for name, run in importlib.import_module(module).ROWS:
                if any(word in name for word in words or [""]):
                    run()


if __name__ == "__main__":
    main(sys.argv[1:])
