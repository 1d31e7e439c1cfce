import multiprocessing
import signal

import pytest
from hypothesis import HealthCheck, settings
from support import import_stock_client, serving

import batchwire as bw

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Workers that don't fork take seconds to import torch. Some tests ask for those.
multiprocessing.set_start_method("fork")

# A shell's background job ignores Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server():
    """A `batchwire serve` process that all tests share, so each also shows that it carries on."""
    with serving() as process:
        yield process
        assert process.poll() is None


@pytest.fixture(scope="session")
def local_server(tmp_path_factory):
    """The same, on a socket."""
    socket = tmp_path_factory.mktemp("local") / "socket"
    with serving("--socket", socket, env={"BATCHWIRE_LISTEN": ""}) as process:
        yield process
        assert process.poll() is None


def connect(request):
    fixture = {"grpc": "server", "local": "local_server"}.get(request.param)
    return bw.Client(fixture and request.getfixturevalue(fixture).address)


@pytest.fixture(scope="session", params=["embedded", "grpc", "local"])
def client(request):
    return connect(request)


@pytest.fixture(scope="session", params=["in process", "embedded", "grpc"])
def collate(request):
    """bw.collate, or the same through a server."""
    if request.param == "in process":
        return bw.collate
    client = connect(request)

    def through_server(samples, strategy=bw.Stack(), framework=None):  # noqa: B008
        spec = bw.Spec(strategy, batch_size=1_000_000)
        (batch,) = client.batches(samples, spec, framework=framework)
        return batch

    return through_server


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    return import_stock_client(tmp_path_factory.mktemp("stubs"))
