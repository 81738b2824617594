"""What every result relies on, registered through the same hook as any plugin."""

from robcaps_core.plugins.declaration import Plugin, Register, hookimpl

_BUILTINS = (
    ("threat", "linf", "No pixel moves by more than the budget.", "balls:LinfBall"),
    ("threat", "l2", "The perturbation's Euclidean length is within the budget.", "balls:L2Ball"),
    ("objective", "cross-entropy", "The classification loss.", "objectives:CrossEntropy"),
    ("objective", "margin", "The best wrong score minus the right one.", "objectives:Margin"),
    ("objective", "soft-margin", "The margin against a blend of the close rivals.", "objectives:SoftMargin"),
    ("metric", "clean-accuracy", "Share of all samples that are classified correctly.", "metrics:CleanAccuracy"),
    ("metric", "robust-accuracy", "Share of all samples that stay correct under attack.", "metrics:RobustAccuracy"),
    ("metric", "success-rate", "Share of the correct samples that the attack fools.", "metrics:SuccessRate"),
)


@hookimpl
def robcaps_register(register: Register) -> None:
    for kind, name, summary, target in _BUILTINS:
        register(Plugin(kind, name, summary, f"robcaps_core.evaluation.{target}"))
