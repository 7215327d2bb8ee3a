"""The load balancer in front of the API servers."""

import select
import socket
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tests.support.servers import InBackground


class Balancer(InBackground, ThreadingTCPServer):
    """Gives each connection to the next server that accepts it. It never repeats a request."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port, server_ports):
        super().__init__(("127.0.0.1", port), _Relay)
        self.server_ports = server_ports
        self.interceptors = SimpleQueue()
        """Put a function here to lose the next receipt of a delivery. It is called with the server's port."""
        self._turns = count()

    def connect(self):
        first = next(self._turns) % len(self.server_ports)
        for port in self.server_ports[first:] + self.server_ports[:first]:
            with suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", port))
        raise ConnectionRefusedError


class _Relay(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), self.server.connect() as upstream:
            other_end = {self.request: upstream, upstream: self.request}
            for end in other_end:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_recording = False
            while True:
                sender = select.select(list(other_end), [], [])[0][0]
                if not (data := sender.recv(65_536)):
                    return
                if data.startswith(b"POST "):
                    is_recording = b"/record HTTP/" in data
                if is_recording and data.startswith(b"HTTP/1.1 200"):
                    with suppress(Empty):
                        self.server.interceptors.get_nowait()(upstream.getpeername()[1])
                        return
                other_end[sender].sendall(data)
