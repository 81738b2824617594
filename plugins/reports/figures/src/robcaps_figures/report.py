"""Which pictures are drawn, and under which names."""

from collections.abc import Sequence
from pathlib import Path

from robcaps_core import Model, Report, Result, Split, Transfer
from robcaps_core.evaluation.labels import model_labels
from robcaps_figures.curves import accuracy_curves, training_curves
from robcaps_figures.findings import finding_curves, on_curves
from robcaps_figures.grids import example_grid, reconstruction_grid
from robcaps_figures.heat_maps import transfer_map
from robcaps_figures.style import save, styled
from robcaps_figures.text import slug


class Figures(Report):
    def of_results(self, results: Sequence[Result], folder: Path) -> list[Path]:
        attacked = [
            (result, model) for result, model in zip(results, model_labels(results), strict=True) if result.points
        ]
        pictured = [(result, model) for result, model in attacked if result.examples]
        with styled():
            written = [save(accuracy_curves(attacked), folder / "accuracy.png")] if attacked else []
            if any(on_curves(result) for result, _ in attacked):
                written.append(save(finding_curves(attacked), folder / "findings.png"))
            for number, (result, model) in enumerate(pictured, start=1):
                words = f"examples {number} {Path(result.model['name']).name} {result.attack['name']}"
                name = slug(words, 100) if len(pictured) > 1 else "examples"
                grid = example_grid(result, f"{model} under {result.attack['name']}")
                written.append(save(grid, folder / f"{name}.png"))
        return written

    def of_transfer(self, transfer: Transfer, folder: Path) -> list[Path]:
        with styled():
            return [save(transfer_map(transfer), folder / "transfer.png")]

    def of_training(self, model: Model, test: Split, checkpoint: Path) -> list[Path]:
        figures = {}
        with styled():
            if model.card and model.card.training:
                title = f"{Path(model.card.name).name} on {model.card.training['dataset']}"
                title += "".join(f", {defence.name}" for defence in model.card.defences)
                figures["curves"] = training_curves(model.card.training["history"], title)
            if model.has_decoder:
                figures["reconstructions"] = reconstruction_grid(model, test)
            return [
                save(figure, checkpoint.with_name(f"{checkpoint.stem}-{name}.png")) for name, figure in figures.items()
            ]
