"""Writing and reading weights: ours as safetensors with a card, and other people's state dicts."""

import json
import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from robcaps_core import storage
from robcaps_core.errors import RobcapsError, first_line
from robcaps_core.interfaces.model import Model
from robcaps_core.models.advice import LIST_THE_CLASSES
from robcaps_core.models.card import ModelCard

FORMAT = 1
_METADATA_KEY = "robcaps"
_NESTING_KEYS = ("state_dict", "model_state_dict", "model", "net")
_PREFIXES = ("module.", "model.")
_COMPILED = "_orig_mod."


def write_tensors(path: Path, tensors: Mapping[str, Tensor], content: Mapping[str, Any]) -> None:
    """Write tensors with versioned JSON beside them, atomically."""
    packed = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    metadata = {_METADATA_KEY: json.dumps({"format": FORMAT, **content})}
    with storage.atomically(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(packed, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """Read a safetensors file, with our JSON if it has any."""
    with safetensors.safe_open(path, "pt") as file:
        stored = (file.metadata() or {}).get(_METADATA_KEY)
        content = json.loads(stored) if stored else None
        if content is not None:
            storage.check_format(content, FORMAT, path)
        return {name: file.get_tensor(name) for name in file.keys()}, content  # noqa: SIM118


def save_model(model: Model, path: storage.PathLike) -> None:
    """Store a model's weights with its card, for `load_model(weights=path)`."""
    if getattr(model, "card", None) is None or model.card is None:
        raise RobcapsError("Only a model from `build_model`, `load_model` or `train` has a card to save with it.")
    write_tensors(Path(path).expanduser(), model.state_dict(), {"card": model.card.to_dict()})


def read_weights(given: storage.PathLike) -> tuple[dict[str, Tensor], ModelCard | None]:
    """Read a checkpoint of ours, or a foreign state dict, which has no card. No code in the file runs."""
    path = Path(given).expanduser()
    if not path.is_file():
        raise RobcapsError(f"There is no weights file at {path}.")
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        if is_safetensors:
            tensors, content = read_tensors(path)
            values = sum(tensor.numel() for tensor in tensors.values())
            return tensors, replace(ModelCard.from_dict(content["card"]), stored_values=values) if content else None
        return _state_dict_in(torch.load(path, map_location="cpu", weights_only=True), path), None
    except RobcapsError:
        raise
    except pickle.UnpicklingError as error:
        raise RobcapsError(
            f"{path} is not a plain state dict: it is damaged, a web page, or holds Python objects, which could run "
            "code. Download it again, or save only `model.state_dict()`."
        ) from error
    except Exception as error:  # the readers raise many kinds on a damaged file
        raise RobcapsError(
            f"{path} is truncated, or is not a weights file ({first_line(error)}). Download or save it again."
        ) from error


def _state_dict_in(stored: object, path: Path) -> dict[str, Tensor]:
    if isinstance(stored, Mapping):
        if stored and all(isinstance(key, str) and isinstance(value, Tensor) for key, value in stored.items()):
            return dict(stored)
        for key in _NESTING_KEYS:
            if isinstance(stored.get(key), Mapping):
                return _state_dict_in(stored[key], path)
    raise RobcapsError(
        f"{path} holds no state dict, at its top or under any of: {', '.join(_NESTING_KEYS)}. "
        "Save `model.state_dict()`."
    )


def load_weights(module: nn.Module, tensors: dict[str, Tensor], path: storage.PathLike, name: str) -> None:
    """Load every tensor that the module has and no other, or say how the two differ."""
    wanted = module.state_dict()
    # `torch.compile` adds this to the keys, at any depth, and either side may have been compiled.
    names = {key.replace(_COMPILED, ""): key for key in wanted}
    wanted = {plain: wanted[key] for plain, key in names.items()}
    tensors = {key.replace(_COMPILED, ""): tensor for key, tensor in tensors.items()}
    while not tensors.keys() & wanted.keys():
        prefix = next((prefix for prefix in _PREFIXES if tensors and all(k.startswith(prefix) for k in tensors)), None)
        if prefix is None:
            break
        tensors = {key.removeprefix(prefix): tensor for key, tensor in tensors.items()}
    differences = {
        # Batch norm's counter is absent from older files, and plays no part in evaluation.
        "missing": [key for key in wanted if key not in tensors and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in tensors if key not in wanted],
        "of another shape": [
            f"{key} is {tuple(tensors[key].shape)}, not {tuple(tensor.shape)}"
            for key, tensor in wanted.items()
            if key in tensors and not nn.parameter.is_lazy(tensor) and tensors[key].shape != tensor.shape
        ],
    }
    if any(differences.values()):
        found = "; ".join(f"{len(keys)} {what} ({keys[0]})" for what, keys in differences.items() if keys)
        raise RobcapsError(f"The tensors in {path} do not fit {name}: {found}. {_misfit_fix(wanted, tensors)}")
    try:
        module.load_state_dict({names[key]: tensor for key, tensor in tensors.items()}, strict=False)
    except RuntimeError as error:
        raise RobcapsError(f"{path} holds sparse, quantised or empty tensors. Save plain ones.") from error


def _misfit_fix(wanted: dict[str, Tensor], tensors: dict[str, Tensor]) -> str:
    """A last layer of another length means that the weights know other classes than the data has."""
    last = next(reversed(wanted), "")
    if last in tensors and not nn.parameter.is_lazy(wanted[last]) and wanted[last].shape[:1] != tensors[last].shape[:1]:
        return f"They may be for other classes than the data has. {LIST_THE_CLASSES}"
    return "Check the model and the data set."
