"""RobCaps' data sets, with the settings and figures that its text gives for each. Figures are in percent."""

from dataclasses import dataclass, field

from robcaps_studies.schedules import Keys

MODELS = ("resnet20", "deepcaps", "deepcaps-cnn", "shallowcaps")
ROUTINGS = {"3d": "With routing", "none": "Without routing", "self": "Self-routing"}


@dataclass(frozen=True)
class DataSet:
    title: str
    name: str
    twin: str
    sweep: tuple[float, ...]  # ours, since the figures are lost
    budget: float  # Table I's
    defended_budget: float  # where adversarial training is judged
    cw: Keys
    clean: dict[str, str]  # by model, or by DeepCaps' routing: Table V, and section IV-B for ShallowCaps
    affine: dict[str, str]  # Table V, and Table I for ResNet-20
    headline_affine: str  # DeepCaps in Table I
    pgd: dict[str, str]  # Table I
    cw_transfer: tuple[str, str]  # Table III: DeepCaps to ResNet-20, and back
    cw_figures: dict[str, tuple[str, str]]  # mean distortion and fooling rate: Tables IV and VI
    models: tuple[str, ...] = MODELS
    routings: tuple[str, ...] = tuple(ROUTINGS)
    defence: Keys = field(default_factory=dict)
    resize: int | None = None


MNIST = DataSet(
    "MNIST",
    "mnist40",
    "affnist",
    sweep=(0.01, 0.025, 0.05, 0.075, 0.1, 0.15),
    budget=0.05,
    defended_budget=0.1,
    cw={"steps": 10},
    clean={"3d": "99.19", "none": "99.27"},
    affine={"3d": "87.60", "none": "87.72", "resnet20": "96.39"},
    headline_affine="87.60",
    pgd={"deepcaps": "1.20", "resnet20": "86.78"},
    cw_transfer=("97.4", "97.8"),
    cw_figures={"3d": ("1.24", "86.8"), "none": ("1.62", "74.0"), "self": ("2.28", "48.6")},
)
GTSRB = DataSet(
    "GTSRB",
    "gtsrb",
    "affgtsrb",
    sweep=(0.0025, 0.005, 0.01, 0.02, 0.03, 0.05),
    budget=0.02,
    defended_budget=0.03,
    cw={"steps": 10},  # the paper gives no count for GTSRB, so this is MNIST's
    clean={"3d": "95.29", "none": "96.27"},
    affine={"3d": "84.14", "none": "84.54", "resnet20": "89.75"},
    headline_affine="81.14",
    pgd={"deepcaps": "50.35", "resnet20": "18.99"},
    cw_transfer=("94.0", "95.4"),
    cw_figures={
        "3d": ("1.16", "98.8"),
        "none": ("1.27", "84.11"),
        "self": ("1.02", "54.4"),
        "pgd-at": ("1.44", "98.6"),
    },
)
CIFAR = DataSet(
    "CIFAR-10",
    "cifar10",
    "affcifar",
    sweep=(0.001, 0.0025, 0.005, 0.01, 0.02, 0.03),
    budget=0.005,
    defended_budget=0.03,
    cw={"steps": 5, "confidence": 0.5},
    clean={"3d": "91.52", "none": "91.47", "shallowcaps": "77.32"},
    affine={"3d": "78.66", "none": "79.86", "self": "77.37", "resnet20": "75.84"},
    headline_affine="78.66",
    pgd={"deepcaps": "37.49", "resnet20": "1.41"},
    cw_transfer=("86.8", "89.2"),
    cw_figures={"3d": ("0.34", "100"), "none": ("0.46", "100"), "self": ("0.52", "99.2"), "pgd-at": ("0.84", "96.6")},
)
