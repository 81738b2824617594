"""Short names for the parts of a result, as tables and pictures show them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robcaps_core.evaluation.result import Result
from robcaps_core.plugins.registry import registry


def budget_label(budget: float) -> str:
    """Grey levels as `8/255`, unless the budget is a short decimal anyway."""
    levels = budget * 5100
    is_short = abs(budget - round(budget, 4)) < 1e-12
    return f"{round(levels) / 20:g}/255" if abs(levels - round(levels)) < 1e-6 and not is_short else f"{budget:.6g}"


def words(name: str) -> str:
    """A finding's name as a heading."""
    return (name[:1].upper() + name[1:]).replace("-", " ")


def threat_label(result: Result) -> str:
    name = result.attack["threat"]
    return str(registry().create("threat", name).label if registry().has("threat", name) else name)


def model_labels(results: Sequence[Result]) -> list[str]:
    """Each result's model, with the start of its weights' hash where two would otherwise read the same."""
    labelled = [(_model_label(result), result.model["weights_sha256"][:6]) for result in results]
    ambiguous = {
        label for label, weights in labelled for other in labelled if other[0] == label and other[1] != weights
    }
    return [f"{label} #{weights}" if label in ambiguous else label for label, weights in labelled]


def _model_label(result: Result) -> str:
    routing, training = result.model.get("routing"), result.model.get("training")
    details = [f"{routing['name']} routing"] if routing else []
    details += [f"{training['recipe']} recipe"] if training else []
    details += [_defence_label(defence) for defence in result.defence]
    return "/".join(Path(result.model["name"]).parts[-2:]) + (f" ({', '.join(details)})" if details else "")


def _defence_label(defence: dict[str, Any]) -> str:
    """With its budget, where it has one, since that need not be the attack's."""
    eps, norm = defence["options"].get("eps"), defence["options"].get("norm")
    return f"{defence['name']} at {norm} {budget_label(eps)}" if isinstance(eps, float) and norm else defence["name"]
