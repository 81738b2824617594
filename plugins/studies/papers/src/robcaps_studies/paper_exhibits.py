"""RobCaps' tables, figures and claims."""

from collections.abc import Sequence

from robcaps_studies.layout import percent, table
from robcaps_studies.paper_sets import MODELS, ROUTINGS, DataSet
from robcaps_studies.schedules import Keys

NOTES = (
    "The paper's figures and its Table II are lost from our copy, so they have no published values here.",
    "The paper gives DeepCaps both 81.14% (Table I) and 84.14% (Table V) on affGTSRB.",
    "The paper gives no training schedule and no PGD steps, and neither the rate nor the constant of its CW. "
    "They are ours, as are the budgets of the curves.",
)
LITTLE = 2  # points that routing may add, and still add little

_MODEL_ROWS = [{"label": model, "model": model} for model in MODELS]
_CW_FIGURES = {"mean-distortion": "distortion", "fooling-rate": "fooled"}
_CW_CAPTION = "Targeted CW: the mean L2 distortion of its successes, and its fooling rate."


def exhibits(sets: Sequence[DataSet]) -> Keys:
    published = [
        {"model": "deepcaps" if who in ROUTINGS else who, "defence": "none", "dataset": data.name, "accuracy": figure}
        | ({"routing": who} if who in ROUTINGS else {})
        for data in sets
        for who, figure in data.clean.items()
        if who in ("3d", *data.routings, *data.models)
    ]
    return {"table": _Tables(sets).all(), "plot": _plots(sets), "claim": _claims(sets), "published": published}


class _Tables:
    def __init__(self, sets: Sequence[DataSet]) -> None:
        self._sets, self._by_name = sets, {data.name: data for data in sets}
        self._routed = [data for data in sets if data.routings]
        self._routing_rows = [{"label": label, "routing": routing} for routing, label in ROUTINGS.items()]

    def all(self) -> list[Keys]:
        defended = [data for data in self._sets if data.defence]
        defences = [{"label": "Normal training", "defence": "none"}, {"label": "Adversarial", "defence": "pgd-at"}]
        return [
            *self._key_results(),
            *self._cw("Table II: the CW attack", "cw", _MODEL_ROWS, self._sets),
            *self._cw_transfer(),
            *self._cw("Table IV: adversarial training and the CW attack", "adversarial-training", defences, defended),
            *self._affine("Table V: routing and affine transforms", "routing", self._routing_rows, self._routed),
            *self._cw("Table VI: routing and the CW attack", "routing", self._routing_rows, self._routed),
            *self._affine("Figure 5: affine transforms", "affine", _MODEL_ROWS, self._sets),
            *self._pgd_transfer(),
        ]

    def _key_results(self) -> list[Keys]:
        def published(entry: Keys) -> str:
            if "figure" in entry:
                return ""
            data = self._by_name[entry["dataset"]]
            affine = {"deepcaps": data.headline_affine, "resnet20": data.affine["resnet20"]}
            return percent({"none": affine, "pgd": data.pgd}.get(entry["attack"], {}).get(entry["model"]))

        rows: list[Keys] = [
            {"label": data.twin, "block": "affine", "dataset": data.name, "test": data.twin, "attack": "none"}
            for data in self._sets
        ]
        for data in self._sets:
            where = {"block": "pgd", "dataset": data.name, "attack": "pgd", "eps": data.budget}
            for name in ("pgd", "auto"):
                rows.append(where | {"label": f"{data.title}, {name} at {data.budget}", "attack": name})
            rows.append(where | {"label": f"{data.title}, those images clean", "figure": "clean-accuracy"})
        columns = [{"label": model, "model": model} for model in ("deepcaps", "resnet20")]
        return table("Table I: key results", "Accuracy.", {}, rows, columns, published)

    def _affine(self, title: str, block: str, rows: Sequence[Keys], sets: Sequence[DataSet]) -> list[Keys]:
        def published(entry: Keys) -> str:
            data = self._by_name[entry["dataset"]]
            return percent((data.affine if entry["test"] == data.twin else data.clean).get(_who(entry)))

        columns = [
            {"label": test, "dataset": data.name, "test": test} for data in sets for test in (data.name, data.twin)
        ]
        return table(title, "Accuracy.", {"block": block, "attack": "none"}, rows, columns, published)

    def _cw(self, title: str, block: str, rows: Sequence[Keys], sets: Sequence[DataSet]) -> list[Keys]:
        def published(entry: Keys) -> str:
            figures = self._by_name[entry["dataset"]].cw_figures if block != "cw" else {}
            distortion, rate = figures.get(_who(entry), ("", ""))
            return distortion if entry["figure"] == "mean-distortion" else percent(rate)

        columns = [
            {"label": f"{data.title} {label}", "dataset": data.name, "figure": figure}
            for data in sets
            for figure, label in _CW_FIGURES.items()
        ]
        return table(title, _CW_CAPTION, {"block": block, "attack": "cw"}, rows, columns, published)

    def _cw_transfer(self) -> list[Keys]:
        return table(
            "Table III: transfer of the CW attack",
            "The target's accuracy on the source's examples.",
            {"block": "transfer", "attack": "cw"},
            _DIRECTIONS,
            [{"label": data.title, "dataset": data.name} for data in self._sets],
            lambda entry: percent(self._by_name[entry["dataset"]].cw_transfer[entry["source"] == "resnet20"]),
        )

    def _pgd_transfer(self) -> list[Keys]:
        columns = [
            {"label": f"{data.title} at {budget}", "dataset": data.name, "eps": budget}
            for data in self._sets
            for budget in (data.budget, data.sweep[-1])
        ]
        caption = "The target's accuracy on the source's examples."
        return table("Figure 7: transfer of PGD", caption, {"block": "transfer", "attack": "pgd"}, _DIRECTIONS, columns)


