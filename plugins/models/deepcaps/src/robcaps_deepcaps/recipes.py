"""How DeepCaps is trained."""

import math

from robcaps_core import Recipe, TrainingTask


def recipes(task: TrainingTask, sides: tuple[int, int]) -> dict[str, Recipe]:
    fast_images = 3_000_000 if task.on_gpu else 250_000 * 32 * 32 // math.prod(sides)
    return {
        "quick": Recipe(epochs=task.epochs_for(12_000), batch_size=64, learning_rate=2e-3),
        "fast": Recipe(
            epochs=task.epochs_for(fast_images, most=60),
            batch_size=256 if task.on_gpu else 128,
            optimiser="muon",
            learning_rate=2e-3,
            **task.augmentation(),
        ),
        "paper": Recipe(
            epochs=100,
            hard_epochs=100,
            batch_size=256,
            schedule="steps",
            decay=0.5,
            decay_every=10,
            zoom=0.1,
            rotation=0.1,
            mixed_precision=False,
            keep="best",
            **task.augmentation(),
        ),
    }
