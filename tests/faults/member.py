"""A producer or a rank of a job: member.py ROLE INDEX ADDRESS JOB_JSON.

It prints a line of JSON for each event.
"""

import json
import sys
import time

import numpy as np

import batchwire as bw

LONGEST = 200


def number_of(producer, epoch, sequence):
    """What the sample is full of. It is never 0, which is padding."""
    return (producer * 10 + epoch) * 100_000 + sequence + 1


def length_of(number):
    return 1 + number * 7919 % LONGEST


def spec_of(job):
    strategy = bw.Pack(length=2 * LONGEST) if job["packs"] else bw.Pad()
    return bw.Spec(strategy, **job["options"])


def say(**event):
    print(json.dumps(event), flush=True)


def join(address, job, role, index):
    """Tries again where a scheduler would restart it: the server is down, or has its forerunner."""
    while True:
        try:
            client = bw.Client(address, **job["client"])
            if job["replaces"]:
                session = client.session("job")
            else:
                session = client.session("job", spec_of(job), resume=job["state"])
            return session.consumer(index) if role == "rank" else session.producer(index, True)
        except bw.Error as error:
            if error.code not in ("UNAVAILABLE", "ALREADY_EXISTS"):
                raise
            time.sleep(0.05)


def produce(producer, job):
    while producer.epoch < job["epochs"]:
        index, epoch = producer.index, producer.epoch
        for sequence in range(producer.position, job["samples"]):
            number = number_of(index, epoch, sequence)
            producer.send({"tokens": np.full(length_of(number), number)})
            if sequence % 50 == 0:
                time.sleep(job["producer_pause"])
        producer.end_epoch()


def train(consumer, job):
    while not consumer.finished:
        for batch in consumer:
            tokens = batch["tokens"][batch["tokens"] != 0]
            ids = [i for i, real in zip(batch.sample_ids, batch.sample_mask, strict=True) if real]
            numbers = [number_of(*each) for each in ids]
            found, counts = np.unique(tokens, return_counts=True)
            assert found.tolist() == sorted({number_of(*each) for each in batch.sample_ids})
            assert len(ids) < batch.num_samples or (counts == length_of(found)).all()
            state = consumer.state_dict() if consumer.rank == 0 else None
            say(step=[batch.epoch, batch.step], numbers=numbers, state=state)
            time.sleep(job["rank_pause"])


def main(role, index, address, job):
    try:
        with join(address, job, role, index) as member:
            say(joined=True)
            (train if role == "rank" else produce)(member, job)
    except bw.Error as error:
        say(end=error.code, message=str(error))
    else:
        say(end="OK")
    # A producer's process has its samples until the ranks do.
    sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], json.loads(sys.argv[4]))
