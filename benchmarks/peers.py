"""The other toolkits' attacks, behind one signature.

A toolkit is imported when it is first used, so that a script pays only for its own.
"""

import importlib
import importlib.util
import math
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

ORDERS = {"l2": 2, "linf": math.inf}
CW_SEARCHES = 3
# At their own defaults the peers' CW fools nothing in so few steps. These are the best of a small grid: (rate, c).
CW_SETTINGS = {"lenet": (0.3, 1.0), "efficient-capsnet": (1.0, 10.0), "resnet20": (0.003, 0.01)}


@dataclass(frozen=True)
class Budget:
    eps: float
    steps: int  # or queries
    step_size: float
    c: float = 1.0  # CW's first weight


Peer = Callable[[nn.Module, Tensor, Tensor, Budget], Tensor]


def torchattacks() -> Any:
    return importlib.import_module("torchattacks")


def foolbox() -> Any:
    return importlib.import_module("foolbox")


def adv_lib() -> Any:
    # adv-lib imports its plotting server, which no attack here uses.
    if "visdom" not in sys.modules and importlib.util.find_spec("visdom") is None:
        sys.modules["visdom"] = types.ModuleType("visdom")
    return importlib.import_module("adv_lib.attacks")


def _torchattacks(make: Callable[[Any, nn.Module, Budget], Any]) -> Peer:
    return lambda model, images, labels, budget: make(torchattacks(), model, budget)(images, labels)


