"""A thread writes samples to a Reverb queue, and tf.data batches what it takes from there."""

import itertools
import threading

import numpy as np
import reverb
import tensorflow as tf


def serve():
    server = reverb.Server([reverb.Table.queue("samples", max_size=64)])
    print(f"127.0.0.1:{server.port}", flush=True)
    server.wait()


class Client:
    def __init__(self, workload, address):
        self._pool = [{k: np.asarray(v) for k, v in each.items()} for each in workload.pool()]
        self._batch_size = workload.batch_size
        self._address = address
        self._is_padded = "input_ids" in self._pool[0]

    def batches(self, samples_per_item):
        """Samples that differ in shape can't share an item."""
        count = 1 if self._is_padded else samples_per_item
        client = reverb.Client(self._address)
        done = threading.Event()
        writer = threading.Thread(target=self._write, args=[client, count, done])
        writer.start()
        try:
            yield from self._dataset().as_numpy_iterator()
        finally:
            done.set()
            while writer.is_alive():
                client.reset("samples")
                writer.join(0.01)
            client.reset("samples")

    def _write(self, client, count, done):
        samples = itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(self._pool))
        with client.writer(count, max_in_flight_items=64) as writer:
            for number, sample in enumerate(samples, 1):
                writer.append(sample)
                if number % count == 0:
                    writer.create_item("samples", count, 1)

    def _dataset(self):
        first = self._pool[0]
        items = reverb.TimestepDataset(
            self._address,
            "samples",
            {key: tf.as_dtype(value.dtype) for key, value in first.items()},
            {k: tf.TensorShape([None] if self._is_padded else v.shape) for k, v in first.items()},
            max_in_flight_samples_per_worker=64,
            num_workers_per_iterator=1,
        )
        if not self._is_padded:
            return items.batch(self._batch_size).map(lambda batch: batch.data)
        sized = items.map(lambda item: (item.data, tf.size(item.data["input_ids"])))
        batches = sized.padded_batch(self._batch_size)
        return batches.map(lambda batch, sizes: {**batch, "mask": tf.sequence_mask(sizes)})
