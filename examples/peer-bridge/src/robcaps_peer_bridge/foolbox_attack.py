"""The attack `foolbox`."""

import math

import foolbox
import robcaps
from torch import Tensor, nn

from robcaps_peer_bridge import PeerOptions
from robcaps_peer_bridge.peer import PeerAttack


class Foolbox(PeerAttack):
    toolkit, base = foolbox.attacks, foolbox.attacks.base.AttackWithDistance
    usual = {"linf": "LinfPGD", "l2": "L2PGD"}
    filled = ("distance",)

    def __init__(self, options: PeerOptions) -> None:
        super().__init__(options)
        self._attack = self.build(distance=getattr(foolbox.distances, options.norm))
        self.require_norm({math.inf: "linf", 2: "l2"}.get(self._attack.distance.p))
        if options.targeted and isinstance(self._attack, foolbox.attacks.deepfool.DeepFoolAttack):
            # Foolbox accepts the target, and then steps towards the nearest class whatever it is.
            raise robcaps.RobcapsError(f"{self.options.method} cannot be targeted. Choose another method.")
        self.minimises = isinstance(self._attack, foolbox.attacks.base.MinimizationAttack)
        self.passes = getattr(self._attack, "steps", 1)

    def step_size(self, eps: float) -> float | None:
        return getattr(self._attack, "abs_stepsize", None) or eps * getattr(self._attack, "rel_stepsize", 0)

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor, eps: float, targets: Tensor | None) -> Tensor:
        goal = foolbox.Misclassification(labels) if targets is None else foolbox.TargetedMisclassification(targets)
        budget = {} if self.minimises else {"epsilon": eps}
        try:
            found = self._attack.run(foolbox.PyTorchModel(model, (0, 1), images.device), images, goal, **budget)
        except ValueError as error:
            raise robcaps.RobcapsError(f"{self.options.method} cannot do this: {error}.") from error
        return self.inside(images, found, eps)
