import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory):
    """No test sees a real mirror, an installed data set or another test's cache."""
    monkeypatch.setenv("DGW_INTERP_OFFLINE", "1")
    monkeypatch.setenv("DGW_INTERP_CACHE", str(cache := tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr("dgw_interp.data.read.published.mnist.SYSTEM_FOLDER", cache / "absent")


@pytest.fixture
def loopback(monkeypatch):
    """A server of its `files` at its `url`, with downloads allowed."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            self.send_response(200 if self.path in served.files else 404)
            self.end_headers()
            self.wfile.write(served.files.get(self.path, b""))

        def log_message(self, *_):
            pass

    served = HTTPServer(("127.0.0.1", 0), Handler)
    served.files, served.asked, served.url = {}, [], f"http://127.0.0.1:{served.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DGW_INTERP_OFFLINE")
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()
