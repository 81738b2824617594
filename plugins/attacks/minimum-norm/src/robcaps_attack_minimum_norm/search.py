"""What a run has found so far."""

import math
from typing import Any

import torch
from torch import Tensor

from robcaps_attack_minimum_norm.geometry import ORDERS
from robcaps_core import GradientAttack, Trial


class Search:
    """Holds each sample's cheapest candidate that looked successful or, until there is one, its latest."""

    def __init__(self, trial: Trial, attack: GradientAttack[Any], *, confidence: float, has_lengths: bool) -> None:
        self.trial, self.attack, self.confidence, self._has_lengths = trial, attack, confidence, has_lengths
        self.order = ORDERS[attack.options.norm]
        self.rows = torch.arange(len(trial), device=trial.images.device)
        self.may_stop: bool = attack.options.early_stop and not trial.is_random
        self.kept = trial.images.clone()
        self.cost = trial.images.new_full((len(trial),), math.inf)
        with trial.precise():
            self.clean_scores = self.scores(self.rows, trial.images)

    def scores(self, rows: Tensor, candidates: Tensor) -> Tensor:
        """One forward pass, scaled as the objective takes it."""
        logits = self.trial.scores(rows, candidates)
        return self.attack.scaled(logits.exp()) if self._has_lengths else logits

    def lead(self, rows: Tensor, scaled_scores: Tensor) -> Tensor:
        """Positive once the goal is reached with the confidence asked for."""
        return self.trial.margin(rows, scaled_scores) - self.confidence
