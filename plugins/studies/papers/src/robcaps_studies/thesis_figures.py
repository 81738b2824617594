"""What the thesis's text gives. Accuracies and rates are in percent."""

from typing import NamedTuple

CurvePoints = dict[str, dict[tuple[str, float], tuple[str, ...]]]


class Trained(NamedTuple):
    """One model of chapters 4 and 5. Where the thesis gives no schedule, the model's `paper` recipe stands."""

    label: str
    model: str
    accuracy: str
    epochs: int | None = None
    batch_size: int | None = None
    rate: float | None = None
    size: int | None = None  # of the images, where they are not 32 pixels


SHALLOW, DEEP, YAO, FM, RESNET50, RESNET18 = "shallowcaps", "deepcaps", "yaocaps", "fmcaps", "resnet50", "resnet18"

# The thesis does not say at what size ResNet-50 sees the X-rays. Here it sees DeepCaps' images.
ACCURACIES = {
    "cifar10": (
        Trained(SHALLOW, SHALLOW, "70.68", 50, 100, 1e-3),
        Trained(DEEP, "deepcaps-64", "89.00", 50, 128, 1e-3),
        Trained(YAO, YAO, "94.70", 350, 100, 0.1),
        Trained(FM, FM, "93.48", 150, 128, 0.1),
    ),
    "svhn": (
        Trained(SHALLOW, "shallowcaps-1024", "94.96", 100, 128, 1e-3),
        Trained(DEEP, "deepcaps-64", "96.48", 100, 160, 1e-3),
    ),
    "cifar100": (
        Trained(SHALLOW, "shallowcaps-resnet18", "51.14"),
        Trained(DEEP, DEEP, "59.25", 50, 8, 1e-4),
        Trained(YAO, YAO, "70.14", 350, 24, 0.1),
        Trained(FM, FM, "69.44", 200, 128, 0.1),
        Trained(RESNET18, RESNET18, "59.05"),
    ),
    "cinic10": (
        Trained(SHALLOW, SHALLOW, "56.72", 50, 100, 1e-3),
        Trained(DEEP, "deepcaps-64", "75.24", 50, 64, 1e-4),
    ),
    "mlrsnet": (
        Trained(SHALLOW, SHALLOW, "72.71", 50, 32, 1e-3),
        Trained(DEEP, DEEP, "82.23", 50, 32, 1e-3),
        Trained(RESNET50, RESNET50, "75.22"),
    ),
    "covid-cxr": (
        Trained(SHALLOW, "shallowcaps-1024", "88.14", 100, 100, 1e-4),
        Trained(DEEP, DEEP, "93.34", 100, 64, 1e-3, size=64),
        Trained(RESNET50, RESNET50, "90.94", size=64),
    ),
    "covid-enh": (
        Trained(SHALLOW, "shallowcaps-1024", "93.10", 100, 100, 1e-4),
        Trained(DEEP, DEEP, "94.01", 100, 64, 1e-3, size=64),
        Trained(RESNET50, RESNET50, "93.54", size=64),
    ),
}
RATE_DROPS = {YAO: (150, 250), FM: (81, 122)}  # the others with a schedule halve their rate every 20 epochs

# Table 2 of the summary: past these budgets ResNet-50 is the more robust.
CROSSOVERS = {
    "covid-cxr": {"fgsm": "0.013", "pgd": "0.017", "bim": "0.016", "mim": "0.018"},
    "covid-enh": {"fgsm": "0.015", "pgd": "0.03", "bim": "0.025", "mim": "0.03"},
    "mlrsnet": {"pgd": "0.03", "bim": "0.02", "mim": "0.025"},
}

# Tables 7.1 to 7.3: robust accuracy, by model and budget.
CURVE_ATTACKS = ("fgsm", "pgd", "bim", "mim")
L2_ATTACKS = ("pgd-l2", "bim-l2", "mim-l2")
CURVE_POINTS: CurvePoints = {
    "covid-cxr": {(RESNET50, 0.08): ("35.5", "0.5", "1", "1"), (DEEP, 0.0203): ("23", "0.5", "5", "6.5")},
    "covid-enh": {(RESNET50, 0.3): ("26", "0.5", "9.5", "8.5"), (DEEP, 0.05): ("8", "1", "0.5", "1")},
    "mlrsnet": {
        (RESNET50, 0.033): ("", "2.5", "0.5", "1", "67", "65.5", "65.5"),
        (RESNET50, 0.035): ("", "1.5", "0.0", "0.5", "66.5", "65", "65.5"),
        (RESNET50, 0.041): ("", "0.5", "0.0", "0.0", "65.5", "63", "64"),
        (DEEP, 0.03): ("", "2.5", "0.5", "1.5", "78.5", "77.5", "77.5"),
        (DEEP, 0.034): ("", "1", "0.5", "0.5", "77.5", "77", "77"),
        (DEEP, 0.035): ("", "0.5", "0.5", "0.5", "77.5", "77", "77"),
    },
}

# Table 7.4, on CIFAR-100.
VOTE_BUDGET = 0.04
VOTES = {
    RESNET18: {"Clean": "59.05", "fgsm": "8.59", "pgd": "0.13", "bim": "0.26"},
    SHALLOW: {"Clean": "51.14", "fgsm": "11.59", "pgd": "0.19", "bim": "0.63"}
    | {"vote-fgsm": "11.27", "vote-pgd": "0.17", "vote-bim": "0.5"},
}

# Tables 8.1 to 8.3: success rates on CIFAR-10.
PATTERNS = {
    "lenet": {"rain": "72", "snow": "77", "hail": "82.5"},
    "resnet32": {"rain": "67", "snow": "75.5", "hail": "78.5"},
    SHALLOW: {"rain": "36", "snow": "28", "hail": "63"},
}
