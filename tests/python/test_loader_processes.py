"""The DataLoader's memory and processes, and what happens when something fails."""

import contextlib
import gc
import itertools
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from loader_datasets import LARGE, Calling
from processes import wait_until
from support import segment_of, segments

import batchwire as bw

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

PERSISTENT = {"num_workers": 2, "persistent_workers": True}


def filled(index):
    return torch.full((LARGE,), float(index))


def is_intact(batch, step):
    return (batch.numpy() == [[2 * step], [2 * step + 1]]).all()


@pytest.fixture(autouse=True)
def leaves_nothing():
    """With no help from the garbage collector."""
    process = psutil.Process()

    def held():
        return set(process.children()), process.num_fds(), segments()

    gc.disable()
    before = held()
    yield
    after = held()
    gc.enable()
    assert after == before


@pytest.mark.parametrize(
    "collate_fn",
    [None, bw.Pad(), torch.stack, torch.utils.data.default_collate],
    ids=["default", "strategy", "function", "torch's default"],
)
def test_batches_are_read_in_place_in_recycled_memory(collate_fn):
    used = set()
    loader = bw.DataLoader(Calling(200, filled), 2, num_workers=2, collate_fn=collate_fn)
    for step, batch in enumerate(loader):
        assert is_intact(batch, step)
        used.add(segment_of(batch.numpy()))
    assert None not in used
    assert len(used) <= 8


def test_keeping_labels_does_not_keep_images():
    loader = bw.DataLoader(Calling(200, lambda i: (filled(i), i)), 2, num_workers=1)
    before = len(segments())
    labels = list(map(lambda batch: batch[1], loader))  # noqa: C417
    assert torch.cat(labels).tolist() == list(range(200))
    assert len(segments()) == before


def test_view_keeps_its_batch_while_others_are_recycled():
    batches = enumerate(bw.DataLoader(Calling(200, filled), 2, num_workers=1))
    view = next(batches)[1][1, 5:].numpy()
    assert all(is_intact(batch, step) for step, batch in batches)
    assert (view == 1).all()


@pytest.mark.parametrize("source", ["dataset", "cache", "reused output"])
def test_changing_a_batch_affects_no_other(source):
    kept = []

    def collate(samples):
        if source == "dataset":
            return samples[0]
        if source == "cache" and kept:
            return kept[0]
        kept.append(bw.default_collate(samples))
        if source == "reused output" and len(kept) > 1:
            kept[-2].fill_(5)
        return kept[-1]

    held = []
    for batch in bw.DataLoader([filled(1)] * 30, num_workers=1, collate_fn=collate):
        assert (batch == 1).all()
        held.append(batch.fill_(len(held)))
    assert [batch.unique().tolist() for batch in held] == [[step] for step in range(30)]


def test_batch_held_at_a_fork_is_not_recycled_under_the_child():
    batches = iter(bw.DataLoader(Calling(100, filled), 2, num_workers=1))
    held = [next(batches)]
    go = torch.multiprocessing.Event()
    child = iter(bw.DataLoader(Calling(1, lambda _: go.wait(60) and held[0]), None, num_workers=1))
    held.clear()
    assert all(is_intact(batch, step) for step, batch in enumerate(batches, 1))
    go.set()
    assert is_intact(next(child), 0)


def test_2000_batches_are_intact_with_few_descriptors_and_a_small_dev_shm():
    source = f"""
import torch, batchwire as bw
class Filled(torch.utils.data.Dataset):
    def __getitem__(self, i):
        return torch.full(({LARGE},), float(i)), i
torch.multiprocessing.set_start_method("fork")
batches = list(bw.DataLoader(Filled(), 2, sampler=range(4000), num_workers=2))
print(sum((x.numpy().T == [2 * i, 2 * i + 1]).all() for i, (x, _) in enumerate(batches)))
"""
    script = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && ulimit -n 1024 && exec "$0" -c "$1"'
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.call([*unshare, "true"]) != 0:
        pytest.skip("this user may not make a mount namespace")
    command = [*unshare, "sh", "-c", script, sys.executable, source]
    assert subprocess.check_output(command, timeout=100) == b"2000\n"


def test_break_stops_workers_even_in_a_dataset_that_is_stuck():
    for batch in bw.DataLoader(
        Calling(9, lambda i: time.sleep(600 * i) or filled(i)), num_workers=2
    ):
        assert (batch == 0).all()
        break


def test_persistent_workers_last_as_long_as_their_loader():
    loader = bw.DataLoader(Calling(2, lambda _: os.getpid()), None, **PERSISTENT)
    pids = list(loader)
    assert list(loader) == pids
    assert len({os.getpid(), *pids}) == 3
    del loader
    assert not any(map(psutil.pid_exists, pids))


