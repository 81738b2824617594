"""A user's own model, named as `file.py:factory`."""

import importlib.util
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from robcaps_core import fingerprints
from robcaps_core.errors import USERS_MODULE, RobcapsError, UnknownNameError, first_line, users_line
from robcaps_core.interfaces.model import Model, ModelSpec
from robcaps_core.models.wrapper import Wrapper, uncompiled
from robcaps_core.options import Options, option
from robcaps_core.plugins.declaration import Plugin

_imported_by_factories: set[str] = set()


@dataclass(frozen=True)
class FactoryOptions(Options):
    scores: str | None = option(None, "What the module returns.", choices=("logits", "probabilities", "lengths"))


def names_a_file(name: str) -> bool:
    return ".py:" in name.lower() or name.lower().endswith(".py")


def factory_plugin(name: str) -> Plugin:
    """Declare the named function or class as a model. The file runs only when the model is built."""
    file, _, attribute = name.rpartition(":")
    if not file.lower().endswith(".py") or not attribute:
        raise RobcapsError(
            f"Name the function or class that builds the model too, as in {name.rstrip(':')}:make_model."
        )
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise RobcapsError(f"The model file {file} does not exist.")

    def build(spec: ModelSpec, options: FactoryOptions) -> Model:
        with _as_a_script(path, name):
            module = _call(_import(path), attribute, spec)
            if not isinstance(module, nn.Module):
                raise RobcapsError(f"{name} must return an `nn.Module`, and returned a {type(module).__name__}.")
            return as_model(uncompiled(module), spec, options)

    return Plugin("model", name, "The user's own model.", build, FactoryOptions)


def as_model(module: nn.Module, spec: ModelSpec, options: FactoryOptions) -> Model:
    scores: Any = options.scores
    if isinstance(module, Wrapper):
        scores = scores or module.given_scores
        model: Model = Wrapper(module.module, spec.normaliser(*module.normalise.statistics), scores)
    else:
        model = module if isinstance(module, Model) else Wrapper(module, spec.normaliser(), scores)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with torch.no_grad():
            model.eval()(torch.zeros(2, *spec.shape))
    return model


def factory_source_hash(name: str) -> str:
    """Covers the file and what it imported from its own folder, which may define layers that leave no class behind."""
    path = Path(name.rpartition(":")[0]).expanduser().resolve()
    return fingerprints.files_hash(sorted({path, *_modules_under(path.parent).values()}))


def _modules_under(folder: Path) -> dict[str, Path]:
    """The imported modules that are the user's own code in this folder, and not an environment kept inside it."""
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: Path(file)
        for name, file in files.items()
        if isinstance(file, str)
        and file.startswith(f"{folder}{os.sep}")
        and not name.startswith(("robcaps", "__main__", "__mp_main__"))
        and not file.startswith(installed)
    }


@contextmanager
def _as_a_script(path: Path, name: str) -> Iterator[None]:
    """Let the file import its neighbours, and report its failures as the user's to fix."""
    # Two projects often both have a `model.py`, and the second must not be given the first's.
    while _imported_by_factories:
        sys.modules.pop(_imported_by_factories.pop(), None)
    before = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    try:
        yield
    except RobcapsError:
        raise
    except (Exception, SystemExit) as error:
        raise RobcapsError(f"Building {name} failed{users_line(error)} ({first_line(error)}).") from error
    finally:
        with suppress(ValueError):  # the file may have set the path itself
            sys.path.remove(str(path.parent))
        packages = {module.partition(".")[0] for module in _modules_under(path.parent)} - before
        _imported_by_factories.update(module for module in sys.modules if module.partition(".")[0] in packages)


def _import(path: Path) -> ModuleType:
    name = f"{USERS_MODULE}{fingerprints.settings_hash(str(path))[:12]}"
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))  # type: ignore[arg-type]
    sys.modules[name] = module
    # From the source itself: cached bytecode can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _call(module: ModuleType, attribute: str, spec: ModelSpec) -> object:
    if not hasattr(module, attribute):
        defined = (key for key, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__)
        raise UnknownNameError("function or class", attribute, defined, where=f" in {module.__file__}")
    factory = getattr(module, attribute)
    if isinstance(factory, nn.Module):
        return factory
    offered = {"shape": spec.shape, "classes": spec.classes, "num_classes": spec.classes}
    return factory(**{key: value for key, value in offered.items() if key in inspect.signature(factory).parameters})
