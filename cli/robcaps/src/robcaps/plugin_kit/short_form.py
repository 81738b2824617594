"""The short form of `register`: a `Plugin` from a bare class or a plain function."""

import dataclasses
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any

import numpy
from torch import Tensor, nn

from robcaps.plugin_kit.plain_attack import PlainAttack
from robcaps_core.attack_options import AttackOptions, GradientOptions
from robcaps_core.datasets import as_split
from robcaps_core.errors import PluginError, RobcapsError
from robcaps_core.evaluation.metrics import mean, proportion
from robcaps_core.interfaces.attack import Attack, GradientAttack, Objective
from robcaps_core.interfaces.dataset import Dataset, Split
from robcaps_core.interfaces.defence import Defence
from robcaps_core.interfaces.kernel import Kernel
from robcaps_core.interfaces.metric import Figure, Finding, Metric, Records
from robcaps_core.interfaces.model import Model, ModelSpec
from robcaps_core.interfaces.report import Report
from robcaps_core.interfaces.routing import Routing
from robcaps_core.interfaces.threat import ThreatModel
from robcaps_core.interfaces.writer import Writer
from robcaps_core.models.factories import FactoryOptions, as_model
from robcaps_core.options import Options, option
from robcaps_core.plugins.declaration import Plugin

_BASES: dict[str, type] = {
    "routing": Routing,
    "model": nn.Module,
    "attack": Attack,
    "objective": Objective,
    "threat": ThreatModel,
    "dataset": Dataset,
    "metric": Metric,
    "defence": Defence,
    "report": Report,
    "writer": Writer,
    "kernel": Kernel,
}


def declare(target: Any, kind: str | None = None, name: str | None = None, **declared: Any) -> Plugin:
    """Fill in what the caller left out from the target's bases, name, docstring and signature."""
    if not (inspect.isclass(target) or inspect.isroutine(target)):
        raise PluginError(f"Register a class or a function, not a {type(target).__name__}. A module needs no name.")
    own_kind = next((each for each, base in _BASES.items() if inspect.isclass(target) and issubclass(target, base)), "")
    kind = kind or own_kind
    if kind not in ([own_kind] if own_kind else _ADAPTERS):
        raise PluginError(
            f"Say what {target.__name__} is, as in `robcaps.register('attack', {target.__name__})`. A function can be "
            f"one of: {', '.join(_ADAPTERS)}. Any other kind subclasses its interface, such as `robcaps.Defence`."
        )
    name = name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", target.__name__.strip("_")).lower()
    if name == "<lambda>":
        raise PluginError("A lambda has no name. Give one, as in `robcaps.register('metric', 'mine', function)`.")
    if own_kind and (kind != "model" or _takes_a_spec(target)):
        made = {"target": target, "options": _options_of(target)}
    elif "options" in declared:
        raise PluginError(f"The options of {target.__name__} are its parameters with defaults. Drop `options`.")
    else:
        made = _adapted(target, kind)
    summary = inspect.cleandoc(target.__doc__ or "").partition("\n")[0]
    return Plugin(kind, name, **{"summary": summary, **made, **declared})


def _takes_a_spec(target: Any) -> bool:
    return issubclass(target, Model) and len(inspect.signature(target).parameters) == 2 and "spec" in _asks(target)


def _asks(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: item for name, item in parameters.items() if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)}


def _options_of(target: Any) -> type[Options]:
    """Named as in `Attack[MyOptions]`, or by the annotation of `options` in the class or its constructor."""
    for base in target.__mro__:
        named = [item for generic in vars(base).get("__orig_bases__", ()) for item in typing.get_args(generic)]
        for annotated in (base, base.__init__):
            hint = inspect.get_annotations(annotated).get("options")
            named.append(getattr(inspect.getmodule(base), hint, None) if isinstance(hint, str) else hint)
        if found := [item for item in named if isinstance(item, type) and issubclass(item, Options)]:
            return found[0]
    usual: dict[Any, Any] = {GradientAttack: GradientOptions, PlainAttack: _BallOptions, Attack: AttackOptions}
    return next((options for base, options in usual.items() if issubclass(target, base)), Options)


