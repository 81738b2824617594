"""The other toolkits' attacks, behind one signature."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import foolbox
import torch
import torchattacks
from torch import Tensor, nn

# adv-lib imports its plotting server, which no attack here uses.
if importlib.util.find_spec("visdom") is None:
    sys.modules["visdom"] = mock.MagicMock()

from adv_lib.attacks import pgd_linf


@dataclass(frozen=True)
class Budget:
    eps: float
    steps: int
    step_size: float


Peer = Callable[[nn.Module, Tensor, Tensor, Budget], Tensor]


def _foolbox_pgd(model: nn.Module, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
    attack = foolbox.attacks.LinfPGD(abs_stepsize=budget.step_size, steps=budget.steps)
    return attack.run(foolbox.PyTorchModel(model, (0, 1), images.device), images, labels, epsilon=budget.eps)


def _adv_lib_pgd(model: nn.Module, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
    return pgd_linf(model, images, labels, budget.eps, steps=budget.steps, absolute_step_size=budget.step_size)


TORCHATTACKS: dict[str, Peer] = {
    "fgsm": lambda model, x, y, budget: torchattacks.FGSM(model, budget.eps)(x, y),
    "bim": lambda model, x, y, budget: torchattacks.BIM(model, budget.eps, budget.step_size, budget.steps)(x, y),
    "mim": lambda model, x, y, budget: torchattacks.MIFGSM(model, budget.eps, budget.step_size, budget.steps)(x, y),
    "pgd": lambda model, x, y, budget: torchattacks.PGD(model, budget.eps, budget.step_size, budget.steps)(x, y),
    "pgd-l2": lambda model, x, y, budget: torchattacks.PGDL2(model, budget.eps, budget.step_size, budget.steps)(x, y),
}
PGD: dict[str, Peer] = {"torchattacks": TORCHATTACKS["pgd"], "foolbox": _foolbox_pgd, "adv-lib": _adv_lib_pgd}


def survivors(peer: Peer, model: nn.Module, images: Tensor, labels: Tensor, budget: Budget, batch_size: int) -> int:
    """Attack in batches, and score the clean and the final images, as robcaps must."""
    torch.manual_seed(0)
    count = 0
    for clean, truth in zip(images.split(batch_size), labels.split(batch_size), strict=True):
        adversarial = peer(model, clean, truth, budget)
        with torch.no_grad():
            count += int(((model(clean).argmax(1) == truth) & (model(adversarial).argmax(1) == truth)).sum())
    return count
