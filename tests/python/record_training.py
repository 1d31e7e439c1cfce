"""Runs a trainer unchanged, and saves what it saw: `record_training.py OUT SCRIPT ARGUMENTS...`.

OUT/RANK gets a pickle of its batches, and of the weights and gradients of every 20th step.
"""

import os
import pickle
import runpy
import sys
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_pre_hook

import batchwire as bw

take_batch = bw.Consumer.__next__
taken, trained, updates = [], [], {}


def record_batch(consumer):
    taken.append(take_batch(consumer))
    return taken[-1]


def record_step(optimizer, *_):
    if len(trained) % 20 == 0:
        (group,) = optimizer.param_groups
        updates[len(trained)] = [(each.data.clone(), each.grad.clone()) for each in group["params"]]
    trained.append(taken.pop())


if __name__ == "__main__":
    _, out, *sys.argv = sys.argv
    bw.Consumer.__next__ = record_batch
    register_optimizer_step_pre_hook(record_step)
    sys.path.append(str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
    Path(out, os.environ.get("RANK", "0")).write_bytes(pickle.dumps((trained, updates)))
