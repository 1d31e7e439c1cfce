"""Compares the examples that .ci/languages builds with the Python client."""

import contextlib
import json
import os
import re
import secrets
import subprocess
from pathlib import Path

import numpy as np
import pytest
from certificates import Authority
from processes import PATIENCE, Server, wait_until

import batchwire as bw

ROOT = Path(__file__).parents[2]
BUILT = ROOT / "build/languages"
COMMANDS = {
    "go": [BUILT / "go/tokens"],
    "java": ["java", "-jar", BUILT / "java/tokens.jar"],
    "node": ["node", ROOT / "client/examples/node/tokens.ts"],
}
SPEC = bw.Spec(bw.Pad(lengths="lengths"), batch_size=4)  # The examples' own.
DTYPES = {"tokens": np.int32, "lengths": np.int64}


def random_samples(*lengths):
    generator = np.random.default_rng(0)
    return [generator.integers(-(2**31), 2**31, length, np.int32) for length in lengths]


# By batch: ragged, with the extremes; with no bytes at all; and a short last one.
SMALL = [np.array([-(2**31), 2**31 - 1], np.int32), *random_samples(5, 0, 1, 0, 0, 0, 0, 3, 2)]
# Two batches over 4 MiB, which come in fragments, and then one that comes whole.
LARGE = random_samples(600_001, 1, 0, 70_000, 2, 300_000, 9, 4, 3)


class Example:
    """One language's program, and the variables that it gets."""

    def __init__(self, language, **variables):
        self._command = COMMANDS[language]
        self.variables = variables

    @contextlib.contextmanager
    def running(self, *arguments):
        env = {key: value for key, value in os.environ.items() if not key.startswith("BATCHWIRE_")}
        env |= {f"BATCHWIRE_{key.upper()}": str(value) for key, value in self.variables.items()}
        env |= {"DJL_CACHE_DIR": str(BUILT / "djl"), "DJL_OFFLINE": "true"}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen([*self._command, *arguments], env=env, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, text="", status=0):
        """Returns what it printed, and what it said on stderr."""
        with self.running(*arguments) as process:
            output, said = process.communicate(text, PATIENCE)
        assert process.returncode == status, said
        return output, said

    def produce(self, name, samples):
        self.run("produce", name, text=as_lines(samples))

    def consume(self, name):
        output, _ = self.run("consume", name)
        return parse(output)

    def error(self, *arguments, text=""):
        _, said = self.run(*arguments, text=text, status=1)
        return said


def as_lines(samples):
    return "".join(" ".join(map(str, sample.tolist())) + "\n" for sample in samples)


def describe(epoch, step, tensors):
    """A batch, in a form that is equal only to the same bytes."""
    arrays = {name: tensors[name] for name in DTYPES}
    return epoch, step, {name: (it.dtype, it.shape, it.tobytes()) for name, it in arrays.items()}


def parse(output):
    """The examples check each tensor's type before they print its elements."""
    return [
        describe(
            it["epoch"], it["step"], {name: np.array(it[name], DTYPES[name]) for name in DTYPES}
        )
        for it in map(json.loads, output.splitlines())
    ]


def python_produce(session, *epochs):
    with session.producer() as producer:
        for samples in epochs:
            for sample in samples:
                producer.send({"tokens": sample})
            producer.end_epoch()


def python_consume(session):
    batches = []
    with session.consumer(timeout=PATIENCE) as consumer:
        while not consumer.finished:
            batches += [describe(batch.epoch, batch.step, batch) for batch in consumer]
    return batches


