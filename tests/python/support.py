import contextlib
import importlib
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from grpc_tools import protoc
from processes import PROGRAM

import batchwire as bw

ROOT = Path(__file__).parents[2]


@contextlib.contextmanager
def serving(*flags, env=None):
    """Runs `batchwire serve`, and gives the process an `address`."""
    command = [PROGRAM, "serve", *flags]
    env = {**os.environ, "BATCHWIRE_LISTEN": "127.0.0.1:0", **(env or {})}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            process.address = process.stdout.readline().removeprefix("listening on ").strip()
            yield process
        finally:
            process.kill()


def import_stock_client(out):
    """Generates grpcio's stubs in the directory `out`, and returns the module that uses them."""
    protos = sorted(map(str, (ROOT / "proto/batchwire").rglob("*.proto")))
    includes = [f"-I{ROOT / 'proto'}", f"-I{Path(protoc.__file__).parent / '_proto'}"]
    assert (
        protoc.main(["", *includes, f"--python_out={out}", f"--grpc_python_out={out}", *protos])
        == 0
    )
    bw.__path__.append(str(out / "batchwire"))
    return importlib.import_module("stock_client")


def run_python(source, *arguments, **options):
    """Returns what the program prints, which must end well and say nothing on stderr."""
    command = [sys.executable, "-c", source, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def segments(pid="self"):
    """The addresses and inodes of a process's shared memory."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    found = re.findall(r"^(\w+)-(\w+) \S+ \S+ \S+ (\d+) +/memfd:batchwire", maps, re.M)
    return {range(int(start, 16), int(end, 16)): inode for start, end, inode in found}


def segment_of(array):
    return next((inode for span, inode in segments().items() if array.ctypes.data in span), None)


def bits(tensor):
    if isinstance(tensor, torch.Tensor):
        return (
            tensor.flatten()
            .clone(memory_format=torch.contiguous_format)
            .view(torch.uint8)
            .numpy()
            .tobytes()
            if tensor.numel()
            else b""
        )
    return tensor.tobytes()


def assert_same(actual, expected):
    """The same types throughout, and tensors that are equal bit for bit."""
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray | torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert bits(actual) == bits(expected), f"{actual} != {expected}"
    elif isinstance(expected, Mapping):
        assert list(actual) == list(expected)
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs)
    else:
        assert actual == expected