@dataclasses.dataclass(frozen=True)
class _BallOptions(AttackOptions):
    norm: str = option("linf", "The ball that bounds the perturbation: linf or l2.")


def _adapted(function: Callable[..., Any], kind: str) -> dict[str, Any]:
    """A parameter is filled by its name or, if it has a default that an option can hold, becomes an option."""
    adapter, base, offered = _ADAPTERS[kind]
    asks = {name: item for name, item in _asks(function).items() if name not in offered}
    if unknown := [name for name, item in asks.items() if item.default is item.empty]:
        raise PluginError(
            f"{function.__name__} takes {unknown[0]!r}, which robcaps cannot fill. Give it a default, or choose from: "
            f"{', '.join(offered)}."
        )
    fields = [(name, held, option(item.default, "")) for name, item in asks.items() if (held := _option_type(item))]
    options = dataclasses.make_dataclass("FunctionOptions", fields, bases=(base,), frozen=True)

    def call(chosen: Options, **given: object) -> Any:
        given |= {name: getattr(chosen, name) for name, _, _ in fields}
        return function(**{name: given[name] for name in _asks(function) if name in given})

    target = adapter(call, _asks(function))
    # Errors then name the function, and provenance hashes its source.
    target.__name__, target.__module__ = function.__name__, function.__module__
    return {"target": target, "options": options}


def _option_type(parameter: inspect.Parameter) -> type | None:
    if not parameter.name.islower():
        return None
    if type(parameter.default) is int and parameter.annotation in (float, "float"):
        return float
    return type(parameter.default) if type(parameter.default) in (bool, int, float, str) else None


def _attack(call: Callable[..., Any], asks: dict[str, Any]) -> Any:
    if "eps" not in asks:
        raise PluginError("An attack must take its budget as a parameter named `eps`.")

    class Adapted(PlainAttack[Any]):
        def __init__(self, options: Any) -> None:
            super().__init__(options)
            if options.targeted and "targets" not in asks:
                raise RobcapsError(f"{type(self).__name__} has no parameter `targets`, so it cannot be targeted.")

        def perturb(self, model: nn.Module, images: Tensor, labels: Tensor, eps: float, targets: Any) -> Any:
            given = {"model": model, "images": images, "labels": labels, "targets": targets}
            return call(self.options, **given, eps=eps, ball=self.threat)

    return Adapted


def _metric(call: Callable[..., Any], asks: dict[str, Any]) -> Any:
    class Adapted(Metric):
        def measure(self, records: Records, budget: float) -> Figure:
            found = call(self.options, records=records, eps=budget, budget=budget)
            if not isinstance(found, Figure) and numpy.ndim(found):
                found = numpy.asarray(found)
                found = proportion(found) if found.dtype == bool else mean(found)
            finite: Any = Finding.of("", found if isinstance(found, Figure) else Figure(found, numpy.nan, numpy.nan))
            return Figure(finite.value, *finite.interval)

    return Adapted


def _dataset(call: Callable[..., Any], asks: dict[str, Any]) -> Any:
    class Adapted(Dataset):
        def load(self, split: str) -> Split:
            if split == "train" and "split" not in asks:
                raise RobcapsError(f"{self.name} has no parameter `split`, so it is only a test set. Give weights.")
            return as_split(call(self.options, split=split, root=self.root), split)

    return Adapted


def _model(call: Callable[..., Any], asks: dict[str, Any]) -> Any:
    def build(spec: ModelSpec, options: FactoryOptions) -> Model:
        module = call(options, spec=spec, shape=spec.shape, classes=spec.classes, num_classes=spec.classes)
        if not isinstance(module, nn.Module):
            raise PluginError(f"{build.__name__} must return an `nn.Module`, and returned a {type(module).__name__}.")
        return as_model(module, spec, options)

    return build


_ADAPTERS: dict[str, tuple[Callable[..., Any], type[Options], tuple[str, ...]]] = {
    "attack": (_attack, _BallOptions, ("model", "images", "labels", "eps", "targets", "ball")),
    "metric": (_metric, Options, ("records", "eps", "budget")),
    "dataset": (_dataset, Options, ("split", "root")),
    "model": (_model, FactoryOptions, ("shape", "classes", "num_classes", "spec")),
}
