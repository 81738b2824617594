"""The training that the compared models share."""

from typing import Any

Keys = dict[str, Any]

DIGITS = "mnist-5k"

_CYCLE: Keys = {"schedule": "one-cycle", "warm_up": 0.15, "keep": "last", "validations": 0}
_SHORT: Keys = _CYCLE | {"weight_decay": 0, "zoom": 0, "rotation": 0, "contrast": 0, "validation": 0.002}

# Each network keeps the peak rate of its own quick recipe, at which it can learn in a few hundred steps.
SMOKE: Keys = _SHORT | {"optimiser": "adam", "batch_size": 16, "epochs": 0.008, "shift": 0, "flip": False}
SMALL: Keys = _SHORT | {"optimiser": "muon", "batch_size": 64}
FULL: Keys = _CYCLE | {
    "optimiser": "muon",
    "batch_size": 256,
    "learning_rate": 1e-3,
    "muon_rate": 0.02,
    "weight_decay": 0.03,
    "shift": 0.1,
    "zoom": 0.1,
    "rotation": 0,
    "contrast": 0,
    "validation": 0.02,
}

# mnist40's digits come shifted already.
SMALL_ON: dict[str, Keys] = {
    "mnist40": {"epochs": 0.17, "shift": 0, "flip": False},
    "gtsrb": {"epochs": 3, "shift": 0.07, "flip": False},
    "cifar10": {"epochs": 0.5, "shift": 0.07, "flip": True},
}
FULL_ON: dict[str, Keys] = {
    "mnist40": {"epochs": 15, "shift": 0, "zoom": 0, "flip": False},
    "gtsrb": {"epochs": 30, "flip": False},
    "cifar10": {"epochs": 40, "flip": True},
}

SMOKE_NOTE = "At this scale the models see 32 digits each. It tests the machinery, and its figures mean nothing."
# A `smoke` model is nearly constant, so `auto` spends all its thousands of queries on each survivor.
SMOKE_AUTO_SAMPLES = 1
