"""The forms of recipe that models with a convolutional trunk share."""

from robcaps_core import Recipe, TrainingTask


def fast_recipe(task: TrainingTask, images_on_cpu: int) -> Recipe:
    """One cycle of Muon with augmentation. `images_on_cpu` is what the model can afford without a GPU."""
    return Recipe(
        epochs=task.epochs_for(3_000_000 if task.on_gpu else images_on_cpu, most=60),
        batch_size=256 if task.on_gpu else 128,
        optimiser="muon",
        learning_rate=3e-3,
        weight_decay=0.05,
        **task.augmentation(),
    )


def sgd_recipe(task: TrainingTask, epochs: int, drops: tuple[int, ...], weight_decay: float) -> Recipe:
    """The usual CIFAR schedule: SGD from 0.1, divided by ten at each epoch of `drops`."""
    return Recipe(
        epochs=epochs,
        optimiser="sgd",
        learning_rate=0.1,
        weight_decay=weight_decay,
        schedule="steps",
        decay=0.1,
        decay_at=tuple(epoch / epochs for epoch in drops),
        shift=0.125,
        flip=task.mirrors,
        mixed_precision=False,
    )


def resnet_recipes(task: TrainingTask, quick: Recipe, images_on_cpu: int) -> dict[str, Recipe]:
    return {"quick": quick, "fast": fast_recipe(task, images_on_cpu), "paper": sgd_recipe(task, 200, (80, 150), 2e-4)}
