"""A TCP proxy that holds bytes back. `delay.py HOST:PORT SECONDS` prints its own address."""

import contextlib
import queue
import socket
import sys
import threading
import time


def start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def receive(source, sink, seconds):
    held, free = queue.SimpleQueue(), []
    start(send, held, free, sink)
    with contextlib.suppress(OSError):
        while size := source.recv_into(block := free.pop() if free else bytearray(2**20)):
            held.put((time.monotonic() + seconds, block, size))
    held.put(None)


def send(held, free, sink):
    with contextlib.suppress(OSError):
        for due, block, size in iter(held.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            sink.sendall(memoryview(block)[:size])
            free.append(block)
        sink.shutdown(socket.SHUT_RDWR)


def serve(target, seconds):
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
    while True:
        ends = listener.accept()[0], socket.create_connection(tuple(target.split(":")))
        for source, sink in (ends, ends[::-1]):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            start(receive, source, sink, float(seconds))


if __name__ == "__main__":
    serve(*sys.argv[1:])
