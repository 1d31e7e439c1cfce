"""Graphs, packing, unbatch and split, in process."""

import functools
import itertools
import os
import subprocess
from pathlib import Path

import torch
from harness import BUILD, compare_calls
from in_process import torch_pool
from tensordict import TensorDict
from torch_geometric.data import Batch, Data
from transformers import DataCollatorWithFlattening
from workloads import checksum

import batchwire as bw


def grouped(pool, size):
    return [pool[i : i + size] for i in range(0, len(pool), size)]


@functools.cache
def graph_groups():
    generator = torch.Generator().manual_seed(0)
    sizes = torch.randint(10, 51, (256 * 64,), generator=generator).tolist()
    pool = [
        Data(torch.rand(n, 16), torch.randint(n, (2, 2 * n)), torch.rand(2 * n, 4), torch.rand(1))
        for n in sizes
    ]
    return grouped(pool, 256)


def graphs(row):
    ours, groups = bw.Graph(), graph_groups()
    assert checksum(ours(groups[0]).to_dict()) == checksum(
        Batch.from_data_list(groups[0]).to_dict()
    )
    compare_calls(row, 256, (ours, groups), "from_data_list", (Batch.from_data_list, groups), 5)


def packing(row, as_lists):
    pool = [
        {"input_ids": s["input_ids"].tolist() if as_lists else s["input_ids"]}
        for s in torch_pool("tokens")
    ]
    groups = grouped(pool, 64)
    strategy, peer = bw.Pack(style="hf"), DataCollatorWithFlattening(return_flash_attn_kwargs=True)

    def ours(group):
        return bw.collate(group, strategy, framework="torch").data

    assert checksum(ours(groups[0])) == checksum(peer(groups[0]))
    compare_calls(row, 64, (ours, groups), "HF flattening", (peer, groups), 3)


def undo_graphs(row, splits):
    ours = [bw.collate(group, bw.Graph()) for group in graph_groups()]
    theirs = [Batch.from_data_list(group) for group in graph_groups()]
    assert checksum(ours[0].unbatch()[7].to_dict()) == checksum(theirs[0][7].to_dict())
    if splits:

        def peer(batch):
            return [Batch.from_data_list(batch[start : start + 64]) for start in range(0, 256, 64)]

        compare_calls(
            row, 256, (lambda batch: batch.split(4), ours), "PyG, slicing", (peer, theirs), 1
        )
    else:
        compare_calls(
            row, 256, (bw.Batch.unbatch, ours), "to_data_list", (Batch.to_data_list, theirs), 1
        )


def undo_stacked(row, name, size, splits):
    ours = [bw.collate(group) for group in itertools.islice(grouped(torch_pool(name), size), 16)]
    theirs = [TensorDict(batch.data, size) for batch in ours]
    assert checksum(ours[0].unbatch()[7]) == checksum(theirs[0][7].to_dict())
    if splits:
        compare_calls(
            row,
            size,
            (lambda batch: batch.split(4), ours),
            "TensorDict.chunk",
            (lambda batch: batch.chunk(4), theirs),
            1,
        )
    else:
        compare_calls(
            row,
            size,
            (bw.Batch.unbatch, ours),
            "TensorDict.unbind",
            (lambda batch: batch.unbind(0), theirs),
            1,
        )


def sparse(row):
    script = Path(__file__).with_name("sparse.py")
    # Otherwise the peer is several times slower whenever glibc happens to give its pages back.
    tunables = f"glibc.malloc.mmap_threshold={32 << 20}:glibc.malloc.trim_threshold={1 << 30}"
    environment = os.environ | {"GLIBC_TUNABLES": tunables}
    subprocess.run([BUILD / "torch-sparse/bin/python", script], check=True, env=environment)


ROWS = [
    (row, functools.partial(run, row, *arguments))
    for row, run, *arguments in [
        ("graphs", graphs),
        ("sparse", sparse),
        ("packing tensors", packing, False),
        ("packing lists", packing, True),
        ("unbatch, graphs", undo_graphs, False),
        ("split, graphs", undo_graphs, True),
        ("unbatch, tabular", undo_stacked, "tabular", 1024, False),
        ("split, tabular", undo_stacked, "tabular", 1024, True),
        ("unbatch, image", undo_stacked, "image", 64, False),
        ("split, image", undo_stacked, "image", 64, True),
    ]
]
