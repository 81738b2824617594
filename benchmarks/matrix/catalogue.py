"""Every cell, with its size and its targets. A sweep comes before the cell that borrows a round from it."""

from fnmatch import fnmatchcase
from typing import Any

from benchmarks.matrix.attack_cells import SWEEP, AttackCell, DeadlineCell, GrowthCell
from benchmarks.matrix.cell import Cell
from benchmarks.matrix.command_cell import CommandCell
from benchmarks.matrix.layer_cell import ClassLayerCell
from benchmarks.matrix.loading_cell import LoadingCell
from benchmarks.matrix.measuring import Settings
from benchmarks.matrix.training_cell import TrainingCell
from benchmarks.matrix.transfer_cell import TransferCell
from benchmarks.matrix.zoo import SUBJECTS


def _attack(name: str, what: str, subject: str, images: int, kind: type = AttackCell, **details: Any) -> Cell:
    return kind(name, f"{SUBJECTS[subject].title}, {what}", subject, images, **details)


def _headline(subject: str, images: int, one: float, eight: float, **details: Any) -> list[Cell]:
    """The sweep and the single budget. A sweep's target holds on any device, unless a GPU has its own."""
    on_gpu = details.pop("gpu_sweep_target", eight)
    sweep = {"shares": SWEEP, "target": eight, "gpu_target": on_gpu, "peer_rounds": 1}
    sweep["gpu_images"] = details.get("gpu_images", AttackCell.gpu_images)
    return [
        _attack(f"sweep/{subject}", "eight budgets", subject, images, **sweep),
        _attack(f"pgd/{subject}", "PGD-40", subject, images, target=one, **{"peer_rounds": 2} | details),
    ]


def _smallest(attack: str, what: str, subject: str, images: int, norm: str = "l2") -> Cell:
    name = f"{attack}{'-linf' * (norm == 'linf')}/{subject}"
    return _attack(name, what, subject, images, attack=attack, norm=norm, shares=(), gpu_images=500)


_ONE_SURVIVOR = {"shares": (0.2,), "gpu_images": 1}  # so that stopping early saves nothing
_NO_ZOOM = {"attack": "affine", "eps": 0.25, "options": {"zoom": 0, "curve_steps": 0}}  # Foolbox cannot zoom
_EVERY_STEP = {"grows": "steps", "steps": 10, "options": {"early_stop": False}}

