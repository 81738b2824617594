"""Where a trained model is kept, under a key that covers all that determines it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robcaps_core import fingerprints, storage
from robcaps_core.interfaces.defence import Defence
from robcaps_core.interfaces.model import Model
from robcaps_core.models.card import ModelCard
from robcaps_core.models.factories import factory_source_hash, names_a_file

_CORE = Path(__file__).parent.parent
_CORE_SOURCES = ("training/*.py", "interfaces/*.py", "models/normalise.py", "models/wrapper.py", "precision.py")
_ATTACK_SOURCES = (
    "image_convolution.py",
    *(f"evaluation/{name}.py" for name in ("trial", "victim", "balls", "objectives", "borrowing")),
)


def cache_path(model: Model, card: ModelCard, training: dict[str, Any], defences: Sequence[Defence]) -> Path | None:
    """The checkpoint's place, or None when some of its source cannot be read, so that edits would go unseen."""
    definitions = {type(item) for item in (*model.modules(), *defences)}
    source = fingerprints.source_hash([*definitions, *(item for defence in defences for item in defence.relies_on())])
    core = _CORE_SOURCES + (_ATTACK_SOURCES if any(defence.attacks for defence in defences) else ())
    if source is None:
        return None
    key = {
        "card": card.to_dict(),
        "training": training,
        "source": source,
        "factory": factory_source_hash(card.name) if names_a_file(card.name) else None,
        "core": fingerprints.files_hash(sorted(file for pattern in core for file in _CORE.glob(pattern))),
        # These also cover whatever a script did to the model before handing it over.
        "structure": re.sub(r"0x[0-9a-f]+", "", repr(model)),
        "first_weights": fingerprints.tensor_hash([*model.parameters(), *model.buffers()]),
    }
    stem = re.sub(r"[^a-z0-9]+", "-", f"{Path(card.name).name}-{Path(training['dataset']).name}".lower())[:60]
    return storage.cache_dir() / "models" / f"{stem}-{fingerprints.settings_hash(key)[:20]}.safetensors"
