"""Time and peak memory of loading a large folder of images. Needs Linux or macOS.

The folder is made of hard links to a few JPEGs, so it is cheap. The cache is not: 20 GB at the defaults.
Both are deleted afterwards. Each stage runs in a process of its own, so that its peak is its own.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy
from PIL import Image

CLASSES = 10
BATCH = 128


def write_folder(folder: Path, count: int, side: int) -> None:
    """Smooth colours with some grain, which compress about as photographs do."""
    random = numpy.random.default_rng(0)
    for label in range(CLASSES):
        (members := folder / f"class-{label}").mkdir(parents=True)
        smooth = Image.fromarray(random.integers(0, 232, (16, 16, 3), numpy.uint8)).resize((side, side), 2)
        grain = random.integers(0, 24, (side, side, 3), numpy.uint8)
        Image.fromarray(numpy.asarray(smooth) + grain).save(members / "0.jpg", quality=90)
        for index in range(1, count // CLASSES):
            (members / f"{index}.jpg").hardlink_to(members / "0.jpg")


def measure(folder: Path, reads_all: bool) -> str:
    import torch

    import robcaps

    start = time.perf_counter()
    splits = [robcaps.load_dataset(folder, split) for split in ("train", "test")]
    for split in splits if reads_all else []:
        for indices in torch.randperm(len(split)).split(BATCH):
            split.batch(indices)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    shape = "×".join(map(str, splits[0].shape))
    return (
        f"{sum(map(len, splits)):,} of {shape}, {torch.get_num_threads()} threads: {seconds:.1f} s, {peak / 1e9:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--scratch", help="a folder on a real disk; a temporary folder held in memory will not do")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        os.environ["ROBCAPS_CACHE_DIR"] = str(Path(scratch, "cache"))
        write_folder(folder := Path(scratch, "images"), arguments.images, arguments.side)
        for stage, reads_all in (("first load", False), ("cached load", False), ("and a shuffled pass", True)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(f"{stage:20} {process.submit(measure, folder, reads_all).result()}", flush=True)


if __name__ == "__main__":
    main()