CELLS: list[Cell] = [
    _attack("small/pgd-1", "PGD-40", "lenet", 1, **_ONE_SURVIVOR),
    _attack("small/pgd-1-repeated", "PGD-40, 20 calls", "lenet", 1, calls=20, **_ONE_SURVIVOR),
    _attack("small/pgd-1-deepcaps", "PGD-40", "deepcaps", 1, **_ONE_SURVIVOR),
    _attack("small/pgd-16", "PGD-40", "lenet", 16, gpu_images=16),
    _attack("small/fgsm-1", "FGSM", "lenet", 1, attack="fgsm", steps=1, gpu_images=1),
    _attack("fgsm/lenet", "FGSM", "lenet", 1000, attack="fgsm", steps=1, gpu_images=10_000),
    _attack("fgsm/resnet20", "FGSM", "resnet20", 256, attack="fgsm", steps=1, gpu_images=10_000),
    _attack("fgsm/deepcaps", "FGSM", "deepcaps", 128, attack="fgsm", steps=1),
    _attack("pgd/lenet", "PGD-40", "lenet", 1000),
    _attack("pgd/lenet-10000", "PGD-40", "lenet", 10_000, gpu_images=10_000, peer_rounds=2),
    _attack("l2/lenet", "L2 PGD-40", "lenet", 500, norm="l2"),
    _attack("l2/deepcaps", "L2 PGD-40", "deepcaps", 32, norm="l2", peer_rounds=2),
    _attack("pgd/3-classes", "PGD-40", "3-classes", 32, peer_rounds=2),
    _attack("pgd/64-pixels", "PGD-40", "64-pixels", 16, peer_rounds=1),
    _attack("pgd/self-routing", "PGD-40", "self-routing", 32, peer_rounds=2),
    _attack("pgd/efficient-capsnet", "PGD-40", "efficient-capsnet", 64, peer_rounds=3),
    _attack("pgd/own-module", "PGD-40", "own-module", 64, peer_rounds=3),
    _attack("apgd/lenet", "APGD-100", "lenet", 256, attack="apgd", steps=100),
    _attack("square/lenet", "Square, 500 queries", "lenet", 128, attack="square", steps=500),
    _attack("pattern/lenet", "hail search, 500 queries", "lenet", 128, attack="hail-search", steps=500, eps=0.011),
    _attack("affine/lenet", "rotation and shift", "lenet", 200, **_NO_ZOOM),
    _attack("affine/resnet20", "rotation and shift", "resnet20", 32, **_NO_ZOOM),
    *(
        _smallest(attack, what, subject, images)
        for attack, what in (("cw", "CW"), ("ddn", "DDN"), ("fmn", "FMN"), ("deepfool", "DeepFool"))
        for subject, images in (("lenet", 100), ("resnet20", 16))
    ),
    _smallest("fmn", "L∞ FMN", "lenet", 100, "linf"),
    _smallest("cw", "CW", "efficient-capsnet", 32),
    TransferCell(
        "transfer/two-models", "LeNet and Efficient-CapsNet, transfer", ("lenet", "efficient-capsnet"), 128, 0.1, 20
    ),
    TrainingCell("training/lenet", "LeNet, training", "lenet", 4000, epochs=4, from_scratch=True, scored=1000),
    TrainingCell("training/deepcaps", "DeepCaps, training", "deepcaps", 384, peer_rounds=2),
    TrainingCell("training/shallowcaps", "ShallowCaps, training", "shallowcaps", 384, peer_rounds=2),
    TrainingCell(
        "adversarial-training/lenet", "LeNet, 3-step adversarial training", "lenet", 4000, attack_steps=3, scored=1000
    ),
    TrainingCell(
        "adversarial-training/deepcaps",
        "DeepCaps, 3-step adversarial training",
        "deepcaps",
        256,
        attack_steps=3,
        peer_rounds=1,
    ),
    LoadingCell("loading/folder", "A folder of 64-pixel JPEGs, first pass", 5000, 64),
    _attack("command/lenet-1", "`robcaps run`", "lenet", 1, CommandCell, gpu_images=1),
    _attack("command/lenet", "`robcaps run`", "lenet", 1000, CommandCell, peer_rounds=3),
    _attack("command/deepcaps", "`robcaps run`", "deepcaps", 32, CommandCell, peer_rounds=2),
    _attack("growth/steps-lenet", "every step of PGD", "lenet", 500, GrowthCell, **_EVERY_STEP),
    _attack("growth/steps-efficient-capsnet", "every step of PGD", "efficient-capsnet", 64, GrowthCell, **_EVERY_STEP),
    _attack("growth/images-lenet", "PGD-10", "lenet", 1000, GrowthCell, steps=10, gpu_images=10_000),
    _attack("growth/images-lenet-large", "PGD-3", "lenet", 5000, GrowthCell, steps=3, gpu_images=10_000),
    _attack("growth/images-resnet20", "PGD-10", "resnet20", 160, GrowthCell, steps=10, gpu_images=2000),
    ClassLayerCell("layer/10-classes", "The class layer, 10 classes", 10, calls=10, gpu_images=1024),
    ClassLayerCell("layer/100-classes", "The class layer, 100 classes", 100, calls=2, gpu_images=256, most_memory=0.25),
    _attack("pgd/100-classes", "PGD-40", "100-classes", 32, target=8, float32_target=2, peer_rounds=1),
    *_headline("resnet20", 256, 2, 10, gpu_images=1000, peer_rounds=3),
    *_headline("fmcaps", 128, 3, 20, float32_target=2),
    *_headline("yaocaps", 128, 3, 20, float32_target=2, peer_rounds=1),
    *_headline("shallowcaps", 128, 3, 20, float32_target=2, rated=True),
    *_headline(
        "deepcaps",
        128,
        4,
        20,
        float32_target=2,
        rated=True,
        explained=True,
        gpu_images=10_000,
        gpu_target=6,
        gpu_sweep_target=30,
    ),
    _attack("deadline/deepcaps-64", "PGD-40", "deepcaps-64", 10_000, DeadlineCell, gpu_images=10_000, most_seconds=8),
]


def chosen(patterns: list[str], settings: Settings) -> list[Cell]:
    """The cells whose names match a pattern, in the catalogue's order. A pattern that matches none is a mistake."""
    cells = [cell for cell in CELLS if cell.runs_with(settings)]
    for pattern in patterns:
        if not any(fnmatchcase(cell.name, pattern) for cell in cells):
            raise ValueError(f"No cell for this device matches {pattern!r}. See --list.")
    return [cell for cell in cells if any(fnmatchcase(cell.name, pattern) for pattern in patterns)]
