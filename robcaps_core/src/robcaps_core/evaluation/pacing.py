"""Schedules for the steps of an attack."""

import math

import torch

_STEPS_BETWEEN_SYNCS = 4


def cosine(first: float, last: float, progress: float) -> float:
    """Goes from `first` to `last` along a half cosine, as `progress` goes from 0 to 1."""
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2


def is_time_to_look(step: int, device: torch.device) -> bool:
    """Whether to look for finished samples after this step. Looking makes the host wait for a GPU."""
    return device.type == "cpu" or (step + 1) % _STEPS_BETWEEN_SYNCS == 0
