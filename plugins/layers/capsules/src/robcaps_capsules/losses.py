"""The margin loss of Sabour et al."""

import torch
from torch import Tensor
from torch.nn import functional


def margin_loss(lengths: Tensor, labels: Tensor, *, hard: bool = False) -> Tensor:
    """Summed over classes and averaged over the batch. `hard` takes the tighter margins of DeepCaps' second phase."""
    upper, lower, absent_weight = (0.95, 0.05, 0.8) if hard else (0.9, 0.1, 0.5)
    present = functional.one_hot(labels, lengths.shape[1]).bool()
    return (
        torch.where(present, (upper - lengths).relu() ** 2, absent_weight * (lengths - lower).relu() ** 2).sum(1).mean()
    )
