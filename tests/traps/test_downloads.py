"""A download over real HTTP, from a server on this machine that misbehaves and then recovers."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from torchvision import datasets

import robcaps
from tests.datasets.writers import write_idx

PAGE = b"<!DOCTYPE html><html><body>Sign in to this network</body></html>"
# The status, the body and the length that is announced, for a file's content.
FAULTS = {
    "truncated": lambda content: (200, content[:30], 30),
    "dropped half way": lambda content: (200, content[:30], len(content)),
    "a web page": lambda content: (200, PAGE, len(PAGE)),
    "empty": lambda content: (200, b"", 0),
    "a server error": lambda content: (503, PAGE, len(PAGE)),
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    write_idx(tmp_path, zipped=True)
    files = {name: (tmp_path / name).read_bytes() for name, _ in datasets.MNIST.resources}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = files[self.path[1:]]
            # Only the last file fails, so that three good ones are there to be left behind.
            fails = self.server.fault and self.path[1:] == list(files)[-1]
            status, body, length = self.server.fault(content) if fails else (200, content, len(content))
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{running.server_port}/"])
        sums = [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
        monkeypatch.setattr(datasets.MNIST, "resources", sums)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_broken_download_leaves_nothing_and_the_next_succeeds(server, fault):
    server.fault = fault
    with pytest.raises(robcaps.RobcapsError, match=r"downloading it failed.*--data-dir"):
        robcaps.load_dataset("mnist")
    assert [*Path(os.environ["ROBCAPS_DATA_DIR"]).iterdir(), *Path(os.environ["ROBCAPS_CACHE_DIR"]).iterdir()] == []
    server.fault = None
    assert len(robcaps.load_dataset("mnist")) == 20
