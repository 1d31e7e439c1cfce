"""What is particular to local:PATH. The `client` fixture runs the common contract on it."""

import contextlib
import fcntl
import itertools
import mmap
import os
import queue
import signal
import socket
import stat
import struct
import subprocess
import sys

import numpy as np
import psutil
import pytest
from processes import wait_until
from support import PROGRAM, run_python, segment_of, segments, serving

import batchwire as bw

MIB = 2**20
SPEC = bw.Spec(bw.Stack(), 2)
# Two of these make a batch that is lent.
LENGTH = 10_000
# The records of core/wire/local_socket.h.
RECORD = struct.Struct("=IIQ")
HELLO, END, FRAME, BYTES, STAGED, TAKEN, RINGS, SEGMENT, LENT = range(9)


@pytest.fixture
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("local") / "socket"


def serving_on(path, *flags):
    return serving("--socket", path, *flags, env={"BATCHWIRE_LISTEN": ""})


def works(address):
    return next(bw.Client(address).batches([1, 2], SPEC)).data.tolist() == [1, 2]


def counting(count=None, length=LENGTH):
    return (np.full(length, i) for i in itertools.islice(itertools.count(), count))


def is_intact(batch):
    return (batch.data == [[2 * batch.step], [2 * batch.step + 1]]).all()


def test_batches_are_read_in_place_in_recycled_memory(local_server):
    used = []
    for batch in bw.Client(local_server.address).batches(counting(200, 300_000), SPEC):
        assert is_intact(batch)
        used.append(segment_of(batch.data))
    assert None not in used
    assert len(set(used)) <= 20


def test_memory_is_not_reused_while_any_view_is_left(local_server):
    batches = bw.Client(local_server.address).batches(counting(2000), SPEC)
    view = next(batches).data[1, 5:]
    assert all(map(is_intact, batches))
    assert segment_of(view)
    assert (view == 1).all()


def test_changing_a_batch_affects_no_other_batch_or_replica(local_server):
    session = bw.Client(local_server.address).session("shared", bw.Spec(bw.Stack(), 2, replicas=2))
    first, second = session.consumer(replica=0), session.consumer(replica=1)
    with session.producer() as producer:
        for sample in counting(40):
            producer.send(sample)
    steps = []
    for changed, other in zip(first, second, strict=True):
        assert is_intact(changed)
        changed.data[:] = -1
        assert is_intact(other)
        steps.append(other.step)
    assert steps == list(range(20))


def test_2000_batches_can_be_held_with_few_descriptors(path):
    source = f"""
import os, resource, sys
import numpy as np, batchwire as bw
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
with bw.Server(socket=sys.argv[1]) as server:
    samples = (np.full({LENGTH}, i) for i in range(2000))
    batches = list(bw.Client(server.address).batches(samples, bw.Spec(bw.Stack(), 1)))
print([i for i, batch in enumerate(batches) if (batch.data == i).all()] == list(range(2000)))
print(0 < open("/proc/self/maps").read().count("memfd:batchwire") < 1000)
del batches
print("memfd:batchwire" in open("/proc/self/maps").read())
"""
    assert run_python(source, path).split() == ["True", "True", "False"]


def test_batches_of_many_calls_do_not_use_up_mappings(local_server):
    client = bw.Client(local_server.address)
    batches = [batch for _ in range(20) for batch in client.batches(counting(200), SPEC)]
    assert all(map(is_intact, batches))
    assert 1000 < len(segments()) < 1100


def test_killed_server_is_an_error_and_batches_outlive_it(path):
    with serving_on(path) as server:
        batches = bw.Client(server.address, reconnect=0.1).batches(counting(), SPEC)
        received = [next(batches)]
        server.kill()
        with pytest.raises(bw.UnavailableError, match=server.address):
            received.extend(batches)
    assert segment_of(received[0].data)
    assert all(map(is_intact, received))


def test_pools_stay_within_the_servers_memory_and_go_when_idle(path):
    with serving_on(path, "--max-memory", "64MiB") as server:
        client = bw.Client(server.address)
        streams = [client.batches(counting(length=100_000), SPEC) for _ in range(2)]
        held = []
        for _ in range(50):
            held += map(next, streams)
            rings = 2 * (2 * MIB + mmap.PAGESIZE)
            assert sum(map(len, segments(server.pid))) - rings <= 64 * MIB / 4
        assert {segment_of(batch.data) is None for batch in held} == {True, False}
        wait_until(lambda: sum(map(len, segments(server.pid))) == rings)
        assert all(map(is_intact, held + [next(stream) for stream in streams]))


def test_abandoned_calls_leave_nothing_in_the_server(path):
    with serving_on(path) as server:
        process = psutil.Process(server.pid)
        descriptors, threads = process.num_fds(), process.num_threads()
        for _ in range(30):
            assert is_intact(next(bw.Client(server.address).batches(counting(), SPEC)))
        wait_until(lambda: (process.num_fds(), process.num_threads()) == (descriptors, threads))
        assert not segments(server.pid)


