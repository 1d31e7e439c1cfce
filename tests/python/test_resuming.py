"""state_dict() and resume=."""

import io
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from faulty_job import expected_numbers, plain_job
from processes import Member, wait_until

import batchwire as bw

# Format 1, as users have it on their disks. It must open in every later release.
STORED = """{"version": 1, "epoch": 1, "step": 2, "num_producers": 2,
 "producers": [{"index": 0, "watermark": 4, "exceptions": [1]},
               {"index": 1, "watermark": 1, "exceptions": []}],
 "summary": {"delivered": 14, "skipped": 0, "dropped": 0}}"""


def replay(session, samples, index=0, epochs=1):
    with session.producer(index, replayable=True) as producer:
        while producer.epoch < epochs:
            any(map(producer.send, samples[producer.position :]))
            producer.end_epoch()


def rows(batches):
    return [value for batch in batches for value in batch.data.tolist()]


def through_torch(state):
    file = io.BytesIO()
    torch.save({"data": state}, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)["data"]


def test_two_ranks_killed_mid_epoch_resume_on_three_with_exactly_the_untrained_samples(server):
    def start(world_size, state):
        job["state"], job["options"]["world_size"] = state, world_size
        roles = [("rank", world_size), ("producer", 2)]
        return [Member(role, i, server.address, job) for role, count in roles for i in range(count)]

    def numbers(ranks, count=None):
        return [n for rank in ranks for step in rank.steps[:count] for n in step["numbers"]]

    job = plain_job(producers=2, max_tokens=2000, buckets="auto", shuffle_buffer=200)
    first = start(2, {})
    wait_until(lambda: all(len(rank.steps) >= 25 for rank in first[:2]))
    for member in first:
        member.end()
    wait_until(lambda: bw.Client(server.address).session("job").status()["consumers"] == 0)

    second = start(3, first[0].steps[19]["state"])
    wait_until(lambda: all(member.outcome for member in second))
    for member in second:
        member.end()
    assert [member.outcome[0] for member in second] == ["OK"] * 5
    assert second[0].steps[0]["step"] == [0, 20]
    assert sorted(numbers(first[:2], 20) + numbers(second[:3])) == sorted(expected_numbers(job))


@pytest.mark.parametrize("keep", [lambda state: json.loads(json.dumps(state)), through_torch])
def test_state_covers_what_was_handed_over_and_nothing_prefetched(client, request, keep):
    spec = bw.Spec(bw.Stack(), 4, shuffle_buffer=10, on_invalid="skip")
    samples = [0, [1], *range(2, 50)]
    session = client.session(request.node.name, spec)
    replay(session, samples)
    with session.consumer() as consumer:
        trained = rows(itertools.islice(consumer, 3))
        state = keep(consumer.state_dict())
        assert state == consumer.state_dict()
    session = client.session(request.node.name, spec, resume=state)
    replay(session, samples)
    consumer = session.consumer()
    assert sorted(trained + rows(consumer)) == [0, *range(2, 50)]
    assert consumer.num_skipped == 1


def test_stored_state_of_format_1_opens():
    session = bw.Client().session("old", bw.Spec(bw.Stack(), 2, producers=2), json.loads(STORED))
    for index in range(2):
        replay(session, range(10 * index, 10 * index + 5), index, epochs=2)
    consumer = session.consumer()
    assert consumer.state_dict() == json.loads(STORED)
    batches = list(consumer)
    assert (batches[0].epoch, batches[0].step) == (1, 2)
    assert sorted(rows(batches)) == [1, 4, 11, 12, 13, 14]


def test_state_between_epochs_suits_any_number_of_producers():
    client = bw.Client()
    session = client.session("one", bw.Spec(bw.Stack(), 2))
    replay(session, range(3), epochs=2)
    consumer = session.consumer()
    assert rows(consumer) == [0, 1, 2]
    session = client.session("two", bw.Spec(bw.Stack(), 2, producers=2), consumer.state_dict())
    for index in range(2):
        replay(session, [index], index, epochs=2)
    assert [(batch.epoch, batch.data.tolist()) for batch in session.consumer()] == [(1, [0, 1])]


def test_elastic_producers_resume_under_their_old_indices():
    client, spec = bw.Client(), bw.Spec(bw.Stack(), 4, producers=None)
    session = client.session("first", spec)
    for start in (0, 10):
        with session.producer() as producer:
            producer.send_many(np.arange(start, start + 3))
    consumer = session.consumer()
    assert next(consumer).data.tolist() == [0, 1, 2, 10]
    session = client.session("second", spec, consumer.state_dict())
    with session.producer(1, replayable=True) as old, session.producer() as new:
        assert (old.index, old.position, new.index) == (1, 1, 2)
        old.send_many(np.arange(11, 13))
    session.finish()
    assert rows(session.consumer()) == [11, 12]


def test_state_stays_small_however_long_the_epoch():
    session = bw.Client().session("long", bw.Spec(bw.Stack(), 1000, shuffle_buffer=500))

    def produce():
        with session.producer() as producer:
            producer.send_many(np.arange(1_000_000))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(produce)
        consumer = session.consumer()
        sizes = [len(json.dumps(consumer.state_dict())) for _ in consumer]
    assert len(sizes) == 1000
    assert max(sizes) < 500 * 10 + 500


def test_resumed_session_refuses_what_would_repeat_samples():
    client, spec, state = bw.Client(), bw.Spec(bw.Stack(), 2, producers=2), json.loads(STORED)
    session = client.session("job", spec, state)
    with pytest.raises(bw.Error, match="set replayable"):
        session.producer(0)
    with pytest.raises(bw.CollateError, match="resume at step 2 of epoch 1, but .* step 3"):
        client.session("job", spec, state | {"step": 3})
    with pytest.raises(bw.CollateError, match="producers is 1, but was 2"):
        client.session("fewer", bw.Spec(bw.Stack(), 2), state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*upgrade"),
        ({"step": -1}, r"resume\['step'\]"),
        ({"model": 1}, "unknown key 'model'"),
        ({"producers": None}, "must be a list"),
        (
            {"producers": [{"index": 0, "watermark": 1, "exceptions": [1]}]},
            "not below its watermark",
        ),
        (
            {"producers": [{"index": 2, "watermark": 1, "exceptions": []}]},
            "beyond its num_producers",
        ),
        ({"schema": "AAAA"}, "schema is malformed"),
    ],
)
def test_damaged_state_is_explained(change, message):
    with pytest.raises(bw.CollateError, match=message):
        bw.Client().session("job", bw.Spec(bw.Stack(), 2, producers=2), json.loads(STORED) | change)