def _foolbox(make: Callable[[Any, Budget], Any], *, bounded: bool = False) -> Peer:
    def run(model: nn.Module, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
        wrapped = foolbox().PyTorchModel(model, (0, 1), images.device)
        limit = {"epsilon": budget.eps} if bounded else {}
        return make(foolbox().attacks, budget).run(wrapped, images, labels, **limit)

    return run


def spatial_attack(side: int, share: float, **options: Any) -> Any:
    """Foolbox's attack, within that share of the default limits of `affine`."""
    limits = importlib.import_module("robcaps_attack_affine").Limits()
    return foolbox().attacks.SpatialAttack(share * limits.shift * side, share * limits.rotation, **options)


def _foolbox_spatial(**options: Any) -> Peer:
    return lambda model, x, y, b: _foolbox(lambda *_: spatial_attack(x.shape[-1], b.eps, **options))(model, x, y, b)


def _cw_steps(budget: Budget) -> int:
    return math.ceil(budget.steps / CW_SEARCHES)


def _adv_lib_cw(model: nn.Module, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
    search = {"binary_search_steps": CW_SEARCHES, "max_iterations": _cw_steps(budget), "abort_early": False}
    start = {"learning_rate": budget.step_size, "initial_const": budget.c}
    return adv_lib().carlini_wagner_l2(model, images, labels, **start, **search)


@torch.no_grad()
def _plain_hail_search(model: nn.Module, images: Tensor, labels: Tensor, budget: Budget) -> Tensor:
    """No toolkit has this attack. Each query moves one stone, and a move is kept unless it loses margin."""
    count, _, height, width = images.shape
    stone = labels.new_tensor([[0, 1, 1, 0], [1, 1, 1, 1], [0, 1, 1, 0]]).nonzero()
    stones = int(budget.eps * height * width / len(stone))
    # The canvas has a border, so that a stone can hang over the edge.
    offsets = stone[:, 0] * (width + 3) + stone[:, 1]
    corners = (torch.arange(height)[:, None] * (width + 3) + torch.arange(width)).flatten().to(images.device)
    places = corners[torch.randint(len(corners), (count, stones))]
    found, best, live = images.clone(), images.new_full((count,), -math.inf), torch.arange(count, device=images.device)
    for query in range(budget.steps):
        tried = places[live]
        tried[:, query % stones] = corners[torch.randint(len(corners), (len(live),))]
        canvas = torch.zeros(len(live), (height + 2) * (width + 3), dtype=torch.bool, device=images.device)
        canvas.scatter_(1, (tried[..., None] + offsets).flatten(1), True)
        painted = images[live].masked_fill(canvas.view(-1, 1, height + 2, width + 3)[..., 1:-1, 1:-2], 244 / 255)
        scores, truth = model(painted), labels[live, None]
        margin = scores.scatter(1, truth, -math.inf).amax(1) - scores.gather(1, truth)[:, 0]
        kept = margin >= best[live]
        rows = live[kept]
        places[rows], best[rows], found[rows] = tried[kept], margin[kept], painted[kept]
        if not len(live := live[margin <= 0]):
            break
    return found


# By attack, with its norm where that is not its default, and then by toolkit.
ATTACKS: dict[str, dict[str, Peer]] = {
    "fgsm": {
        "torchattacks": _torchattacks(lambda lib, model, b: lib.FGSM(model, b.eps)),
        "foolbox": _foolbox(lambda lib, b: lib.FGSM(), bounded=True),
    },
    "bim": {"torchattacks": _torchattacks(lambda lib, model, b: lib.BIM(model, b.eps, b.step_size, b.steps))},
    "mim": {"torchattacks": _torchattacks(lambda lib, model, b: lib.MIFGSM(model, b.eps, b.step_size, b.steps))},
    "pgd": {
        "torchattacks": _torchattacks(lambda lib, model, b: lib.PGD(model, b.eps, b.step_size, b.steps)),
        "foolbox": _foolbox(lambda lib, b: lib.LinfPGD(abs_stepsize=b.step_size, steps=b.steps), bounded=True),
        "adv-lib": lambda model, x, y, b: adv_lib().pgd_linf(
            model, x, y, b.eps, steps=b.steps, absolute_step_size=b.step_size
        ),
    },
    "pgd-l2": {
        "torchattacks": _torchattacks(lambda lib, model, b: lib.PGDL2(model, b.eps, b.step_size, b.steps)),
        "foolbox": _foolbox(lambda lib, b: lib.L2PGD(abs_stepsize=b.step_size, steps=b.steps), bounded=True),
    },
    "apgd": {
        "torchattacks": _torchattacks(lambda lib, model, b: lib.APGD(model, eps=b.eps, steps=b.steps)),
        "adv-lib": lambda model, x, y, b: adv_lib().apgd(
            model, x, y, b.eps, math.inf, n_iter=b.steps, loss_function="ce"
        ),
    },
    "square": {"torchattacks": _torchattacks(lambda lib, model, b: lib.Square(model, eps=b.eps, n_queries=b.steps))},
    "affine": {"foolbox grid": _foolbox_spatial(), "foolbox random": _foolbox_spatial(grid_search=False)},
    "hail-search": {"plain loop": _plain_hail_search},
    "deepfool": {
        "foolbox": _foolbox(lambda lib, b: lib.L2DeepFoolAttack()),
        "adv-lib": lambda model, x, y, b: adv_lib().df(model, x, y, norm=2),
        "torchattacks": _torchattacks(lambda lib, model, b: lib.DeepFool(model)),
    },
    "deepfool-linf": {
        "foolbox": _foolbox(lambda lib, b: lib.LinfDeepFoolAttack()),
        "adv-lib": lambda model, x, y, b: adv_lib().df(model, x, y, norm=math.inf),
    },
    "ddn": {
        "foolbox": _foolbox(lambda lib, b: lib.DDNAttack(steps=b.steps)),
        "adv-lib": lambda model, x, y, b: adv_lib().ddn(model, x, y, steps=b.steps, levels=None),
    },
    "fmn": {
        "foolbox": _foolbox(lambda lib, b: lib.L2FMNAttack(steps=b.steps)),
        "adv-lib": lambda model, x, y, b: adv_lib().fmn(model, x, y, 2, False, b.steps),
    },
    "fmn-linf": {
        "foolbox": _foolbox(lambda lib, b: lib.LInfFMNAttack(steps=b.steps, max_stepsize=10)),
        "adv-lib": lambda model, x, y, b: adv_lib().fmn(model, x, y, math.inf, False, b.steps, 10),
    },
    "cw": {
        "foolbox": _foolbox(
            lambda lib, b: lib.L2CarliniWagnerAttack(CW_SEARCHES, _cw_steps(b), b.step_size, 0, b.c, False)
        ),
        "adv-lib": _adv_lib_cw,
        "torchattacks": _torchattacks(lambda lib, model, b: lib.CW(model, b.c, 0, max(b.steps, 10), b.step_size)),
    },
}
TORCHATTACKS = {name: ATTACKS[name]["torchattacks"] for name in ("fgsm", "bim", "mim", "pgd", "pgd-l2")}


def of(attack: str, norm: str) -> dict[str, Peer]:
    """Each toolkit's form of the attack."""
    return ATTACKS.get(f"{attack}-{norm}") or ATTACKS[attack]


class Counted(nn.Module):
    """Counts the images that pass through a model, forwards and backwards."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, model.training
        self.passes = {"forward": 0, "backward": 0}

    def forward(self, images: Tensor) -> Tensor:
        scores = self.model(images)
        self.passes["forward"] += len(scores)
        if scores.requires_grad:
            scores.register_hook(self._count_backward)
        return scores

    def _count_backward(self, gradient: Tensor) -> None:
        self.passes["backward"] += len(gradient)


@torch.no_grad()
def correct(model: nn.Module, images: Tensor, labels: Tensor, batch_size: int) -> Tensor:
    return torch.cat([model(batch).argmax(1) for batch in images.split(batch_size)]) == labels


def examples(peer: Peer, model: nn.Module, images: Tensor, labels: Tensor, budget: Budget, batch_size: int) -> Tensor:
    batches = zip(images.split(batch_size), labels.split(batch_size), strict=True)
    return torch.cat([peer(model, *batch, budget).detach() for batch in batches])


def sweep(
    peer: Peer, model: nn.Module, images: Tensor, labels: Tensor, budgets: Sequence[Budget], batch_size: int
) -> Iterator[int]:
    """The survivors at each budget. It scores the clean images once and the final ones, as robcaps must."""
    torch.manual_seed(0)
    clean = correct(model, images, labels, batch_size)
    for budget in budgets:
        count = clean.new_zeros((), dtype=torch.long)
        for batch, truth, was_right in zip(*(x.split(batch_size) for x in (images, labels, clean)), strict=True):
            count += (was_right & correct(model, peer(model, batch, truth, budget), truth, batch_size)).sum()
        yield int(count)


def survivors(peer: Peer, model: nn.Module, images: Tensor, labels: Tensor, budget: Budget, batch_size: int) -> int:
    return next(sweep(peer, model, images, labels, [budget], batch_size))


def distortions(
    model: nn.Module, images: Tensor, labels: Tensor, adversarial: Tensor, norm: str, batch_size: int
) -> Tensor:
    """Each example's distance, which is infinite where it fails."""
    distance = (adversarial - images).flatten(1).norm(ORDERS[norm], dim=1).double()
    # Foolbox's CW returns a black image when it fails.
    fooled = ~correct(model, adversarial, labels, batch_size) & adversarial.flatten(1).any(1)
    return distance.where(fooled, math.inf).cpu()


def passes_of(provenance: dict[str, Any]) -> dict[str, int]:
    """A robcaps run's passes, as `Counted` counts them. DeepFool's shared forward pass counts once a rival."""
    return {"forward": sum(provenance["passes"].values()), "backward": provenance["passes"].get("gradient", 0)}
