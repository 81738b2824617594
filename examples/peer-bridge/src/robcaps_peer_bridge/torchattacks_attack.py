"""The attack `torchattacks`."""

import robcaps
import torchattacks
from torch import Tensor, nn

from robcaps_peer_bridge import PeerOptions
from robcaps_peer_bridge.peer import PeerAttack

# Of the classes without an argument `norm`, the others that take `eps` work in L∞.
_IN_L2 = ("PGDL2", "PGDRSL2", "CW", "DeepFool")


class Torchattacks(PeerAttack):
    toolkit, base = torchattacks, torchattacks.attack.Attack
    usual = {"linf": "PGD", "l2": "PGDL2"}
    filled = ("model", "eps", "norm", "n_classes")

    def __init__(self, options: PeerOptions) -> None:
        super().__init__(options)
        self.minimises = "eps" not in self.parameters
        if "norm" not in self.parameters:
            self.require_norm("l2" if self.options.method in _IN_L2 else None if self.minimises else "linf")
        self.passes = self.arguments.get("steps", self.parameters["steps"].default) if "steps" in self.parameters else 1

    def step_size(self, eps: float) -> float | None:
        if not {"alpha", "eps"} <= self.parameters.keys():
            return None
        # Its default step suits its default budget, and would fall short of a larger one.
        return self.arguments.get("alpha", eps * self.parameters["alpha"].default / self.parameters["eps"].default)

    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor, eps: float, targets: Tensor | None) -> Tensor:
        filled = {"eps": eps, "norm": self.options.norm.capitalize(), "n_classes": model.classes}
        attack = self.build(model, alpha=self.step_size(eps), **filled)
        if targets is not None:
            if "targeted" not in attack.supported_mode:
                raise robcaps.RobcapsError(f"{self.options.method} cannot be targeted. Choose another method.")
            attack.set_mode_targeted_by_label(quiet=True)
        return self.inside(images, attack(images, labels if targets is None else targets), eps)