def python_batches(client, *epochs):
    """What comes of these samples with the Python client on both sides."""
    session = client.session("python", SPEC)
    python_produce(session, *epochs)
    batches = python_consume(session)
    assert len(batches) == sum(-(-len(samples) // 4) for samples in epochs)
    return batches


@contextlib.contextmanager
def serving(*flags):
    server = Server("--listen", "127.0.0.1:0", *flags)
    try:
        yield server
    finally:
        server.end()


@pytest.fixture
def address():
    with serving() as server:
        yield server.address


@pytest.fixture
def client(address):
    return bw.Client(address)


@pytest.fixture(params=COMMANDS)
def language(request):
    return request.param


@pytest.fixture
def example(language, address):
    return Example(language, address=address)


@pytest.fixture
def protected(language, tmp_path):
    """An example with all that its server needs, and the same as a Python client."""
    authority = Authority(tmp_path, "trusted")
    old, new = secrets.token_hex(16), secrets.token_hex(16)
    accepted, held = tmp_path / "accepted", tmp_path / "held"
    accepted.write_text(f"trainer {new}\n")
    held.write_text(f"trainer {old}\r\ntrainer {new}\r\n\r\n# The last one counts.\r\n")
    with serving(*authority.server_flags(), "--token-file", accepted) as server:
        address = server.address
        example = Example(language, address=address, tls_ca=authority.cert, token_file=held)
        yield example, bw.Client(address, tls=authority.cert, token=held)


@pytest.mark.parametrize("samples", [SMALL, LARGE], ids=["small", "large"])
def test_consumer_gets_the_same_bytes_as_python_in_each_epoch(example, client, samples):
    python_produce(client.session("tested", SPEC), samples, SMALL[:3])
    assert example.consume("tested") == python_batches(client, samples, SMALL[:3])


@pytest.mark.parametrize("samples", [SMALL, LARGE, []], ids=["small", "large", "none"])
def test_producer_sends_the_same_bytes_as_python(example, client, samples):
    example.produce("tested", samples)
    expected = python_batches(client, samples)
    assert python_consume(client.session("tested", SPEC)) == expected


def test_go_producer_feeds_a_python_consumer_while_both_run(address, client):
    samples = random_samples(*range(1, 13))
    expected = python_batches(client, samples)
    consumer = client.session("live", SPEC).consumer(timeout=PATIENCE)
    with consumer, Example("go", address=address).running("produce", "live") as producer:
        producer.stdin.write(as_lines(samples[:9]))
        producer.stdin.flush()
        batches = [next(consumer)]
        producer.communicate(as_lines(samples[9:]), PATIENCE)
        batches += consumer
    assert producer.returncode == 0
    assert [describe(batch.epoch, batch.step, batch) for batch in batches] == expected


def test_round_trip_over_tls_with_a_token_gives_the_same_bytes(protected):
    example, client = protected
    example.produce("tested", LARGE)
    assert example.consume("tested") == python_batches(client, LARGE)


def test_wrong_token_is_reported_but_not_shown(protected):
    example, _ = protected
    token = secrets.token_hex(16)
    example.variables["token_file"].write_text(token)
    said = example.error("produce", "tested")
    assert "unauthenticated" in said.lower()
    assert token not in said


def test_server_of_another_authority_is_refused(protected, tmp_path):
    example, _ = protected
    example.variables["tls_ca"] = Authority(tmp_path, "other").cert
    assert re.search("certificate|trust anchors", example.error("produce", "tested"))


def test_certificate_of_another_host_is_refused(language, tmp_path):
    authority = Authority(tmp_path, "trusted")
    with serving(*authority.server_flags(host="127.0.0.2")) as server:
        example = Example(language, address=server.address, tls_ca=authority.cert)
        assert "certificate" in example.error("produce", "tested").lower()


def test_token_is_never_sent_without_tls(example, tmp_path):
    example.variables["token_file"] = tmp_path / "token"
    example.variables["token_file"].write_text(secrets.token_hex(16))
    assert "a token needs TLS" in example.error("produce", "tested")


def test_session_with_another_spec_is_reported(example, client):
    client.session("tested", bw.Spec(bw.Pad(lengths="lengths"), batch_size=5))
    assert "batch_size" in example.error("produce", "tested")


def test_consumer_prints_what_was_received_and_then_the_failure(example, client):
    producer = client.session("tested", SPEC).producer()
    for sample in SMALL:
        producer.send({"tokens": sample})
    producer.flush()
    producer.abort("the disk is full")
    output, said = example.run("consume", "tested", status=1)
    assert parse(output) == python_batches(client, SMALL)
    assert "the disk is full" in said


def test_consumer_refuses_tokens_of_another_type(example, client):
    producer = client.session("tested", SPEC).producer()  # It stays, so the call doesn't end.
    producer.send_many({"tokens": np.ones((12, 2), np.float32)})
    producer.flush()
    assert 'no "tokens" of' in example.error("consume", "tested")


@pytest.mark.parametrize("word", ["1.5", str(2**31)])
def test_bad_input_fails_the_session_instead_of_ending_it(example, client, word):
    session = client.session("tested", SPEC)
    assert word in example.error("produce", "tested", text=f"1 2\n{word}\n3\n")
    with pytest.raises(bw.Error, match="producer 0") as raised:
        python_consume(session)
    assert raised.value.code == "ABORTED"


def test_producer_reports_a_failure_that_comes_while_it_sends(example, client):
    session = client.session("tested", SPEC)
    with example.running("produce", "tested") as producer:
        wait_until(lambda: session.status()["producers"] == 1)
        session.consumer().abort("the loss is NaN")
        _, said = producer.communicate(as_lines(LARGE), PATIENCE)
    assert producer.returncode == 1
    assert "the loss is NaN" in said


@pytest.mark.parametrize("role", ["producers", "consumers"])
def test_server_that_dies_is_a_failure(language, role):
    with serving() as server:
        session = bw.Client(server.address).session("tested", SPEC)
        command = {"producers": "produce", "consumers": "consume"}[role]
        with Example(language, address=server.address).running(command, "tested") as process:
            wait_until(lambda: session.status()[role] == 1)
            server.end()
            _, said = process.communicate("1 2\n", PATIENCE)
    assert process.returncode == 1
    assert said
