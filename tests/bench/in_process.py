"""bw.collate against torch's own functions, on torch tensors."""

import functools

import numpy as np
import torch
from harness import compare_calls
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate
from workloads import WORKLOADS, checksum, read

import batchwire as bw


def pad_with_mask(samples):
    batch = {key: pad_sequence([s[key] for s in samples], batch_first=True) for key in samples[0]}
    key = next(iter(batch))
    lengths = torch.tensor([s[key].shape[0] for s in samples])
    batch["mask"] = torch.arange(batch[key].shape[1]) < lengths[:, None]
    return batch


def cat_with_index(samples):
    batch = {key: torch.cat([s[key] for s in samples]) for key in samples[0]}
    key = next(iter(batch))
    batch["batch_idx"] = torch.cat([torch.full(s[key].shape[:1], i) for i, s in enumerate(samples)])
    return batch


STACK = (bw.Stack(), default_collate, "default_collate")
PAD = (bw.Pad(mask="mask"), pad_with_mask, "pad_sequence")
CONCAT = (bw.Concat(), cat_with_index, "torch.cat")
METHODS = {"tokens": PAD, "audio": PAD, "points": CONCAT}
TARGETS = {"image": 1, "tabular": 2, "tokens": 3, "audio": 1, "points": 1}


@functools.lru_cache(maxsize=1)
def torch_pool(name):
    return [
        {key: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for key, v in sample.items()}
        for sample in WORKLOADS[name].pool()
    ]


def expected_checksum(name):
    """Of the workload's first batch."""
    _, reference, _ = METHODS.get(name, STACK)
    return checksum(reference(torch_pool(name)[: WORKLOADS[name].batch_size]))


def run(name):
    strategy, reference, peer_name = METHODS.get(name, STACK)
    size = WORKLOADS[name].batch_size
    pool = torch_pool(name)
    groups = [pool[i : i + size] for i in range(0, len(pool), size)]
    assert checksum(bw.collate(groups[0], strategy).data) == checksum(reference(groups[0]))

    ours = (lambda group: bw.collate(group, strategy).data), groups
    row = f"in process, {name}"
    compare_calls(row, size, ours, peer_name, (reference, groups), TARGETS.get(name), read)


ROWS = [(f"in process, {name}", functools.partial(run, name)) for name in TARGETS]
