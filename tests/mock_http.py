"""An HTTP server on the loopback interface, which stands in for a chat API or for the Hub."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(respond):
    """Yield the address of a server. `respond(path, headers, body)` returns a status and JSON.

    In place of the JSON, an iterator of bytes is sent piece by piece, twenty pieces a second.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = respond(self.path, self.headers, body)
            trickles = isinstance(answer, Iterator)
            data = b"" if trickles else json.dumps(answer).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                if not trickles:
                    self.send_header("Content-Length", str(len(data)))
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(data)
                for piece in answer if trickles else ():
                    self.wfile.write(piece)
                    time.sleep(0.05)

        do_GET = do_POST

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
