"""A TCP relay on loopback, whose connections can be cut or stalled."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, target):
        """`target` is a HOST:PORT, and may be changed at any time."""
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock = threading.Lock()
        self._flows = {}
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for ends, flowing in self._connections():
            self._end(ends)
            flowing.set()

    def stall(self):
        """The open connections carry nothing more, not even their end. New ones work."""
        for _, flowing in self._connections():
            flowing.clear()

    def resume(self):
        for _, flowing in self._connections():
            flowing.set()

    def close(self):
        self._end([self._listener])
        self._listener.close()
        self.cut()

    def _connections(self):
        with self._lock:
            return list(self._flows.items())

    @staticmethod
    def _end(ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=[near], daemon=True).start()

    def _connect(self, near):
        host, port = self.target.rsplit(":", 1)
        with near, contextlib.suppress(OSError), socket.create_connection((host, port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            flowing = threading.Event()
            flowing.set()
            with self._lock:
                self._flows[near, far] = flowing
            back = threading.Thread(target=self._copy, args=[far, near, flowing], daemon=True)
            back.start()
            self._copy(near, far, flowing)
            back.join()
            with self._lock:
                del self._flows[near, far]

    def _copy(self, source, sink, flowing):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                flowing.wait()
                sink.sendall(data)
        flowing.wait()
        self._end([source, sink])