def raised_by(iterator):
    """The type and the text, as pytest.raises would keep the iterator in a cycle."""
    try:
        for _ in iterator:
            pass
    except BaseException as error:
        return type(error), str(error)
    pytest.fail("nothing was raised")


def test_exception_arrives_in_its_turn_with_its_traceback():
    def divide_by_distance_from_3(index):
        return 6 // (3 - index)

    batches = iter(bw.DataLoader(Calling(6, divide_by_distance_from_3), None, num_workers=2))
    assert list(itertools.islice(batches, 3)) == [2, 3, 6]
    kind, text = raised_by(batches)
    assert kind is ZeroDivisionError
    assert "in divide_by_distance_from_3\n    return 6 // (3 - index)" in text
    assert list(batches) == [-6, -3]


def raise_local_type(_):
    class LocalError(Exception):
        pass

    raise LocalError("of its own")


@pytest.mark.parametrize(
    ("options", "expected", "message"),
    [
        ({"worker_init_fn": lambda _: int("x")}, ValueError, "invalid literal"),
        ({"collate_fn": raise_local_type}, RuntimeError, "LocalError: of its own"),
        ({"collate_fn": lambda _: (i for i in ())}, TypeError, "cannot pickle 'generator'"),
        ({"sampler": [0, 1, 2, 7]}, bw.CollateError, "(sample 1 is dataset[7], sample 0 is"),
        ({"collate_fn": bw.Pad(size=2**42)}, bw.Error, "use smaller batches or less padding"),
    ],
    ids=["init", "unpicklable exception", "unpicklable batch", "bad sample", "huge batch"],
)
def test_other_failures_in_a_worker_reach_the_trainer(options, expected, message):
    samples = [torch.ones(1 + (i == 7)) for i in range(8)]
    kind, text = raised_by(bw.DataLoader(samples, 2, num_workers=1, **options))
    assert kind is expected
    assert message in text


@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL"),
        (lambda: os._exit(0), "exit code is 0"),
    ],
    ids=["killed", "exited"],
)
def test_dead_worker_is_an_error_even_while_another_is_awaited(die, message, tmp_path):
    mended = tmp_path / "mended"

    def load(index):
        if not mended.exists():
            return die() if index == 1 else time.sleep(600)
        return index

    loader = bw.DataLoader(Calling(4, load), None, **PERSISTENT)
    batches = iter(loader)
    kind, text = raised_by(batches)
    assert (issubclass(kind, RuntimeError), issubclass(kind, bw.Error)) == (True, True)
    assert "worker 1" in text
    assert message in text
    assert "anew" in raised_by(batches)[1]
    mended.touch()
    assert list(loader) == [0, 1, 2, 3]


def test_timeout_is_an_error_that_can_be_waited_out():
    go = torch.multiprocessing.Event()
    batches = iter(
        bw.DataLoader(Calling(2, lambda _: go.wait(60)), None, num_workers=1, timeout=0.5)
    )
    kind, text = raised_by(batches)
    assert (issubclass(kind, RuntimeError), issubclass(kind, TimeoutError)) == (True, True)
    assert "timed out after 0.5 seconds" in text
    go.set()
    assert list(batches) == [True, True]


TRAINER = """
import os, sys, time
import batchwire as bw

class Stuck:
    def __getitem__(self, index):
        return os.getpid() if index < 2 else time.sleep(600)

if __name__ == "__main__":
    options = {"sampler": range(9), "num_workers": 2, "multiprocessing_context": sys.argv[1]}
    batches = iter(bw.DataLoader(Stuck(), None, **options))
    try:
        print(next(batches), next(batches), flush=True)
        next(batches)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        sys.stdin.read()
"""


@contextlib.contextmanager
def stuck_trainer(directory, method):
    script = directory / "trainer.py"
    script.write_text(TRAINER)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, script, method]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as trainer:
        try:
            workers = [psutil.Process(int(pid)) for pid in trainer.stdout.readline().split()]
            assert len(workers) == 2
            yield trainer, workers
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(trainer.pid, signal.SIGKILL)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctrl_c_stops_the_workers_quietly(tmp_path):
    with stuck_trainer(tmp_path, "fork") as (trainer, workers):
        wait_until(lambda: psutil.Process(trainer.pid).status() == psutil.STATUS_SLEEPING)
        os.killpg(trainer.pid, signal.SIGINT)
        assert trainer.stdout.readline() == "interrupted\n"
        assert all(map(is_gone, workers))
        assert trainer.communicate(timeout=30) == ("", "")


@pytest.mark.parametrize("method", ["fork", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_killed_trainer_leaves_no_worker(tmp_path, method):
    with stuck_trainer(tmp_path, method) as (trainer, _):
        descendants = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()
        wait_until(lambda: all(map(is_gone, descendants)))
