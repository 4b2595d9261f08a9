import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from data_gen.importers.hub import download


class Site(ThreadingHTTPServer):
    """`pages` maps a path to its replies, of which the last repeats: a body, (status, headers), or a function."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Visit)
        self.pages, self.visits = {}, Counter()

    def add(self, name, *replies):
        self.pages[f"/{name}"] = list(replies)
        return f"http://127.0.0.1:{self.server_port}/{name}"


class Visit(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits[self.path[1:]] += 1
        replies = self.server.pages[self.path]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        with suppress(ConnectionError):
            if callable(reply):
                reply(self)
            elif isinstance(reply, bytes):
                self.start(200, {"Content-Length": len(reply)})
                self.wfile.write(reply)
            else:
                self.start(*reply)

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def drip(self, start):
        self.wfile.write(start)
        for _ in range(400):
            self.wfile.write(b"x")
            time.sleep(0.05)

    def log_message(self, *words):
        """Keeps requests out of the tests' output."""


@pytest.fixture
def site(monkeypatch):
    """A web server on the loopback interface, and a downloader that pauses only briefly."""
    monkeypatch.setattr(download, "RETRY_DELAY_SECONDS", 0.01)
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
