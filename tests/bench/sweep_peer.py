"""What a user would write in place of a server: grpcio, pickle and a case's reference function.

As a program it serves on loopback, without and with TLS, and prints both addresses.
"""

import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import torch
from sweep_cases import CASES

UNLIMITED = [("grpc.max_receive_message_length", -1)]


def as_tensor(array, dtype):
    return torch.from_numpy(array).view(dtype)


class Pickler(pickle.Pickler):
    """Dense tensors travel as NumPy arrays, which is many times faster than torch's own way."""

    def reducer_override(self, value):
        if type(value) is not torch.Tensor or value.is_sparse:
            return NotImplemented
        plain = value.view(torch.int16) if value.dtype is torch.bfloat16 else value
        return as_tensor, (plain.numpy(), value.dtype)


def dumps(value):
    file = io.BytesIO()
    Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def batches(channel, name, pickled_groups):
    """Dropping the iterator cancels the call."""
    call = channel.stream_stream("/peer/Collate")(pickled_groups, metadata=[("case", name)])
    return map(pickle.loads, call)


def collate(requests, context):
    function, size, _ = CASES[dict(context.invocation_metadata())["case"]]
    reference = function(size).reference
    return (dumps(reference(pickle.loads(request))) for request in requests)


def serve(cert, key):
    torch.set_num_threads(1)
    handlers = {"Collate": grpc.stream_stream_rpc_method_handler(collate)}
    generic = grpc.method_handlers_generic_handler("peer", handlers)
    server = grpc.server(ThreadPoolExecutor(), [generic], options=UNLIMITED)
    credentials = grpc.ssl_server_credentials([(Path(key).read_bytes(), Path(cert).read_bytes())])
    plain = server.add_insecure_port("127.0.0.1:0")
    secure = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    print(f"127.0.0.1:{plain},127.0.0.1:{secure}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    # So that as_tensor is pickled under a name that the client has too.
    import sweep_peer

    sweep_peer.serve(*sys.argv[1:])
