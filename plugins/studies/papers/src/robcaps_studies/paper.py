"""RobCaps: what is run at each scale."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from robcaps_studies import ScaleOptions, paper_exhibits, schedules
from robcaps_studies.paper_sets import CIFAR, GTSRB, MNIST, MODELS, DataSet
from robcaps_studies.schedules import Keys


@dataclass(frozen=True)
class _Scale:
    sets: tuple[DataSet, ...]
    seeds: int
    train: Keys
    train_on: dict[str, Keys]
    clean_samples: int | str
    attack_samples: int
    cw_samples: int
    pgd_steps: int
    cw: Keys
    is_full: bool = False
    note: str = ""
    auto_samples: int | None = None  # where `auto` takes fewer than the other attacks


# The blocks that need further models come last, so that a study which is cut short has the most tables.
_ORDER = ("affine", "pgd", "cw", "transfer", "adversarial-training", "routing")
_PAPER_DEFENCE: Keys = {"name": "pgd-at", "setting": "paper"}
_DIGIT_DEFENCE: Keys = {"name": "pgd-at", "eps": 0.1, "steps": 3}
_NO_SHALLOW = tuple(model for model in MODELS if model != "shallowcaps")
_DIGITS = replace(
    MNIST,
    name=schedules.DIGITS,
    twin="affmnist-5k",
    sweep=(MNIST.budget, 0.1),
    defended_budget=MNIST.budget,
    defence=_DIGIT_DEFENCE | {"steps": 1, "validation_steps": 2},
)

_SCALES = {
    "smoke": _Scale(
        sets=(_DIGITS,),
        seeds=1,
        train=schedules.SMOKE,
        train_on={},
        clean_samples=8,
        attack_samples=4,
        cw_samples=4,
        pgd_steps=2,
        cw={"steps": 2, "searches": 1},
        note=schedules.SMOKE_NOTE,
        auto_samples=schedules.SMOKE_AUTO_SAMPLES,
    ),
    "small": _Scale(
        sets=(
            replace(MNIST, models=_NO_SHALLOW, defence=_DIGIT_DEFENCE),
            replace(GTSRB, models=_NO_SHALLOW, routings=("3d", "none")),
            replace(CIFAR, routings=("3d", "none")),
        ),
        seeds=1,
        train=schedules.SMALL,
        train_on=schedules.SMALL_ON,
        clean_samples=1000,
        attack_samples=100,
        cw_samples=40,
        pgd_steps=10,
        cw={"searches": 1},
        note="At this scale each model sees 10,000 to 25,000 images, and adversarial training is on MNIST, at 0.1. "
        "The models share their schedule and augmentation, but each keeps its own peak learning rate.",
    ),
    "full": _Scale(
        sets=(replace(CIFAR, resize=64, defence=_PAPER_DEFENCE), replace(GTSRB, defence=_PAPER_DEFENCE), MNIST),
        seeds=3,
        train=schedules.FULL,
        train_on=schedules.FULL_ON,
        clean_samples="all",
        attack_samples=1000,
        cw_samples=500,
        pgd_steps=40,
        cw={},
        is_full=True,
    ),
}


def study(options: ScaleOptions) -> Keys:
    scale = _SCALES[options.scale]
    blocks = [block for data in scale.sets for block in _blocks(data, scale)]
    return {
        "title": f"RobCaps at the {options.scale} scale",
        "notes": [note for note in (scale.note, *paper_exhibits.NOTES) if note],
        "seeds": scale.seeds,
        "recipe": "fast" if scale.is_full else "quick",
        "train": scale.train,
        "block": sorted(blocks, key=lambda block: _ORDER.index(block["name"])),
        **paper_exhibits.exhibits(scale.sets),
    }


def _blocks(data: DataSet, scale: _Scale) -> Iterator[Keys]:
    plain: Keys = {"name": data.name, "train": scale.train_on.get(data.name, {})}
    plain |= {"resize": data.resize} if data.resize else {}
    with_twin = plain | {"tests": [data.name, data.twin]}
    clean = {"name": "none", "samples": scale.clean_samples}
    # CleverHans, which the paper uses, takes the cross-entropy of whatever the model returns.
    pgd: Keys = {"name": "pgd", "objective": "cross-entropy", "lengths": "raw", "steps": scale.pgd_steps}
    pgd |= {"eps": list(data.sweep), "samples": scale.attack_samples}
    cw = {"name": "cw", "targeted": True, **data.cw, **scale.cw, "samples": scale.cw_samples}

    def auto(budget: float) -> Keys:
        return {
            "name": "auto",
            "eps": list(data.sweep) if scale.is_full else budget,
            "samples": scale.auto_samples or scale.attack_samples,
        }

    def block(name: str, models: tuple[str, ...], *attacks: Keys, dataset: Keys = plain, **more: object) -> Keys:
        return {"name": name, "models": list(models), "datasets": [dataset], "attacks": list(attacks), **more}

    rivals = ("deepcaps", "resnet20")
    yield block("affine", data.models, clean, dataset=with_twin)
    yield block("pgd", data.models, pgd)
    yield block("pgd", data.models if scale.is_full else rivals, auto(data.budget))
    if data.defence:
        attacks = clean, pgd, auto(data.defended_budget), cw
        yield block("adversarial-training", ("deepcaps",), *attacks, defences=["none", data.defence])
    if data.routings:
        yield block("routing", ("deepcaps",), clean, dataset=with_twin, routings=list(data.routings))
        strongest = [auto(data.budget)] if scale.is_full else []
        yield block("routing", ("deepcaps",), pgd, *strongest, cw, routings=list(data.routings))
    yield block("cw", data.models, cw)
    few = {} if scale.is_full else {"eps": sorted({data.budget, data.sweep[-1]}), "samples": scale.cw_samples}
    yield block("transfer", rivals, pgd | few, cw, transfer=True)
