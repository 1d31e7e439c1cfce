"""Host samples to a batch on the GPU against torch, and the kernel against a device copy."""

import functools
import itertools

import torch
from harness import compare, print_heading, rate, with_threads
from in_process import METHODS, STACK, torch_pool
from torch_geometric.data import Batch, Data
from workloads import WORKLOADS, checksum

import batchwire as bw

TARGETS = {"image": 1, "tabular": 1, "tokens": 2, "audio": 2, "points": 1, "graphs": 2, "sparse": 2}


def graph(n):
    return Data(
        torch.rand(n, 16), torch.randint(n, (2, 2 * n)), torch.rand(2 * n, 4), torch.rand(1)
    )


def matrix(n):
    places = torch.randperm(n * n)[: 8 * n]
    indices = torch.stack([places // n, places % n])
    return torch.sparse_coo_tensor(indices, torch.rand(8 * n), (n, n)).coalesce().to_sparse_csr()


def block_diagonal(matrices):
    """The arrays of `torch_sparse.cat(dim=(0, 1))`, which isn't built for current torch."""
    pointers, columns, values = [torch.zeros(1, dtype=torch.int64)], [], []
    num_entries = num_columns = 0
    for each in matrices:
        pointers.append(each.crow_indices()[1:] + num_entries)
        columns.append(each.col_indices() + num_columns)
        values.append(each.values())
        num_entries += values[-1].shape[0]
        num_columns += each.shape[1]
    return {"rowptr": torch.cat(pointers), "col": torch.cat(columns), "value": torch.cat(values)}


def workload(name):
    """The samples of each batch, our strategy, and the peer's function."""
    torch.manual_seed(0)
    if name == "graphs":
        sizes = torch.randint(10, 51, (64, 256)).tolist()
        return [list(map(graph, group)) for group in sizes], bw.Graph(), Batch.from_data_list
    if name == "sparse":
        sizes = torch.randint(100, 501, (32, 64)).tolist()
        return [list(map(matrix, group)) for group in sizes], bw.SparseCat(), block_diagonal
    pool, size = torch_pool(name), WORKLOADS[name].batch_size
    return [pool[i : i + size] for i in range(0, len(pool), size)], *METHODS.get(name, STACK)[:2]


def tensors_of(batch):
    if torch.is_tensor(batch):
        return {"rowptr": batch.crow_indices(), "col": batch.col_indices(), "value": batch.values()}
    return batch if isinstance(batch, dict) else batch.to_dict()


def rate_on_gpu(function, groups):
    """Each side may have one batch in flight while it makes the next."""
    in_flight = [torch.cuda.Event()]

    def read(_):
        in_flight.pop().synchronize()
        in_flight.append(torch.cuda.current_stream().record_event())

    return rate(map(function, itertools.cycle(groups)), len(groups[0]), read)


def rate_of_gpu_work(word, function, inputs, batch_size):
    """Counts only the time that the GPU spends on work with `word` in its name."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for each in inputs:
            function(each)
            torch.cuda.synchronize()
    times = [event.time_range.elapsed_us() for event in profile.events() if word in event.name]
    assert len(times) == len(inputs), f"the profiler saw {word} {len(times)} times"
    return len(inputs) * batch_size / (sum(times) / 1e6)


def run(name):
    groups, strategy, reference = workload(name)

    def ours(group):
        return bw.collate(group, strategy, device="cuda").data

    def peer(group):
        tensors = tensors_of(reference(group)).items()
        return {key: value.pin_memory().to("cuda", non_blocking=True) for key, value in tensors}

    fetched = {key: value.cpu() for key, value in tensors_of(ours(groups[0])).items()}
    assert checksum(fetched) == checksum(tensors_of(reference(groups[0])))
    settings = with_threads(functools.partial(rate_on_gpu, peer, groups))
    our_rate = functools.partial(rate_on_gpu, ours, groups)
    compare(f"to the GPU, {name}", our_rate, "torch, pinned", settings, TARGETS[name])

    groups, size = groups[:12], len(groups[0])
    sizes = [sum(each.nbytes for each in tensors_of(ours(group)).values()) for group in groups]
    sources = [torch.randint(256, (each,), dtype=torch.uint8, device="cuda") for each in sizes]
    kernel = functools.partial(rate_of_gpu_work, "RunTiles", ours, groups, size)
    copy = functools.partial(rate_of_gpu_work, "Memcpy DtoD", torch.clone, sources, size)
    compare(f"kernel, {name}", kernel, "device copy", [copy], 0.7)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    print_heading("Workload", "Samples/s", "Peer", "Samples/s", "Ratio", "Target")

    for name in TARGETS:
        run(name)
