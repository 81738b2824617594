"""Caramia's thesis: its four comparisons, each with its blocks, tables and claims."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from robcaps_studies import ScaleOptions, schedules
from robcaps_studies import thesis_figures as thesis
from robcaps_studies.layout import percent, table
from robcaps_studies.schedules import DIGITS, Keys
from robcaps_studies.thesis_figures import DEEP, FM, RESNET18, RESNET50, SHALLOW, YAO, Trained

_WEATHERS = ("rain", "snow", "hail")
_VOTE_ATTACKS = ("fgsm", "pgd", "bim")
_MIRRORED = ("cifar10", "cifar100", "cinic10")
_SMALL_EPOCHS = {"svhn": 0.35, "cinic10": 0.3, "mlrsnet": 0.3, "covid-cxr": 1.5, "covid-enh": 1.5}
# These two are cheap, and only the pattern attacks use them.
_SMALL_CNNS: dict[str, Keys] = {"lenet": {"epochs": 6, "optimiser": "adam"}, "resnet32": {"epochs": 1}}
_MASKS = "Our masks are reconstructions from the thesis's words, so they cannot rank the thesis's."


@dataclass(frozen=True)
class _Scale:
    name: str
    seeds: int
    train: Keys
    clean_samples: int | str
    attack_samples: int
    mask_samples: int
    queries: int
    sweep: tuple[float, ...]
    steps: dict[str, int] = field(default_factory=dict)  # in place of the attacks' own
    note: str = ""
    auto_samples: int | None = None  # where `auto` takes fewer than the other attacks


_SCALES = (
    _Scale(
        name="smoke",
        seeds=1,
        train=schedules.SMOKE,
        clean_samples=8,
        attack_samples=4,
        mask_samples=8,
        queries=3,
        sweep=(0.01, 0.04),
        steps={"pgd": 2, "bim": 2, "mim": 2},
        note=schedules.SMOKE_NOTE,
        auto_samples=schedules.SMOKE_AUTO_SAMPLES,
    ),
    _Scale(
        name="small",
        seeds=1,
        train=schedules.SMALL,
        clean_samples=1000,
        attack_samples=100,
        mask_samples=500,
        queries=50,
        sweep=(0.0025, 0.005, 0.01, 0.02, 0.04),
        steps={"pgd": 10},
        note="At this scale most models see about 25,000 images of 32 pixels, under one short schedule.",
    ),
    _Scale(
        name="full",
        seeds=3,
        train={},
        clean_samples="all",
        attack_samples=1000,
        mask_samples=1000,
        queries=1000,
        sweep=(0.0025, 0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05),
    ),
)


def study(options: ScaleOptions) -> Keys:
    return _Thesis(next(scale for scale in _SCALES if scale.name == options.scale)).document()


class _Thesis:
    def __init__(self, scale: _Scale) -> None:
        self._scale, self._is_smoke, self._is_full = scale, scale.name == "smoke", scale.name == "full"
        self._parts: dict[str, list[Keys]] = defaultdict(list)
        digits = [Trained(model, model, "") for model in (SHALLOW, DEEP, YAO, FM, RESNET50, RESNET18)]
        self._trained = {DIGITS: tuple(digits)} if self._is_smoke else thesis.ACCURACIES

    def document(self) -> Keys:
        self._patterns()
        self._votes()
        self._accuracies()
        self._curves()
        notes = [self._scale.note, "The thesis's figures are lost from our copy, and it gives no attack's steps."]
        return {
            "title": f"Caramia's thesis at the {self._scale.name} scale",
            "notes": [note for note in notes if note],
            "seeds": self._scale.seeds,
            "recipe": "paper" if self._is_full else "quick",
            "train": self._scale.train,
            **self._parts,
        }

    def _block(self, name: str, data: str, models: Sequence[Trained], attacks: Sequence[Keys]) -> None:
        dataset: Keys = {"name": data}
        if self._scale.name == "small":
            dataset["train"] = schedules.SMALL_ON["cifar10"] | {"flip": data in _MIRRORED}
            dataset["train"] |= {"epochs": _SMALL_EPOCHS[data]} if data in _SMALL_EPOCHS else {}
        for model in models:
            sized = dataset | ({"size": model.size} if model.size and self._is_full else {})
            block = {"name": name, "datasets": [sized], "models": [self._model(model)], "attacks": list(attacks)}
            self._parts["block"].append(block)

    def _model(self, trained: Trained) -> Keys:
        name = trained.model if self._is_full else trained.model.removesuffix("-64")
        train: Keys = {}
        if self._is_full and trained.epochs:
            train = {"epochs": trained.epochs, "batch_size": trained.batch_size, "learning_rate": trained.rate}
            drops = [epoch / trained.epochs for epoch in thesis.RATE_DROPS.get(trained.label, ())]
            train |= {"decay_at": drops} if drops else {"decay": 0.5, "decay_every": 20, "hard_phase": 0}
        elif self._scale.name == "small":
            train = _SMALL_CNNS.get(name, {})
        return {"name": name, "label": trained.label, "train": train}

    def _attack(self, label: str, budgets: Sequence[float], lengths: str = "raw") -> Keys:
        """The thesis maximises cross-entropy: on capsule lengths in its equation 6.7, and their logarithms in 6.8."""
        name = label.removesuffix("-l2")
        attack: Keys = {"name": name, "label": label, "eps": list(budgets), "samples": self._scale.attack_samples}
        few = {"samples": self._scale.auto_samples or self._scale.attack_samples}
        attack |= few if name == "auto" else {"objective": "cross-entropy", "lengths": lengths}
        attack |= {"norm": "l2"} if label != name else {}
        steps = self._scale.steps.get(name.removeprefix("vote-"))
        return attack | ({"steps": steps} if steps else {})

    def _clean(self) -> Keys:
        return {"name": "none", "samples": self._scale.clean_samples}

    def _find(self, data: str, *labels: str) -> list[Trained]:
        return [model for model in self._trained[data] if model.label in labels]

    def _claim(self, title: str, caption: str, block: str, comparisons: list[Keys], untestable: str = "") -> None:
        claim = {"title": title, "caption": caption, "where": {"block": block}, "compare": comparisons}
        self._parts["claim"].append(claim | {"untestable": untestable})

    def _patterns(self) -> None:
        data, scale = DIGITS if self._is_smoke else "cifar10", self._scale
        models = [Trained("lenet", "lenet", ""), Trained("resnet32", "resnet32", ""), *self._find(data, SHALLOW)]
        masks = [{"name": weather, "samples": scale.mask_samples} for weather in _WEATHERS]
        searches = [
            {"name": f"{weather}-search", "queries": scale.queries, "samples": scale.attack_samples}
            for weather in _WEATHERS
        ]
        self._block("pattern", data, models, [*masks, *searches])
        columns: list[Keys] = [{"label": "Clean accuracy", "attack": "rain", "figure": "clean-accuracy"}]
        columns += [{"label": attack["name"], "attack": attack["name"]} for attack in (*masks, *searches)]
        self._parts["table"] += table(
            "Tables 8.1 to 8.3: weather patterns",
            f"Success rates on {data}. A search places the same shapes, over at most 5% of the pixels. {_MASKS}",
            {"block": "pattern", "figure": "success-rate"},
            [{"label": model.label, "model": model.label} for model in models],
            columns,
            lambda entry: "" if self._is_smoke else percent(thesis.PATTERNS[entry["model"]].get(entry["label"])),
        )
        comparisons = [
            {"label": f"{model.label}, {other} and hail", "where": {"model": model.label}}
            | {"first": {"attack": other}, "second": {"attack": "hail"}}
            for model in models
            for other in ("rain", "snow")
        ]
        self._claim("Hail is the strongest pattern", "Hail second.", "pattern", comparisons, _MASKS)

    def _votes(self) -> None:
        own = DIGITS if self._is_smoke else "cifar100"
        lineups = {own: self._find(own, RESNET18, SHALLOW)}
        if self._scale.name == "small":  # CIFAR-10 too, with models that the other blocks train anyway
            lineups = {"cifar10": self._find("cifar10", SHALLOW, DEEP)} | lineups
        budgets, comparisons = (0.01, thesis.VOTE_BUDGET), []
        for data, models in lineups.items():
            capsules = [model for model in models if model.label != RESNET18]
            # Gu et al. use the logarithms in both attacks, so that only the votes differ.
            plain = [self._attack(name, self._scale.sweep, "log") for name in _VOTE_ATTACKS]
            votes = [self._attack(f"vote-{name}", self._scale.sweep, "log") for name in _VOTE_ATTACKS]
            auto = self._attack("auto", self._scale.sweep if self._is_full else budgets)
            self._block("vote", data, models, [self._clean(), *plain, auto])
            self._block("vote", data, capsules, votes)
            for budget in reversed(budgets):
                self._vote_table(data, models, budget)
            for name in _VOTE_ATTACKS:
                where = {"block": "vote", "dataset": data, "attack": [name, f"vote-{name}"]}
                self._parts["plot"].append({"title": f"Figures 7.15 to 7.18: {name} on {data}", "where": where})
            comparisons += [
                {"label": f"{model.label} on {data}, {name} at {budget}"}
                | {"where": {"model": model.label, "dataset": data, "eps": budget}}
                | {"first": {"attack": name}, "second": {"attack": f"vote-{name}"}}
                for model in capsules
                for name in _VOTE_ATTACKS
                for budget in budgets
            ]
        self._claim("Vote attacks are stronger", "The plain attack first, its vote form second.", "vote", comparisons)

    def _vote_table(self, data: str, models: Sequence[Trained], budget: float) -> None:
        is_own = (data, budget) == ("cifar100", thesis.VOTE_BUDGET)
        attacks = [*(form for name in _VOTE_ATTACKS for form in (name, f"vote-{name}")), "auto"]
        clean = {"label": "Clean", "attack": "fgsm", "figure": "clean-accuracy"}  # on the attacked images
        self._parts["table"] += table(
            f"{'Table' if is_own else 'As Table'} 7.4: the vote attack on {data} at {budget}",
            "Accuracy.",
            {"block": "vote", "dataset": data, "eps": budget},
            [{"label": model.label, "model": model.label} for model in models],
            [clean, *({"label": attack, "attack": attack} for attack in attacks)],
            lambda entry: percent(thesis.VOTES[entry["model"]].get(entry["label"])) if is_own else "",
        )

    def _accuracies(self) -> None:
        for data, models in self._trained.items():
            self._block("accuracy", data, models, [self._clean()])
        figures = {(data, model.label): model.accuracy for data, models in self._trained.items() for model in models}
        self._parts["published"] = [
            {"dataset": data, "model": label, "accuracy": figure} for (data, label), figure in figures.items() if figure
        ]
        self._parts["table"] += table(
            "Chapters 4 and 5: accuracy",
            "ShallowCaps has the thesis's variant for each data set.",
            {"block": "accuracy"},
            [{"label": data, "dataset": data} for data in self._trained],
            [{"label": label, "model": label} for label in (SHALLOW, DEEP, YAO, FM, RESNET50, RESNET18)],
            lambda entry: percent(figures.get((entry["dataset"], entry["model"]))),
        )
        for rival, name in ((SHALLOW, "ShallowCaps"), (RESNET50, "ResNet-50")):
            comparisons: list[Keys] = [
                {"label": data, "where": {"dataset": data}, "first": {"model": DEEP}, "second": {"model": rival}}
                for data in self._trained
                # A paired test needs both models to see images of one size.
                if len(pair := self._find(data, DEEP, rival)) == 2 and pair[0].size == pair[1].size
            ]
            self._claim(f"DeepCaps is more accurate than {name}", "DeepCaps first.", "accuracy", comparisons)

    def _curves(self) -> None:
        stand_in: thesis.CurvePoints = {DIGITS: {(DEEP, 0.04): (), (RESNET50, 0.04): ()}}
        curves = stand_in if self._is_smoke else thesis.CURVE_POINTS
        for data, points in curves.items():
            budgets = sorted({*self._scale.sweep, *(budget for _, budget in points)})
            names = [*thesis.CURVE_ATTACKS, *(thesis.L2_ATTACKS if data == "mlrsnet" else ()), "auto"]
            attacks = [self._attack(name, budgets) for name in names]
            self._block("curves", data, self._find(data, DEEP, RESNET50), attacks)
            self._parts["table"] += table(
                f"Tables 7.1 to 7.3: attacks on {data}",
                "Accuracy.",
                {"block": "curves", "dataset": data},
                [{"label": f"{model} at {budget}", "model": model, "eps": budget} for model, budget in points],
                [{"label": name, "attack": name} for name in names],
                _published_point,
            )
            for name in thesis.CURVE_ATTACKS:
                where = {"block": "curves", "dataset": data, "attack": [name, "auto"]}
                self._parts["plot"].append({"title": f"Chapter 7: {name} on {data}", "where": where})
        self._parts["table"] += table(
            "Chapter 7: crossover budgets",
            "The budget past which ResNet-50 is more robust than DeepCaps.",
            {"block": "curves", "model": DEEP, "figure": "crossover", "against": RESNET50},
            [{"label": data, "dataset": data} for data in curves],
            [{"label": name, "attack": name} for name in (*thesis.CURVE_ATTACKS, "auto")],
            lambda entry: thesis.CROSSOVERS.get(entry["dataset"], {}).get(entry["attack"], ""),
        )


def _published_point(entry: Keys) -> str:
    figures = thesis.CURVE_POINTS.get(entry["dataset"], {}).get((entry["model"], entry["eps"]), ())
    return percent(dict(zip((*thesis.CURVE_ATTACKS, *thesis.L2_ATTACKS), figures, strict=False)).get(entry["attack"]))
