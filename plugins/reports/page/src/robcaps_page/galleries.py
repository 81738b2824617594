"""Clean images beside their adversarial examples."""

import base64
import functools
import io
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from robcaps_figures.grids import example_grid, example_rows, pixels
from robcaps_page.parts import Galleries, Gallery, Picture
from robcaps_page.series import Results

_LONGEST_SIDE = 128
_MOST_EXAMPLES = 10
_PAGE_BYTES = 6 * 2**20  # of all the galleries' pixels


class Thumbnail(NamedTuple):
    kind: str
    caption: str
    source: str


def galleries(series: Sequence[Results]) -> list[Galleries]:
    """One seed of each series. The first under each attack is also a figure: all of them would take too long."""
    found, drawn = [], set()
    for item in series:
        if pictured := [(seed, result) for seed, result in item.seeds.items() if result.examples]:
            seed, result = pictured[0]
            title = f"{item.model} under {item.attack} on {item.data}" + f", seed {seed}" * (len(item.seeds) > 1)
            picture = Picture(f"Examples: {title}", functools.partial(example_grid, result, title))
            found.append(Gallery(title, result, None if item.attack in drawn else picture))
            drawn.add(item.attack)
    return [Galleries(found)] if found else []


def examples_that_fit(shown: Sequence[Gallery]) -> int:
    """How many examples each gallery may show, so that the page stays light."""
    shapes = [gallery.result.examples[0].clean.shape for gallery in shown]
    each = sum(
        3 * min(3, planes) * min(tall, _LONGEST_SIDE) * min(wide, _LONGEST_SIDE) for planes, tall, wide in shapes
    )
    return max(1, min(_MOST_EXAMPLES, _PAGE_BYTES // max(1, each)))


def thumbnails(gallery: Gallery, most: int) -> list[list[Thumbnail]]:
    """For each example, its clean, adversarial and difference images."""
    rows = [
        [Thumbnail(kind, caption, _encoded(image)) for image, caption in tiles[:most]]
        for kind, tiles in example_rows(gallery.result).items()
    ]
    return [list(column) for column in zip(*rows, strict=True)]


def inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _encoded(image: Tensor) -> str:
    picture, file = Image.fromarray(pixels(image)), io.BytesIO()
    # Any smoothing would average a perturbation away.
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    picture.save(file, "png")
    return inline(file.getvalue())
