"""The worker holds the samples and batches them, so data makes one hop and not two."""

import numpy as np
import tensorflow as tf


def serve():
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.removeprefix("grpc://")))
    print(dispatcher.target, flush=True)
    worker.join()


class Client:
    def __init__(self, workload, address):
        pool = workload.pool()
        columns = {key: [sample[key] for sample in pool] for key in pool[0]}
        if "input_ids" in columns:
            lengths = [len(ids) for ids in columns["input_ids"]]
            rows = {
                k: tf.RaggedTensor.from_row_lengths(np.concatenate(v), lengths)
                for k, v in columns.items()
            }
            samples = tf.data.Dataset.from_tensor_slices(rows)
            samples = samples.map(lambda sample: (sample, tf.size(sample["input_ids"])))
            batches = samples.cache().repeat().padded_batch(workload.batch_size).prefetch(2)
            batches = batches.map(lambda batch, sizes: {**batch, "mask": tf.sequence_mask(sizes)})
        else:
            samples = tf.data.Dataset.from_tensor_slices(
                {k: np.array(v) for k, v in columns.items()}
            )
            batches = samples.repeat().batch(workload.batch_size)
        self._service = tf.data.experimental.service
        self._id = self._service.register_dataset(address, batches, compression=None)
        self._address = address
        self._spec = batches.element_spec

    def batches(self, outstanding):
        dataset = self._service.from_dataset_id(
            "parallel_epochs",
            self._address,
            self._id,
            self._spec,
            max_outstanding_requests=outstanding,
        )
        yield from dataset.as_numpy_iterator()
