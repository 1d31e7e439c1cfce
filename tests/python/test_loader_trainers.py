"""Runs the DataLoader's page with Lightning, Accelerate and the Hugging Face Trainer."""

import json
import os
import re
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

PRELUDE = """
import inspect, json, os
import torch, batchwire as bw

torch.multiprocessing.set_start_method("fork")

class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return 48

    def __getitem__(self, index):
        is_ours = any("_loader/worker" in frame.filename for frame in inspect.stack(0))
        return {"input_ids": torch.full((1 + index % 5,), index), "is_ours": is_ours}

dataset = Tokens()
seen = []

def step(batch):
    assert batch["is_ours"].all()
    seen.append(batch["input_ids"][:, 0].tolist())

def report():
    with open(f"seen-{os.environ.get('LOCAL_RANK', 0)}.json", "w") as file:
        json.dump(seen, file)
"""


def example(heading):
    page = (ROOT / "docs/dataloader.md").read_text()
    return re.search(f"### {heading}\n.*?```python\n(.*?)```", page, re.S)[1]


def run(directory, *parts, launcher=()):
    """Returns the samples of each rank's batches."""
    (directory / "train.py").write_text("\n".join([PRELUDE, *parts, "report()"]))
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    subprocess.run(
        [sys.executable, *launcher, "train.py"], cwd=directory, env=env, check=True, timeout=280
    )
    return [json.loads(file.read_text()) for file in sorted(directory.glob("seen-*.json"))]


def assert_two_epochs_are_shared(ranks, count):
    assert len(ranks) == count
    steps = 48 // 8 // count
    epochs = [
        [index for batches in ranks for batch in batches[start : start + steps] for index in batch]
        for start in (0, steps)
    ]
    assert [len(batches) for batches in ranks] == [2 * steps] * count
    assert list(map(sorted, epochs)) == [list(range(48))] * 2
    assert epochs[0] != epochs[1]


def test_lightning_shards_it_across_two_ranks(tmp_path):
    model = """
import lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch):
        step(batch)
        return self.weight * batch["input_ids"].float().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self):
        report()

model = Model()
"""
    assert_two_epochs_are_shared(run(tmp_path, model, example("Lightning")), 2)


def test_accelerate_shards_it_across_two_ranks(tmp_path):
    setup = "import accelerate\naccelerator = accelerate.Accelerator(cpu=True)"
    loop = "for _ in range(2):\n    for batch in loader:\n        step(batch)"
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    ranks = run(tmp_path, setup, example("Accelerate"), loop, launcher=launcher)
    assert_two_epochs_are_shared(ranks, 2)


def test_hugging_faces_trainer_trains_from_it(tmp_path):
    setup = """
import transformers

class Model(torch.nn.Linear):
    def forward(self, input_ids, is_ours):
        step({"input_ids": input_ids, "is_ours": is_ours})
        return {"loss": self.weight.sum() * input_ids.float().mean()}

model = Model(1, 1)
args = transformers.TrainingArguments(
    "out", num_train_epochs=2, dataloader_num_workers=2, use_cpu=True, save_strategy="no"
)
"""
    assert_two_epochs_are_shared(run(tmp_path, setup, example("Hugging Face Trainer")), 1)


def test_lightning_trains_from_a_loader_with_no_length(tmp_path):
    source = """
import lightning

class Model(lightning.LightningModule):
    def train_dataloader(self):
        return bw.DataLoader(dataset, num_workers=2, collate_fn=bw.Pad(), max_tokens=20)

    def training_step(self, batch):
        step(batch)

    def configure_optimizers(self):
        return None

lightning.Trainer(accelerator="cpu", max_epochs=2).fit(Model())
"""
    (batches,) = run(tmp_path, source)
    assert sorted(index for batch in batches for index in batch) == sorted([*range(48)] * 2)
    assert max(map(len, batches)) > 1
