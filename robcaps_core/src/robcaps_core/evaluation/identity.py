"""The hash of all that determines a result. Where it errs, work is redone: an old result is never served."""

import functools
import importlib.util
import re
import sys
import types
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from robcaps_core import fingerprints
from robcaps_core.datasets import DataLike
from robcaps_core.devices import seeded
from robcaps_core.evaluation.plan import Plan
from robcaps_core.evaluation.provenance import describe_data, describe_defences, describe_model
from robcaps_core.evaluation.victim import Victim
from robcaps_core.interfaces.model import as_logits
from robcaps_core.options import Choice
from robcaps_core.plugins.registry import registry
from robcaps_core.precision import bfloat16_is_faster, exact

_CORE = Path(__file__).parent.parent / "__init__.py"
_IMPORTS = re.compile(rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import\b|import[ \t]+([\w., \t]+))", re.MULTILINE)
_LEFT_TO_VERSIONS = {"robcaps", "robcaps_core", *sys.stdlib_module_names}
_COVERED_ELSEWHERE = {"_parameters", "_buffers", "_modules", "card"}
_DEEPEST_ATTRIBUTE = 6
_first_read: dict[Path, str] = {}


def evaluation_key(model: nn.Module, data: DataLike, attack: str | Choice | None = None, **keywords: Any) -> str:
    """Equal for two calls of `evaluate` that give the same result. Where source cannot be read, it never repeats."""
    keywords.pop("store", None)
    plan = Plan(model, data, attack, **keywords)
    with plan.victim() as victim:
        return key_of(plan, victim) or fingerprints.settings_hash(uuid.uuid4().hex)


def key_of(plan: Plan, victim: Victim) -> str | None:
    """Call it before the attack is prepared. None when some source cannot be read, so that edits would go unseen."""
    model, attack, metrics = victim.model, plan.attack, registry().of_kind("metric")
    code: list[object] = [*(type(module) for module in model.modules()), *(plugin.load() for plugin in metrics)]
    if attack:
        code += [type(attack), type(attack.threat), *(plugin.load() for plugin in registry().of_kind("objective"))]
    attributes = [_described(_attributes(module), code) for module in model.modules()]
    attack_state = _described([attack, plan.targets], code)
    if (files := fingerprints.source_files(code)) is None:
        return None
    described = describe_model(model)
    return fingerprints.settings_hash(
        {
            "model": described | {"training": {**(described.get("training") or {}), "seconds": None}},
            "structure": [[name, type(module).__qualname__] for name, module in model.named_modules()],
            "script": str(getattr(getattr(model, "module", None), "inlined_graph", "")),
            "attributes": attributes,
            "behaviour": _behaviour(plan, victim),
            "defences": describe_defences(model),
            "data": [describe_data(plan.split, plan.indices, model), fingerprints.tensor_hash([plan.indices])],
            "attack": [plan.name, attack_state, plan.budgets],
            "metrics": [plugin.name for plugin in metrics],
            "run": [plan.seed, victim.device.type, bfloat16_is_faster(victim.device), victim.batch_size],
            "source": [_as_loaded(file) for file in [*fingerprints.module_files(_CORE), *_with_imports(files)]],
            "versions": fingerprints.versions(),
        }
    )


def _attributes(module: nn.Module) -> dict[str, object]:
    """Torch files hooks under running numbers, which say nothing."""
    return {
        name: list(item.values()) if "_hooks" in name and isinstance(item, Mapping) else item
        for name, item in vars(module).items()
        if name not in _COVERED_ELSEWHERE
    }


def _described(value: Any, code: list[object], depth: int = 0) -> object:
    """What a script may have set on a module, such as a temperature or a hook. Functions are added to `code`."""
    if isinstance(value, Tensor | numpy.ndarray):
        return fingerprints.tensor_hash([value]) if isinstance(value, Tensor) else repr(value.tolist())
    if isinstance(value, types.ModuleType | nn.Module) or depth > _DEEPEST_ATTRIBUTE:
        return fingerprints.tensor_hash(value.parameters()) if isinstance(value, nn.Module) else None
    if isinstance(value, Mapping):
        parts: Iterable[object] = list(value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value if isinstance(value, list | tuple) else sorted(value, key=repr)
    elif isinstance(value, functools.partial):
        parts = (value.func, value.args, value.keywords)
    elif isinstance(value, types.FunctionType | types.MethodType):
        function = getattr(value, "__func__", value)
        code.append(function)
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        parts = (function.__qualname__, function.__code__.co_firstlineno, function.__defaults__, enclosed)
    elif hasattr(value, "__dict__") and not isinstance(value, type):
        code.append(type(value))
        parts = (type(value).__qualname__, *(item for pair in vars(value).items() for item in pair))
    else:
        return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
    return [_described(part, code, depth + 1) for part in parts]


def _behaviour(plan: Plan, victim: Victim) -> list[str]:
    """Two images' scores, which show what no attribute does, such as a global. Coarse, so that any CPU agrees."""
    images, _ = plan.split.batch(plan.indices[:2], victim.device)
    with torch.no_grad(), exact(victim.device), seeded(plan.seed, victim.device):
        scores = as_logits(victim.model(images), victim.model.scores_are)
    return [f"{score:.3g}" for score in torch.cat([scores.amax(1), scores.amin(1)]).tolist()]


def _with_imports(files: list[Path]) -> list[Path]:
    """Add the plugins and the user's own modules that these files import. Other libraries are left out."""
    files, met = list(files), set[Path]()
    importable = functools.cache(_importable)
    for file in files:  # grows on the way
        for name in _imported_by(file):
            # A model's file imports its neighbours, which Python forgets once another model's file is built.
            for place in (*importable(name), file.with_name(f"{name}.py"), file.with_name(name)):
                is_library = not name.startswith("robcaps_") and {"site-packages", "dist-packages"} & {*place.parts}
                if place not in met and not is_library:
                    met.add(place)
                    files += [other for other in _sources_at(place) if other not in files]
    return files


def _imported_by(file: Path) -> list[str]:
    listed = (part for found in _IMPORTS.findall(file.read_bytes()) for part in b"".join(found).decode().split(","))
    return sorted({word[1] for part in listed if (word := re.match(r"\s*(\w+)", part))} - _LEFT_TO_VERSIONS)


def _importable(name: str) -> list[Path]:
    """A module's file, or a package's folders: without an `__init__.py` it has no file."""
    if name in sys.modules:
        folders, file = (getattr(sys.modules[name], key, None) for key in ("__path__", "__file__"))
    else:
        spec = importlib.util.find_spec(name)
        folders, file = (spec.submodule_search_locations, spec.origin) if spec else (None, None)
    return [Path(place) for place in folders or [file] if place]


def _sources_at(place: Path) -> list[Path]:
    if place.is_dir():
        return sorted(place.rglob("*.py"))
    return [place] if place.suffix and place.is_file() else []


def _as_loaded(file: Path) -> list[str]:
    """A file that is edited during a run is not the code that runs, so its first hash stays in the key."""
    digest = fingerprints.files_hash([file])
    return [_first_read.setdefault(file, digest), digest]
