"""A Unix socket proxy for a temporary server, which counts the bytes that it forwards."""

import contextlib
import socket
import threading
from pathlib import Path

from support.server import Server


class Relay:
    def __init__(self, server: Server) -> None:
        self.target = f"{server.host}/.s.PGSQL.{server.port}"
        self.host = f"{server.host}/relay"
        self.sizes: list[int] = []
        Path(self.host).mkdir()
        path = Path(self.host, f".s.PGSQL.{server.port}")
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        path.chmod(0o777)
        self.listener.listen()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self) -> None:
        while True:
            client, _ = self.listener.accept()
            server = socket.socket(socket.AF_UNIX)
            with contextlib.suppress(OSError):  # a dead server shows as a closed connection
                server.connect(self.target)
            for endpoints in ((client, server), (server, client)):
                threading.Thread(target=self._forward_bytes, args=endpoints, daemon=True).start()

    def _forward_bytes(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.sizes.append(len(data))
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
