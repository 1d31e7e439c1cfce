"""Trains a byte-level language model on two ranks, from lines that other processes send.

    batchwire serve &
    python lines_producer.py 127.0.0.1:50051 0 &
    python lines_producer.py 127.0.0.1:50051 1 &
    torchrun --nproc-per-node 2 lines_trainer.py 127.0.0.1:50051

Meanwhile, `batchwire sessions --watch` shows who waits for whom.
"""

import sys

import torch
import torch.distributed as dist
from connecting import connect
from torch import nn

import batchwire as bw

NUM_PRODUCERS = 2
NUM_EPOCHS = 2
CONTEXT = 8  # The bytes that a prediction sees.


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Embedding(256, 16),
        nn.Flatten(-2),
        nn.Linear(CONTEXT * 16, 128),
        nn.GELU(),
        nn.Linear(128, 256),
    )


def summed_loss(model: nn.Module, batch: bw.Batch) -> torch.Tensor:
    text, mask = batch["text"].long(), batch["mask"]
    contexts = nn.functional.pad(text, (CONTEXT, -1)).unfold(1, CONTEXT, 1)
    return nn.functional.cross_entropy(model(contexts[mask]), text[mask], reduction="sum")


def train(address: str, rank: int, world_size: int) -> None:
    model = nn.parallel.DistributedDataParallel(make_model())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    spec = bw.Spec(
        bw.Pad(mask="mask"),
        max_tokens=2048,
        buckets="auto",
        shuffle_buffer=1000,
        producers=NUM_PRODUCERS,
        world_size=world_size,
    )
    with connect(address).session("lines", spec).consumer(rank, framework="torch") as consumer:
        for epoch in range(NUM_EPOCHS):
            losses = []
            # Every rank gets as many steps, so none is left waiting in a collective.
            for batch in consumer:
                loss = summed_loss(model, batch)
                totals = torch.stack([loss.detach(), batch["mask"].sum()])
                dist.all_reduce(totals)
                total_loss, total_bytes = totals.tolist()
                # DDP averages ranks. This makes each byte weigh the same, whichever rank has it.
                (loss * world_size / total_bytes).backward()
                optimizer.step()
                optimizer.zero_grad()
                losses.append(total_loss / total_bytes)
            if rank == 0:
                print(f"epoch {epoch}: {len(losses)} steps, loss {sum(losses) / len(losses):.3f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(sys.argv[1], dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()