def test_killed_producer_is_not_an_end_even_if_its_child_lives_on(path):
    source = """
import os, signal, sys, warnings
import batchwire as bw
warnings.simplefilter("ignore", DeprecationWarning)
producer = bw.Client(sys.argv[1]).session("lost").producer()
producer.send(1)
producer.flush()
if os.fork() != 0:
    os.kill(os.getpid(), signal.SIGKILL)
sys.stdin.read()
os._exit(0)
"""
    with bw.Server(socket=path, grace=0.3) as server:
        session = bw.Client(server.address).session("lost", bw.Spec(bw.Stack(), 1))
        command = [sys.executable, "-c", source, server.address]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as producer:
            assert producer.wait(60) == -signal.SIGKILL
            with pytest.raises(bw.Error, match="producer 0") as error:
                list(session.consumer(timeout=30))
    assert not isinstance(error.value, TimeoutError)


def test_forked_children_feed_a_server_in_their_parent_and_may_use_grpc(path, server):
    source = f"""
import os, sys, warnings
import numpy as np, batchwire as bw
warnings.simplefilter("ignore", DeprecationWarning)
with bw.Server(socket=sys.argv[1]) as server:
    session = bw.Client(server.address).session("s", bw.Spec(bw.Stack(), 4, producers=2))
    consumer = session.consumer()
    for index in range(2):
        if os.fork() == 0:
            with session.producer(index) as producer:
                for i in range(index, 100, 2):
                    producer.send(np.full({LENGTH}, i))
            sys.exit(int(next(bw.Client(sys.argv[2]).batches([7], bw.Spec(bw.Stack(), 1))).data[0]))
    print(sorted(i for batch in consumer for i in batch.data[:, -1]) == list(range(100)))
    print(*(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(2)), os.path.exists(sys.argv[1]))
"""
    assert run_python(source, path, server.address).split() == ["True", "7", "7", "True"]


@pytest.mark.parametrize("keeper", ["parent", "child"])
def test_batch_survives_a_fork_when_the_other_process_drops_it(local_server, keeper):
    source = f"""
import os, sys, warnings
import numpy as np, batchwire as bw
warnings.simplefilter("ignore", DeprecationWarning)
samples = (np.full(30 * {LENGTH}, i) for i in range(60))
batches = bw.Client(sys.argv[1]).batches(samples, bw.Spec(bw.Stack(), 1))
batch = next(batches)
done, tell = os.pipe()
role = "parent" if os.fork() else "child"
if role != sys.argv[2]:
    del batch
if role == "parent":
    if role == sys.argv[2]:
        os.wait()
    later = list(batches)
    os.write(tell, b".")
if role == sys.argv[2]:
    os.read(done, 1)
    print(batch.data.max(), flush=True)
os._exit(0)
"""
    assert run_python(source, local_server.address, keeper) == "0\n"


def test_client_that_scribbles_on_all_it_shares_harms_only_itself(local_server):
    source = """
import itertools, os, re, sys
import numpy as np, batchwire as bw
edges = np.arange(20_000).reshape(2, -1) % 100
graphs = itertools.repeat({"x": np.ones((100, 100)), "edge_index": edges})
spec = bw.Spec(bw.Graph(), 4, on_invalid="skip")
batches = bw.Client(sys.argv[1]).batches(graphs, spec)
for step in range(100):
    next(batches)
    maps = open("/proc/self/maps").read()
    for start, end in re.findall(r"(\\w+)-(\\w+) .*memfd:batchwire", maps):
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            try:
                memory.seek(int(start, 16))
                memory.write(bytes([0x7F * (step % 2)]) * (int(end, 16) - int(start, 16)))
            except OSError:  # It was unmapped meanwhile.
                pass
os._exit(0)
"""
    batches = bw.Client(local_server.address).batches(counting(), SPEC)
    with subprocess.Popen([sys.executable, "-c", source, local_server.address]) as scribbler:
        while scribbler.poll() is None:
            assert is_intact(next(batches))
    assert scribbler.returncode == 0
    assert works(local_server.address)


def record(kind, body=b"", id=0, size=None):
    return RECORD.pack(kind, id, len(body) if size is None else size) + body


@contextlib.contextmanager
def raw_call(server, hello=record(HELLO, b"Collate", id=1)):  # noqa: B008
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(30)
        connection.connect(server.address.removeprefix("local:"))
        connection.sendall(hello)
        yield connection


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(MIB):
            received += more
    return received


def sizes(*values):
    return record(FRAME, struct.pack(f"={len(values)}Q", *values))


