"""The trained models and images that the benchmarks share, and their command line."""

import argparse
import json
from typing import Any

import torch
from torch import Tensor

import robcaps
from robcaps_core.devices import choose_device, device_name
from robcaps_core.evaluation.request import choose_samples
from robcaps_core.fingerprints import versions


def parser(description: str | None, models: list[str], samples: int) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--models", nargs="+", default=models)
    arguments.add_argument("--dataset", default="mnist-5k")
    arguments.add_argument("--samples", type=int, default=samples)
    arguments.add_argument("--device", type=choose_device, default="auto")
    return arguments


def subject(name: str, options: argparse.Namespace) -> tuple[robcaps.Model, Tensor, Tensor]:
    """The quick-trained model, frozen, and a seeded draw of test images, all on the device."""
    model = robcaps.load_model(name, options.dataset, device=options.device).requires_grad_(False)
    test = robcaps.load_dataset(options.dataset)
    return model, *test.batch(choose_samples(test, options.samples, seed=0), options.device)


def halving_budget(model: robcaps.Model, images: Tensor, labels: Tensor, norm: str = "linf") -> float:
    """A budget that about half of the images survive, to two digits."""
    low, high = (0.001, 0.5) if norm == "linf" else (0.02, 10.0)
    images, labels = images[:64], labels[:64]
    for _ in range(7):
        middle = (low * high) ** 0.5
        fooled = robcaps.attack(model, images, labels, "bim", eps=middle, norm=norm).success.float().mean()
        low, high = (low, middle) if fooled > 0.5 else (middle, high)
    return float(f"{(low * high) ** 0.5:.2g}")


def report(device: torch.device, **figures: Any) -> None:
    """Print one line of JSON."""
    print(json.dumps(figures | {"device": device_name(device), "torch": versions()["torch"]}), flush=True)
