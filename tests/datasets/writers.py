"""Small files in the publishers' formats."""

import gzip
import pickle
import struct

import numpy
from PIL import Image

import robcaps


def load(name, split="test", data_dir=None, **options):
    return robcaps.load_dataset(robcaps.Choice(str(name), **options), split, data_dir=data_dir)


def noise(*shape, seed=0):
    return numpy.random.default_rng(seed).integers(0, 256, shape, numpy.uint8)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def picture(path, pixels, **settings):
    """`pixels` is an image, an array, or the shade of a plain grey square."""
    if isinstance(pixels, int):
        pixels = numpy.full((8, 8), pixels, numpy.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **settings)
    return path


def shades(split):
    """The label of each plain square, by its shade."""
    return dict(zip(split.images[:, 0, 0, 0].tolist(), split.labels.tolist(), strict=True))


def write_idx(folder, images=None, labels=None, zipped=False):
    for seed, prefix in enumerate(("train", "t10k")):
        pixels = noise(20, 28, 28, seed=seed) if images is None else images
        digits = noise(len(pixels), seed=seed) % 10 if labels is None else numpy.array(labels, numpy.uint8)
        for name, content in (
            ("images-idx3", struct.pack(">4I", 2051, *pixels.shape) + pixels.tobytes()),
            ("labels-idx1", struct.pack(">2I", 2049, len(digits)) + digits.tobytes()),
        ):
            write(folder / f"{prefix}-{name}-ubyte{'.gz' * zipped}", gzip.compress(content) if zipped else content)


def write_cifar(root, classes, binary=False, protocol=2):
    if classes == 10:
        folder = root / f"cifar-10-batches-{'bin' if binary else 'py'}"
        files = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    else:
        folder, files = root / f"cifar-100-{'binary' if binary else 'python'}", ["train", "test"]
    for seed, name in enumerate(files):
        pixels, labels = noise(6, 3072, seed=seed), noise(6, seed=seed) % classes
        if binary:
            before = [labels] if classes == 10 else [labels // 5, labels]
            write(folder / f"{name}.bin", numpy.column_stack([*before, pixels]).tobytes())
        else:
            batch = {"data": pixels, "labels" if classes == 10 else "fine_labels": labels.tolist()}
            write(folder / name, pickle.dumps(batch, protocol))
    names = [f"thing_{number}" for number in range(classes)]
    if binary:
        write(folder / ("batches.meta.txt" if classes == 10 else "fine_label_names.txt"), "\n".join(names).encode())
    else:
        meta = {"label_names" if classes == 10 else "fine_label_names": names}
        write(folder / ("batches.meta" if classes == 10 else "meta"), pickle.dumps(meta, protocol))
    return folder


def write_gtsrb(root, training="Training"):
    base, rows = root / "gtsrb", ["Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId"]
    for label in range(3):
        for frame in range(4):
            name = f"GTSRB/{training}/{label:05}/{frame // 2:05}_{frame % 2:05}.ppm"
            picture(base / name, noise(25 + 9 * frame, 40, 3, seed=4 * label + frame))
        write(base / f"GTSRB/{training}/{label:05}/GT-{label:05}.csv", rows[0].encode())
        picture(base / f"GTSRB/Final_Test/Images/{label:05}.ppm", noise(50, 47, 3, seed=label))
        rows.append(f"{label:05}.ppm;47;50;5;5;42;45;{42 - label}")
    write(base / "GT-final_test.csv", "\r\n".join(rows).encode())
    return base
