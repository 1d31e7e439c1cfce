"""Ray Data's tasks fetch and collate samples, as a loader's workers do."""

import functools
import logging
import os

import numpy as np
import ray

# Of the usual time, as its batches come in bursts.
SHARE = 4


def collate(samples):
    if "input_ids" not in samples[0]:
        return {key: np.array([sample[key] for sample in samples]) for key in samples[0]}
    lengths = np.array([len(sample["input_ids"]) for sample in samples])
    batch = {"mask": np.arange(lengths.max()) < lengths[:, None]}
    for key in samples[0]:
        batch[key] = np.zeros(batch["mask"].shape, np.int64)
        batch[key][batch["mask"]] = np.concatenate([sample[key] for sample in samples])
    return batch


@functools.cache
def pool_of(workload):
    """Each worker makes its own, once."""
    return workload.pool()


def fetch(workload, ids):
    """A row for each batch, so that Ray neither cuts nor joins them."""
    pool, size = pool_of(workload), workload.batch_size
    batches = [collate(pool[first : first + size]) for first in ids["id"] * size % len(pool)]
    return {key: [batch[key] for batch in batches] for key in batches[0]}


class Client:
    def __init__(self, workload, address):
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["PYTHONPATH"] = os.path.dirname(os.path.dirname(__file__))
        options = {"include_dashboard": False, "log_to_driver": False, "logging_level": "error"}
        ray.init(_node_ip_address=address, **options)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_options.preserve_order = True
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        self._workload = workload

    def batches(self, batches_per_task):
        tasks = 800
        ids = ray.data.range(tasks * batches_per_task, override_num_blocks=tasks)
        blocks = ids.map_batches(functools.partial(fetch, self._workload), batch_size=None)
        for block in blocks.iter_batches(batch_size=None):
            for row in zip(*block.values(), strict=True):
                yield dict(zip(block, row, strict=True))
