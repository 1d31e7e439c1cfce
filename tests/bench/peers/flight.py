"""A DoExchange that joins the rows it receives into record batches of the size asked for."""

import itertools
import threading

import pyarrow as pa
from pyarrow import flight


def serve():
    class Batcher(flight.FlightServerBase):
        def do_exchange(self, context, descriptor, reader, writer):
            writer.begin(reader.schema)
            waiting = []
            for chunk in reader:
                waiting.append(chunk.data)
                if sum(map(len, waiting)) == int(descriptor.command):
                    writer.write_batch(pa.concat_batches(waiting))
                    waiting = []

    server = Batcher("grpc://127.0.0.1:0")
    print(f"grpc://127.0.0.1:{server.port}", flush=True)
    server.serve()


class Client:
    def __init__(self, workload, address):
        def to_arrow(column):
            values = pa.array(column.reshape(-1))
            return (
                pa.FixedSizeListArray.from_arrays(values, column[0].size)
                if column.ndim > 1
                else values
            )

        columns = workload.columns()
        self._shapes = {name: column.shape[1:] for name, column in columns.items()}
        self._rows = pa.record_batch({name: to_arrow(column) for name, column in columns.items()})
        self._client = flight.connect(address)
        self._descriptor = flight.FlightDescriptor.for_command(str(workload.batch_size))

    def batches(self, rows_per_message):
        writer, reader = self._client.do_exchange(self._descriptor)
        done = threading.Event()

        def send():
            writer.begin(self._rows.schema)
            for start in itertools.cycle(range(0, len(self._rows), rows_per_message)):
                if done.is_set():
                    return writer.done_writing()
                writer.write_batch(self._rows.slice(start, rows_per_message))

        sender = threading.Thread(target=send)
        sender.start()
        try:
            while True:
                rows = reader.read_chunk().data
                yield {
                    name: (rows[name].values if shape else rows[name])
                    .to_numpy()
                    .reshape(-1, *shape)
                    for name, shape in self._shapes.items()
                }
        finally:
            done.set()
            reader.read_all()
            sender.join()
            writer.close()
