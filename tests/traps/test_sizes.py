"""Small files that claim absurd sizes are refused for that reason, in one process with a cap on its memory."""

import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy
import pytest
import torch
from numpy.lib import format as npy
from PIL import Image

import robcaps
from robcaps_core.models.checkpoints import write_tensors
from tests.datasets.writers import picture, write


def image_claiming(path, kind, side):
    Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), kind)
    content = buffer.getvalue()
    if kind == "PNG":
        header = b"IHDR" + struct.pack(">2I", side, side) + content[24:29]
        content = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    else:
        start, layout = {"JPEG": (content.find(b"\xff\xc0") + 5, ">2H"), "BMP": (18, "<2I"), "GIF": (6, "<2H")}[kind]
        content = content[:start] + struct.pack(layout, side, side) + content[start + struct.calcsize(layout) :]
    write(path / f"a/x.{kind.lower()}", content)
    picture(path / "b/x.png", 1)


def array_claiming(path, shape):
    numpy.savez(path, labels=[0, 1])
    with zipfile.ZipFile(path, "a") as file, file.open("images.npy", "w") as member:
        npy.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})


def idx_claiming(path, *sizes):
    write(path / "t10k-images-idx3-ubyte", struct.pack(">4I", 2051, *sizes))


def safetensors_claiming(path, length, values):
    header = json.dumps({"a": {"dtype": "F32", "shape": [values], "data_offsets": [0, 4 * values]}}).encode()
    write(path, struct.pack("<Q", length or len(header)) + header)


def card_claiming(path, **claims):
    card = robcaps.build_model("shallowcaps", shape=(1, 28, 28), classes=10, filters=1).card.to_dict()
    write_tensors(path, {"a": torch.zeros(1)}, {"card": card | claims})


def zeros(*shape):
    return numpy.zeros(shape, numpy.uint8)


def nested_in_itself():
    stored = {}
    stored["model"] = stored
    return stored


CLAIMS = {
    "png": (lambda path: image_claiming(path, "PNG", 2**30), "80,000,000 pixels"),
    "png-below-pillows-limit": (lambda path: image_claiming(path, "PNG", 9000), "80,000,000 pixels"),
    "png-that-pillow-warns-of": (lambda path: image_claiming(path, "PNG", 12_000), "80,000,000 pixels"),
    "jpeg": (lambda path: image_claiming(path, "JPEG", 65_000), "80,000,000 pixels"),
    "bmp": (lambda path: image_claiming(path, "BMP", 2**30), "80,000,000 pixels"),
    "gif": (lambda path: image_claiming(path, "GIF", 65_000), "80,000,000 pixels"),
    "shape.npz": (lambda path: array_claiming(path, (10**6,) * 3), "claims the shape"),
    "labels.npz": (lambda path: numpy.savez_compressed(path, x=zeros(2, 8, 8), y=zeros(10**7)), "limit is 5,000,000"),
    "enlarged.npz": (lambda path: numpy.savez_compressed(path, x=zeros(5000, 5, 5), y=zeros(5000)), "limit is 4 GiB"),
    "idx-count": (lambda path: idx_claiming(path, 2**32 - 1, 28, 28), "limit is 1,000,000"),
    "idx-count-within-the-limit": (lambda path: idx_claiming(path, 999_999, 28, 28), "length does not fit"),
    "idx-sides": (lambda path: idx_claiming(path, 1, 2**31, 2**31), "describes something else"),
    "header.safetensors": (lambda path: safetensors_claiming(path, 2**60, 1), "header too large"),
    "tensor.safetensors": (lambda path: safetensors_claiming(path, 0, 10**12), "not fully covered"),
    "classes.safetensors": (lambda path: card_claiming(path, classes=10**12), "at most 100,000 classes"),
    "sides.safetensors": (lambda path: card_claiming(path, shape=[1, 10**9, 10**9]), "at most 67,108,864 values"),
    "channels.safetensors": (lambda path: card_claiming(path, shape=[80_000, 28, 28], options={}), "holds 1 values"),
    "weights.safetensors": (lambda path: card_claiming(path, shape=[3, 128, 128], classes=100), "holds 1 values"),
    "option.safetensors": (lambda path: card_claiming(path, options={"filters": 10**9}), "at most 4096"),
    "negative.safetensors": (lambda path: card_claiming(path, shape=[1, -28, 28]), "faulty shape"),
    "history.safetensors": (lambda path: card_claiming(path, training={"seen": 3}), "faulty training record"),
    "expanded.pt": (lambda path: torch.save({"a": torch.zeros(1).expand(10**6, 10**6)}, path), "do not fit"),
    "endless.pt": (lambda path: torch.save(nested_in_itself(), path), "not a weights file"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address space that can be capped")
def test_absurd_sizes_are_refused_under_a_memory_cap(tmp_path):
    for name, (make, _) in CLAIMS.items():
        make(tmp_path / name)
    command = [sys.executable, Path(__file__).with_name("capped.py"), tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    refusals = json.loads(done.stdout)
    assert {name: refusals[name] for name, (_, reason) in CLAIMS.items() if reason not in refusals[name]} == {}
