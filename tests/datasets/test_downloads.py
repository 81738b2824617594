import gzip
import socket
from pathlib import Path
from urllib.error import URLError

import pytest
from torchvision import datasets

from robcaps import RobcapsError
from tests.datasets.writers import load, write, write_idx


@pytest.fixture(autouse=True)
def no_redirects(monkeypatch):
    monkeypatch.setattr(datasets.utils, "_get_redirect_url", lambda url, **keywords: url)


def test_a_download_lands_in_torchvisions_layout_once(root, tmp_path, monkeypatch, capsys):
    write_idx(tmp_path, zipped=True)
    write(root / "MNIST/raw/mine.txt", b"kept")
    fetched = []

    def retrieve(url, path):
        print("Downloading", url)
        fetched.append(url)
        write(Path(path), (tmp_path / Path(path).name).read_bytes())

    monkeypatch.setattr(datasets.utils, "_urlretrieve", retrieve)
    monkeypatch.setattr(datasets.utils, "check_md5", lambda *arguments, **keywords: True)
    test, _ = load("mnist"), load("mnist", "train")
    assert test.images.numpy().tobytes() == gzip.decompress((tmp_path / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    assert (len(fetched), capsys.readouterr().out) == (4, "")
    assert [path.name for path in root.iterdir()] == ["MNIST"]
    assert (root / "MNIST/raw/mine.txt").read_bytes() == b"kept"
    assert len(datasets.MNIST(root)) == 20


@pytest.mark.parametrize("breaks_off", [True, False])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mnist", "t10k-images-idx3-ubyte.gz"),
        ("fashion-mnist", "FashionMNIST"),
        ("cifar10", "cifar-10-python.tar.gz"),
        ("cifar100", "cifar-100-binary.tar.gz"),
        ("svhn", "test_32x32.mat"),
        ("gtsrb", "GTSRB_Final_Test_GT.zip"),
    ],
)
def test_a_failed_download_names_the_files_and_leaves_nothing(root, monkeypatch, name, file, breaks_off):
    timeouts = []

    def retrieve(url, path):
        timeouts.append(socket.getdefaulttimeout())
        write(Path(path), b"part of it")
        if breaks_off:
            raise URLError("connection lost")

    monkeypatch.setattr(datasets.utils, "_urlretrieve", retrieve)
    with pytest.raises(RobcapsError, match=f"failed.*{file}.*--data-dir"):
        load(name)
    assert list(root.iterdir()) == []
    assert (set(timeouts), socket.getdefaulttimeout()) == ({30}, None)