_DIRECTIONS = [
    {"label": f"{source} → {target}", "source": source, "target": target}
    for source, target in (("deepcaps", "resnet20"), ("resnet20", "deepcaps"))
]


def _who(entry: Keys) -> str:
    """The entry's key among a data set's published figures."""
    if entry.get("defence") == "pgd-at":
        return "pgd-at"
    return str(entry.get("routing") or ("3d" if entry.get("model", "deepcaps") == "deepcaps" else entry["model"]))


def _plots(sets: Sequence[DataSet]) -> list[Keys]:
    curves = ["pgd", "auto"]
    figures = (
        ("Figure 5: affine transforms", "affine", ["none"], sets),
        ("Figure 6: PGD", "pgd", curves, sets),
        ("Figure 7: transfer", "transfer", ["pgd"], sets),
        ("Figure 8: adversarial training", "adversarial-training", curves, [data for data in sets if data.defence]),
        ("Figure 9: routing", "routing", curves, [data for data in sets if data.routings]),
    )
    return [
        {"title": f"{title}, on {data.title}", "where": {"block": block, "dataset": data.name, "attack": attacks}}
        for title, block, attacks, shown in figures
        for data in shown
    ]


def _claims(sets: Sequence[DataSet]) -> list[Keys]:
    def affine(data: DataSet) -> Keys:
        return {"label": data.twin, "where": {"dataset": data.name, "test": data.twin, "attack": "none"}}

    def attacked(data: DataSet, attack: str, budget: float) -> Keys:
        where = {"dataset": data.name, "attack": attack, "eps": budget}
        return {"label": f"{data.title}, {attack} at {budget}", "where": where}

    def claim(title: str, caption: str, block: str, sides: Keys, comparisons: Sequence[Keys]) -> Keys:
        return {
            "title": title,
            "caption": caption,
            "where": {"block": block},
            "compare": [c | sides for c in comparisons],
        }

    def pair(axis: str, first: str, second: str) -> Keys:
        return {"first": {axis: first}, "second": {axis: second}}

    # On MNIST the paper itself finds ResNet-20 the more robust.
    photographs = [data for data in sets if data.title != "MNIST"] or sets
    routed = [data for data in sets if data.routings]
    return [
        claim(
            "Capsules resist affine changes better than their CNN twin",
            "DeepCaps first, deepcaps-cnn second.",
            "affine",
            pair("model", "deepcaps", "deepcaps-cnn"),
            comparisons=[affine(data) for data in sets],
        ),
        claim(
            "DeepCaps resists PGD better than ResNet-20",
            "DeepCaps first. The paper claims this for GTSRB and CIFAR-10.",
            "pgd",
            pair("model", "deepcaps", "resnet20"),
            comparisons=[attacked(data, attack, data.budget) for data in photographs for attack in ("pgd", "auto")],
        ),
        claim(
            "Routing adds little",
            f"With routing first, without it second. Little is under {LITTLE} points.",
            "routing",
            pair("routing", "3d", "none") | {"below": LITTLE},
            comparisons=[item for data in routed for item in (affine(data), attacked(data, "pgd", data.budget))],
        ),
        claim(
            "Adversarial training helps",
            "The defended DeepCaps first.",
            "adversarial-training",
            pair("defence", "pgd-at", "none"),
            comparisons=[
                attacked(data, attack, data.defended_budget)
                for data in sets
                if data.defence
                for attack in ("pgd", "auto")
            ],
        ),
    ]
