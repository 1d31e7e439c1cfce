"""The packages, as a user installs them."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(1200)

ROOT = Path(__file__).parents[2]
(WHEEL,) = ROOT.glob("dist/*.whl")
# Each has a gRPC, a Protobuf or an Abseil of its own, and uses it.
NEIGHBOURS = {
    "torch": "import torch; assert torch.ones(2).sum() == 2",
    "tensorflow-cpu": "import tensorflow as tf; assert tf.train.Example().ByteSize() == 0",
    "grpcio": "import grpc, concurrent.futures as f; grpc.server(f.ThreadPoolExecutor())",
    "pyarrow": "import pyarrow.flight as f; f.FlightServerBase('grpc://127.0.0.1:0').shutdown()",
}
ROUND_TRIP = """
import batchwire as bw
with bw.Server(metrics="127.0.0.1:0") as server:
    (batch,) = bw.Client(server.address).batches([[1], [2, 3]], bw.Spec(bw.Pad(), 2))
    assert batch.data.tolist() == [[1, 0], [2, 3]]
"""
README = """
import doctest, pathlib, subprocess, sys
command = [pathlib.Path(sys.executable).with_name("batchwire"), "serve", "--listen=127.0.0.1:0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    address = server.stdout.readline().split()[-1]
    text = open(sys.argv[1]).read().replace("127.0.0.1:50051", address).replace("```", "")
    examples = doctest.DocTestParser().get_doctest(text, {}, "", "", 0)
    failed, tried = doctest.DocTestRunner().run(examples)
    for pid in ("self", server.pid):
        print(open(f"/proc/{pid}/maps").read())
    server.terminate()
assert tried > 0 and failed == 0
"""


class Environment:
    def __init__(self, directory):
        self._directory = directory
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)

    def run(self, *arguments):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self._directory / "bin/python", *arguments]
        return subprocess.check_output(command, cwd=self._directory, env=env, text=True)

    def install(self, *packages):
        self.run("-m", "pip", "install", "--quiet", "--no-compile", *packages)

    def run_readme(self):
        """Returns the libraries that the client and the server had loaded."""
        maps = self.run("-c", README, ROOT / "README.md")
        return {Path(word) for word in maps.split() if ".so" in word}


@pytest.fixture(scope="module")
def with_wheel(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("wheel"))
    environment.install(WHEEL)
    return environment


@pytest.fixture(scope="module")
def with_neighbours(with_wheel):
    with_wheel.install(*NEIGHBOURS, f"--group={ROOT}/pyproject.toml:tensorflow")
    return with_wheel


def test_wheel_runs_the_readme_without_the_systems_grpc(with_wheel):
    names = ("libgrpc", "libprotobuf", "libabsl", "libprometheus")
    loaded = [path for path in with_wheel.run_readme() if path.name.startswith(names)]
    assert {path.parent.name for path in loaded} == {"batchwire.libs"}


def test_wheel_has_types():
    assert {"batchwire/py.typed", "batchwire/_native.pyi"} <= set(zipfile.ZipFile(WHEEL).namelist())


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_module_works_beside_others(with_neighbours, neighbour, order):
    steps = [ROUND_TRIP, NEIGHBOURS[neighbour]][:: 1 if order == "before" else -1]
    assert with_neighbours.run("-c", "\n".join([*steps, *steps, "print('done')"])) == "done\n"


def test_sdist_has_every_file_that_git_has():
    (sdist,) = ROOT.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {name.split("/", 1)[1] for name in archive.getnames()}
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    assert set(tracked) <= names
    assert not any(name.startswith("build/") or "node_modules" in name for name in names)


def test_install_through_git_runs_the_readme(tmp_path):
    environment = Environment(tmp_path)
    environment.install(f"git+file://{ROOT}")
    assert any(
        path.is_relative_to(tmp_path) and "_native" in path.name
        for path in environment.run_readme()
    )
