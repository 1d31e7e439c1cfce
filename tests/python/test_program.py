"""The batchwire program, and bw.Server."""

import itertools
import queue
import signal
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support import PROGRAM, serving

import batchwire as bw

SPEC = bw.Spec(bw.Stack(), 2)


def run(*arguments):
    result = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=30)
    return result.returncode, result.stdout + result.stderr


def works(address):
    return next(bw.Client(address).batches([1, 2], SPEC)).data.tolist() == [1, 2]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_shutdown_delivers_what_was_accepted_and_exits_cleanly(stop):
    source = queue.Queue()
    with serving("--drain=0.2") as server, grpc.insecure_channel(server.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING
        # The batch closes only when the second sample, which doesn't fit in it, has been accepted.
        samples = itertools.chain([1, 2], iter(source.get, None))
        client = bw.Client(server.address, reconnect=0)
        batches = client.batches(samples, bw.Spec(bw.Stack(), max_bytes=12))
        assert next(batches).data.tolist() == [1]
        server.send_signal(stop)
        assert next(batches).data.tolist() == [2]
        with pytest.raises(bw.UnavailableError, match="shutting down"):
            next(batches)
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert server.wait(30) == 0
    source.put(None)


def test_stalled_client_cannot_hold_up_shutdown():
    with serving("--drain=0.2") as server:
        batches = bw.Client(server.address).batches(itertools.repeat(bytes(30_000_000)), SPEC)
        next(batches)
        server.terminate()
        assert server.wait(30) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--listen", "0.0.0.0:0"], "--insecure"),
        (["serve", "--listen", "nowhere"], "HOST:PORT"),
        (["serve", "--max-memory", "lots"], '--max-memory is "lots"'),
        (["serve", "--max-memory"], "needs a value"),
        (["serve", "--colour"], "not a flag"),
        (["dance"], "unknown command"),
    ],
)
def test_bad_command_line_is_explained(arguments, message):
    code, output = run(*arguments)
    assert code == 2
    assert message in output


def test_help_gives_the_loopback_default_and_the_variables():
    code, output = run("--help")
    assert code == 0
    assert "--listen 127.0.0.1:50051" in output
    assert "BATCHWIRE_MAX_MEMORY" in output


def test_flag_overrides_its_variable(tmp_path):
    env = {"BATCHWIRE_LISTEN": f"unix:{tmp_path}/variable"}
    with serving(env=env) as first, serving("--listen", f"unix:{tmp_path}/flag", env=env) as second:
        assert (first.address, second.address) == (
            f"unix:{tmp_path}/variable",
            f"unix:{tmp_path}/flag",
        )
        assert works(first.address)


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/socket"])
def test_second_server_cannot_take_an_address(tmp_path, listen):
    with bw.Server(listen.format(tmp_path)) as first:
        code, output = run("serve", "--listen", first.address)
        assert code == 1
        assert first.address.removeprefix("unix:") in output
        assert works(first.address)
    with pytest.raises(bw.UnavailableError):
        works(first.address)


def test_socket_of_a_killed_server_can_be_used_again(tmp_path):
    for _ in range(2):
        with serving("--listen", f"unix:{tmp_path}/socket") as server:
            assert works(server.address)
