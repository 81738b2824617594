"""What every defence promises, tried by a few steps of training on noise."""

import tempfile
from pathlib import Path

import torch

import robcaps_core as robcaps
from robcaps.plugin_kit.contracts.check import ContractError, Rules, refusal, require, shortened
from robcaps.plugin_kit.contracts.model import require_attack
from robcaps_core import Choice, Defence, Model
from robcaps_core.devices import seeded
from robcaps_core.plugins.registry import registry

CHECKS = Rules()

_HOSTS = ("lenet", "efficient-capsnet")  # the second has votes and a decoder
_SHAPE, _CLASSES, _IMAGES = (1, 16, 16), 3, 160


def variants(choice: Choice) -> list[Choice]:
    return [shortened("defence", choice, refit_steps=2)]


@CHECKS.rule("Subclass `robcaps.Defence`, and take the options as the constructor's one argument.")
def changes_something(choice: Choice) -> None:
    kind = type(registry().create("defence", choice))
    require(
        any(getattr(kind, method) is not getattr(Defence, method) for method in ("loss", "wrap", "adapt")),
        "It would leave the model as it is. Define `loss`, `wrap` or `adapt`, and check their spelling.",
    )


@CHECKS.rule(
    "`loss` returns what `inner(step)` does: the loss and the scores. `wrap` returns a `robcaps.Model` that holds "
    "the model as an attribute."
)
def trains_and_is_stored_and_can_be_attacked(choice: Choice) -> None:
    images, labels = torch.rand(_IMAGES, *_SHAPE), torch.arange(_IMAGES) % _CLASSES
    model, fresh = _trained(choice, images, labels)
    require(
        model.scores_are == fresh.scores_are,
        "Its wrapper forgets what the scores are. Set `self.scores_are = model.scores_are`.",
    )
    with tempfile.TemporaryDirectory() as folder:
        robcaps.save_model(model, path := Path(folder, "defended.safetensors"))
        loaded = robcaps.load_model(weights=path)
    require(
        torch.allclose(_outputs(model, images[:4]), _outputs(loaded, images[:4]), atol=1e-6),
        "The model changes when it is stored and loaded. Keep what `wrap` and `calibrate` find in buffers.",
    )
    require_attack(model, images[:2])


def _trained(choice: Choice, images: torch.Tensor, labels: torch.Tensor) -> tuple[Model, Model]:
    """The last host that the defence accepts, after and before."""
    made: list[Model] = []
    settings = Choice("quick", epochs=0.15, batch_size=8, optimiser="adam")

    def train(fresh: Model) -> None:
        made[:] = robcaps.train(fresh, (images, labels), recipe=settings, defence=choice, device="cpu"), fresh

    hosts = [robcaps.build_model(name, shape=_SHAPE, classes=_CLASSES) for name in _HOSTS]
    reasons = [refusal(lambda: train(host)) for host in hosts]  # noqa: B023
    if not made:
        raise ContractError(f"It trains neither {' nor '.join(_HOSTS)}. {reasons[-1]}")
    return made[0], made[1]


def _outputs(model: Model, images: torch.Tensor) -> torch.Tensor:
    with torch.no_grad(), seeded(0, images.device):
        if not model.rejects:
            return model(images)
        return torch.column_stack(model.scores_and_alarms(images, lambda scores: scores.argmax(1)))
