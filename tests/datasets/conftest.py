import os
import socket
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """A test that forgets its files must fail, not download them."""

    def refuse(*arguments, **keywords):
        pytest.fail("a test reached for the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture
def root(isolated):
    return Path(os.environ["ROBCAPS_DATA_DIR"])


@pytest.fixture
def cache(isolated):
    return Path(os.environ["ROBCAPS_CACHE_DIR"]) / "images"
