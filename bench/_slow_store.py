"""MinIO on loopback, behind a proxy that makes each request late."""

import contextlib
import os
import socket
import socketserver
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path


class DelayingProxy(socketserver.ThreadingTCPServer):
    """For requests without a body."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port: int, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), DelayedConnection)
        self.store_port, self.delay = port, delay
        self.sent: list[int] = []


class DelayedConnection(socketserver.StreamRequestHandler):
    server: DelayingProxy
    disable_nagle_algorithm = True

    def pass_replies_on(self, store: socket.socket) -> None:
        buffer = memoryview(bytearray(1 << 20))
        with contextlib.suppress(OSError):
            while count := store.recv_into(buffer):
                self.connection.sendall(buffer[:count])
                self.server.sent.append(count)
            self.connection.shutdown(socket.SHUT_RDWR)

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.store_port)) as store:
            replies = threading.Thread(target=self.pass_replies_on, args=[store], daemon=True)
            replies.start()
            request = b""
            with contextlib.suppress(OSError):
                for line in self.rfile:
                    request += line
                    if line == b"\r\n":
                        time.sleep(self.server.delay)
                        store.sendall(request)
                        request = b""
            with contextlib.suppress(OSError):
                store.shutdown(socket.SHUT_RDWR)
            replies.join()


@contextlib.contextmanager
def slow_store(folder: Path, delay: float) -> Iterator[tuple[list[str], DelayingProxy]]:
    """Serves the folder as s3://bucket/, on the calling thread's cores. Gives the arguments of
    `env` that lead there."""
    with_minio = Path(os.environ["MILLRACE_PROGRAM"]).with_name("with_minio")
    script = 'echo "$AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY"; exec cat'
    command = [str(with_minio), str(folder), "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ran:
        words = ran.stdout.readline().split() if ran.stdout else []
        if not words:
            raise RuntimeError("MinIO did not start")
        address, key, secret = words
        with DelayingProxy(int(address.rpartition(":")[2]), delay) as proxy:
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            settings = [
                f"AWS_ENDPOINT_URL_S3=http://127.0.0.1:{proxy.server_address[1]}",
                f"AWS_ACCESS_KEY_ID={key}",
                f"AWS_SECRET_ACCESS_KEY={secret}",
                *("AWS_SESSION_TOKEN=", "AWS_REGION=us-east-1", "MILLRACE_OFFLINE=0", "no_proxy=*"),
            ]
            try:
                yield settings, proxy
            finally:
                proxy.shutdown()