BAD_RECORDS = {
    "unknown kind": record(99),
    "huge body": record(BYTES, size=2**40),
    "bytes outside a frame": record(BYTES, b"x"),
    "no sizes": sizes(),
    "huge buffer": sizes(1, 2**63),
    "too many bytes": sizes(1) + record(BYTES, b"xy"),
    "beyond the ring": sizes(100) + record(STAGED, size=2**64 - 1),
    "end within a frame": sizes(100) + record(END),
    "window never taken": record(TAKEN, size=2**40),
    "segment from a client": record(SEGMENT),
    "loan from a client": sizes(0, 8) + record(LENT, size=8),
    "second hello": record(HELLO, b"Consume", id=1),
}


@pytest.mark.parametrize("case", BAD_RECORDS)
def test_bad_record_ends_only_its_call(local_server, case):
    with raw_call(local_server) as connection:
        connection.sendall(BAD_RECORDS[case])
        assert not read_to_end(connection).endswith(record(END))
    assert works(local_server.address)


@pytest.mark.parametrize(
    ("opening", "message"),
    [
        (record(HELLO, b"Collate", id=99), b"install the same batchwire"),
        (record(HELLO, b"Dance", id=1), b'unknown method "Dance"'),
        (record(HELLO, b"GetSession", id=1) + sizes(2**30), b"--max-message"),
    ],
    ids=["version", "method", "size"],
)
def test_bad_opening_is_explained(local_server, opening, message):
    with raw_call(local_server, opening) as connection:
        assert message in read_to_end(connection)


# Python has these only if it was built with recent headers.
F_ADD_SEALS, F_SEAL_GROW = 1033, 4


def test_shared_memory_is_sealed_and_a_clients_descriptor_is_dropped(local_server):
    with raw_call(local_server) as connection:
        message, (rings,), _, _ = socket.recv_fds(connection, RECORD.size, 1)
        assert message == record(RINGS)
        with open(rings, "r+b") as memory:
            with pytest.raises(PermissionError):
                memory.truncate(0)
            with pytest.raises(PermissionError):
                fcntl.fcntl(memory, F_ADD_SEALS, F_SEAL_GROW)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(connection, [record(TAKEN)], [theirs.fileno()])
            theirs.close()
            ours.settimeout(30)
            assert ours.recv(1) == b""


def test_socket_is_private_and_goes_with_its_server(path):
    umask = os.umask(0)
    try:
        with bw.Server(socket=path) as server:
            assert server.address == f"local:{path}"
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
    finally:
        os.umask(umask)
    assert list(path.parent.iterdir()) == []
    with pytest.raises(bw.UnavailableError, match=f"{path}.*batchwire serve --socket"):
        works(server.address)


def test_live_socket_is_kept_and_a_stale_one_replaced(path):
    for _ in range(2):
        with serving_on(path) as server:
            second = subprocess.run(
                [PROGRAM, "serve", "--socket", path], capture_output=True, text=True, timeout=30
            )
            assert (second.returncode, "another server" in second.stderr) == (1, True)
            assert works(server.address)
        assert path.is_socket()


def test_other_files_are_never_removed(path):
    with bw.Server(socket=path):
        path.rename(path.with_name("moved"))
        path.write_text("mine")
    with pytest.raises(bw.Error, match="is not a socket"):
        bw.Server(socket=path)
    assert path.read_text() == "mine"


def test_bad_path_is_explained(path):
    with pytest.raises(bw.Error, match="No such file or directory"):
        bw.Server(socket=path / "socket")
    with pytest.raises(bw.Error, match="1 to 107 bytes"):
        bw.Server(socket=path / ("x" * 200))
    with pytest.raises(bw.Error, match="1 to 107 bytes"):
        works("local:")
    with pytest.raises(bw.Error, match="--socket"):
        bw.Server(f"local:{path}")


def test_both_transports_reach_the_same_sessions(path):
    with bw.Server("127.0.0.1:0", socket=path) as server:
        with bw.Client(server.address).session("both", SPEC).producer() as producer:
            for sample in counting(4):
                producer.send(sample)
        batches = list(bw.Client(f"local:{path}").session("both").consumer())
    assert list(map(is_intact, batches)) == [True, True]


def test_wrong_scheme_for_a_socket_is_an_error(path):
    with bw.Server(f"unix:{path}-grpc", socket=path):
        for address in (f"local:{path}-grpc", f"unix:{path}"):
            with pytest.raises(bw.UnavailableError):
                works(address)


def test_shutdown_delivers_what_was_accepted_and_cancels_the_stalled(path):
    source = queue.Queue()
    with serving_on(path, "--drain=0.2") as server:
        client = bw.Client(server.address, reconnect=0)
        stalled = client.batches(counting(length=MIB), SPEC)
        next(stalled)
        # The batch closes only when the second sample, which doesn't fit in it, has been accepted.
        samples = itertools.chain([1, 2], iter(source.get, None))
        batches = client.batches(samples, bw.Spec(bw.Stack(), max_bytes=12))
        assert next(batches).data.tolist() == [1]
        server.terminate()
        assert next(batches).data.tolist() == [2]
        with pytest.raises(bw.UnavailableError, match="shutting down"):
            next(batches)
        assert server.wait(30) == 0
    source.put(None)
    assert not path.exists()
