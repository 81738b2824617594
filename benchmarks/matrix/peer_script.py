"""A peer's whole script, for `robcaps run` to be timed against. It imports one toolkit, and nothing of robcaps."""

import json
import sys

import torch

from benchmarks import peers


def main(path: str, toolkit: str, batch_size: str, device: str) -> None:
    model, images, labels, budget = torch.load(path, map_location=device, weights_only=False)  # the cell's own file
    counted = peers.Counted(model)
    survivors = peers.survivors(peers.ATTACKS["pgd"][toolkit], counted, images, labels, budget, int(batch_size))
    print(json.dumps({"survivors": survivors, "passes": counted.passes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
