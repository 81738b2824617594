"""How DeepCaps is trained."""

import math
from typing import Any

from robcaps_capsules.recipes import deepcaps_paper
from robcaps_core import Recipe, TrainingTask


def recipes(task: TrainingTask, sides: tuple[int, int]) -> dict[str, Recipe]:
    quick_images = 10_000 if math.prod(sides) < 64 * 64 else 6_000
    fast_images = 3_000_000 if task.on_gpu else 270_000 * 32 * 32 // math.prod(sides)
    fast_epochs = task.epochs_for(fast_images, most=60 if task.on_gpu else 16)
    # A run of a few epochs loses more to strong augmentation than it gains.
    variety: dict[str, Any] = {"zoom": 0.1, "rotation": 8.0, "contrast": 0.5} if fast_epochs >= 10 else {"shift": 0.07}
    return {
        "quick": Recipe(epochs=task.epochs_for(quick_images), batch_size=64, optimiser="muon", learning_rate=1e-3),
        "fast": Recipe(
            epochs=fast_epochs,
            batch_size=256 if task.on_gpu else 128,
            optimiser="muon",
            muon_rate=0.03,
            learning_rate=7e-4,
            weight_decay=0.03,
            **task.augmentation() | variety,
        ),
        "paper": deepcaps_paper(task, hard_phase=1),
    }
