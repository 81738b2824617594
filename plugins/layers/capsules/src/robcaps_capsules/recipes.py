"""The published schedule that DeepCaps shares with its capsule-free twin."""

from robcaps_core import Recipe, TrainingTask


def deepcaps_paper(task: TrainingTask, *, hard_phase: float) -> Recipe:
    return Recipe(
        epochs=100,
        hard_phase=hard_phase,
        batch_size=256,
        schedule="steps",
        decay=0.5,
        decay_every=10,
        zoom=0.1,
        rotation=0.1,
        mixed_precision=False,
        keep="best",
        **task.augmentation(),
    )
