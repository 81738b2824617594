"""The reader's folder, and a robcaps that does everything in miniature."""

import dataclasses
import sys
import types

import pytest
from PIL import Image
from torch import nn

from robcaps_attack_square.search import SquareSearch
from robcaps_core.plugins import registry as registry_module
from robcaps_core.plugins.declaration import Plugin
from robcaps_core.training import api as training
from robcaps_defence_reconstruction import refit
from tests.toys import digits

_IMAGES = {"train": 800, "test": 10}
_MOST = {"steps": 2, "queries": 40, "restarts": 1, "refit_steps": 2}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture
def miniature(monkeypatch, models):
    """Options are checked as they are written, and then cut down. LeNet learns; other models take one step."""
    digits(), digits("train")  # cached for other tests, so read before they are cut
    dataset = registry_module.registry().find("dataset", "mnist-5k").load()
    load, configure, trainer, search = dataset.load, Plugin.configure, training.Trainer, SquareSearch.run

    def few_images(self, split):
        whole = load(self, split)
        kept = slice(None, None, len(whole) // _IMAGES[split])
        return dataclasses.replace(whole, images=whole.images[kept], labels=whole.labels[kept])

    def few_steps(self, values):
        options = configure(self, values)
        cut = {name: most for name, most in _MOST.items() if (getattr(options, name, None) or 0) > most}
        return options if getattr(options, "step_size", None) else dataclasses.replace(options, **cut)

    def short_training(model, split, recipe, defences, *rest):
        learns = model.card.name == "lenet" and not defences
        size = {"epochs": 4.0} if learns else {"epochs": 1e-4, "batch_size": 4}
        return trainer(model, split, dataclasses.replace(recipe, **size, validation=0.015), defences, *rest)

    monkeypatch.setattr(dataset, "load", few_images)
    monkeypatch.setattr(Plugin, "configure", few_steps)
    monkeypatch.setattr(training, "Trainer", short_training)
    monkeypatch.setattr(SquareSearch, "run", lambda self, rows, most: search(self, rows, min(most, _MOST["queries"])))
    monkeypatch.setattr(refit, "MOST_IMAGES", refit.BATCH_SIZE)
    monkeypatch.setenv("ROBCAPS_CACHE_DIR", str(models))


def _pretrained(name, pretrained):
    """In place of timm's download: an ImageNet model that takes everything for a tabby."""
    model = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 1000))
    nn.init.constant_(model[2].weight, 0.01)
    nn.init.zeros_(model[2].bias).data[281] = 1
    return model


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """A working folder with the photographs that the pages speak of. What they register or import is forgotten."""
    rows = []
    for number, image in enumerate(digits()[0][::80]):
        label = ("tabby", "espresso")[number % 2]
        (tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray((image[0] * 255).byte().numpy()).save(tmp_path / f"photos/{label}/{number}.png")
        rows.append(f"photos/{label}/{number}.png,{label}\n")
    (tmp_path / "labels.csv").write_text("".join(rows))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setitem(sys.modules, "timm", types.SimpleNamespace(create_model=_pretrained))
    monkeypatch.setattr(registry_module, "_registry", None)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in (getattr(module, "__dict__", {}).get("__file__") or ""):
            del sys.modules[name]
