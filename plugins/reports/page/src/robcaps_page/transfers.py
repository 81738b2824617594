"""Transfer matrices."""

import functools
import re
from collections.abc import Iterator

from robcaps_core import Transfer
from robcaps_core.evaluation.metrics import averaged
from robcaps_figures.heat_maps import accuracies, heat_maps, spanning
from robcaps_page.parts import Picture, Pictures, Sheet
from robcaps_page.series import Series
from robcaps_page.wording import counted, measured, reading

_MOST_MAPS = 4


def transfer_parts(series: Series[Transfer]) -> Iterator[Pictures | Sheet]:
    first, title = series.first, f"Transfer of {series.attack} on {series.data}"
    names, sources = _names(series), [first.names.index(source) for source in first.sources]
    images = counted(next(iter(first.clean.values())).samples, "image")
    # For each budget, row and column, the accuracy under every seed.
    shares = {
        eps: [list(zip(*row, strict=True)) for row in zip(*(accuracies(t, eps) for t in series.outcomes), strict=True)]
        for eps in first.budgets
    }
    pictures = []
    for eps in spanning(first.budgets, _MOST_MAPS):
        panel = {first.budget_title(eps): [list(map(averaged, row)) for row in shares[eps]]}
        draw = functools.partial(heat_maps, title, panel, names, sources)
        pictures.append(Picture(f"{title}, {first.budget_title(eps)}", draw))
    mean = f", as the mean of {len(series.seeds)} seeds" * (len(series.seeds) > 1)
    skipped = "".join(
        f" {names[first.names.index(name)]} is only a target: {why}" for name, why in first.skipped.items()
    )
    yield Pictures(
        pictures,
        f"Each target's accuracy on the examples made against each source, on {images}{mean}. "
        f"A dashed box marks a model under its own examples.{skipped}",
    )
    rows = [
        [first.budget_title(eps), source, *map(measured, row)]
        for eps in first.budgets
        for source, row in zip(["clean images", *(names[source] for source in sources)], shares[eps], strict=True)
    ]
    caption = f"Each target's accuracy in percent of {images}, {reading([len(series.seeds)])}."
    yield Sheet(title, caption, ["Budget", "Source", *names], rows, is_folded=True)


def _names(series: Series[Transfer]) -> list[str]:
    """A name may end in the hash of its weights, which is not that of the other seeds."""
    if all(transfer.names == series.first.names for transfer in series.outcomes):
        return series.first.names
    return [re.sub(r" #[0-9a-f]{6}$", "", name) for name in series.first.names]
