"""Metrics, logs and `batchwire bench`."""

import contextlib
import http.client
import itertools
import json
import subprocess
import time

import numpy as np
import pytest
from processes import wait_until
from prometheus_client.parser import text_string_to_metric_families
from support import PROGRAM, serving

import batchwire as bw

SPEC = bw.Spec(bw.Stack(), 1)


def scrape(address):
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {
        " ".join([each.name.removeprefix("batchwire_"), *each.labels.values()]): each.value
        for family in families
        for each in family.samples
    }


@pytest.fixture
def observed():
    with bw.Server(metrics="127.0.0.1:0", max_memory="1GiB") as server:
        yield bw.Client(server.address), lambda: scrape(server.metrics_address)


def test_counts_are_those_of_the_samples(observed):
    client, read = observed
    samples = [np.ones(1), np.ones(4), "bad", np.ones(2)]
    assert len(list(client.batches(samples, bw.Spec(bw.Pad(), 2, on_invalid="skip")))) == 2
    wait_until(lambda: read()["calls_total OK Collate"] == 1)
    expected = {
        "received_samples_total": 4,
        "skipped_samples_total": 1,
        "sent_samples_total": 3,
        "padded_bytes_total": (2 * 4 + 2) * 8,
        "padding_bytes_total": 3 * 8,
        "batch_fill_ratio_sum": 1 + 1 / 2,
        "queue_seconds_count": 2,
        "collation_seconds_count": 2,
        "max_memory_bytes": 2**30,
    }
    assert {name: read()[name] for name in expected} == expected
    assert read()["received_bytes_total"] > 7 * 8
    assert read()["sent_bytes_total"] > 10 * 8


@pytest.mark.parametrize(
    ("spec", "fill"),
    [
        (bw.Spec(bw.Pad(), max_tokens=20), 2 * 5 / 20),
        (bw.Spec(bw.Pad(), batch_size=8, max_bytes=100), 2 * 5 * 8 / 100),
        (bw.Spec(bw.Pack(16), batch_size=2), (3 + 5) / 32),
    ],
)
def test_fill_is_the_share_of_the_tightest_limit(observed, spec, fill):
    client, read = observed
    assert len(list(client.batches([[1] * 3, [1] * 5], spec))) == 1
    assert read()["batch_fill_ratio_sum"] == pytest.approx(fill)


def test_waiting_is_put_down_to_the_side_that_waits(observed):
    client, read = observed
    starved = client.session("starved", SPEC).consumer()
    wait_until(lambda: read()["consumer_wait_seconds_total"] > 0.5)
    assert read()["producer_wait_seconds_total"] == 0
    starved.close()

    producer = client.session("full", bw.Spec(bw.Stack(), 1, max_buffer_bytes=200_000)).producer()
    with pytest.raises(bw.DeadlineError):
        any(producer.send(np.ones(1000), timeout=0.2) for _ in itertools.count())
    wait_until(lambda: read()["producer_wait_seconds_total"] > 0.5)
    assert (read()["sessions live"], read()["streams"]) == (2, 1)
    assert read()["memory_bytes"] > 3 * 2**20
    producer.abort()
    assert (read()["sessions live"], read()["sessions failed"]) == (1, 1)


def test_users_text_stays_out_of_metrics_and_within_its_field_in_logs(capfd):
    name = 'a "name"} \\ é'
    with serving("--metrics", "127.0.0.1:0") as server:
        address = server.stdout.readline().split()[-1]
        session = bw.Client(server.address).session(name, SPEC)
        session.producer().abort('two\nlines {"event": "forged"}')
        with pytest.raises(bw.Error, match="aborted"):
            next(session.consumer())
        session.delete()
        assert not any("name" in series for series in scrape(address))
        server.terminate()
        server.wait()
    lines = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    events = [line["event"] for line in lines if line["level"] == "info"]
    assert events == ["listening", "session_created", "session_deleted", "draining", "stopped"]
    (failure,) = (line for line in lines if line.get("method") == "Consume")
    assert (failure["session"], failure["code"]) == (name, "ABORTED")
    assert "forged" in failure["error"]


def test_flood_of_failures_is_counted_and_not_logged(tmp_path, capfd):
    with bw.Server(socket=tmp_path / "socket", log_level="warning", max_name=1) as server:

        def fail():
            with pytest.raises(bw.CollateError):
                bw.Client(server.address).session("too long", SPEC)

        start = time.monotonic()
        for _ in range(1500):
            fail()
        seconds = time.monotonic() - start
        time.sleep(1)
        fail()
    lines = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    assert len(lines) <= 100 * (seconds + 2)
    assert len(lines) + sum(line.get("suppressed", 0) for line in lines) == 1501


@pytest.mark.parametrize("flags", [[], ["--ragged", "--ranks=2", "--producers=3"]])
def test_bench_reports_what_the_server_sent_and_leaves_nothing(flags):
    with bw.Server(metrics="127.0.0.1:0") as server:
        command = [PROGRAM, "bench", server.address, "--json", "--sample-size=1KB", "--time=0.5"]
        figures = json.loads(subprocess.check_output([*command, "--batch-size=50", *flags]))
        counts = scrape(server.metrics_address)
    assert 0 < figures["samples_per_second"] * 0.5 <= counts["sent_samples_total"]
    assert figures["samples_per_second"] == pytest.approx(figures["batches_per_second"] * 50, 0.05)
    assert figures["bytes_per_second"] == pytest.approx(figures["samples_per_second"] * 1000, 0.1)
    assert counts["sessions live"] == counts["sessions failed"] == 0


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [(["--ranks=0"], 2, "does not suit --ranks"), (["--sample-size=2MB"], 1, "--max-batch")],
)
def test_bench_explains_what_stops_it(flags, code, message):
    with bw.Server(max_batch="1MB") as server:
        result = subprocess.run(
            [PROGRAM, "bench", server.address, *flags], capture_output=True, text=True
        )
    assert (result.returncode, message in result.stderr) == (code, True)
