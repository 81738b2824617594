"""Choosing one size, channel count and bit depth for a collection of images."""

import json
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TypeVar

from robcaps_core import RobcapsError
from robcaps_data_files import LONGEST_SIDE, FilesOptions, imagenet
from robcaps_data_files.cache import cached, is_worth_caching
from robcaps_data_files.decoding import Form, Header, read_header
from robcaps_data_files.parallel import map_files

T = TypeVar("T")

COMMON_SIDE = 64  # the largest that the papers give a capsule network
_USUAL_BITS = (8, 10, 12, 14, 16)


@dataclass(frozen=True)
class Survey:
    """A whole collection in brief. The sides are medians."""

    height: int
    width: int
    is_uniform: bool
    is_grey: bool
    brightest: int | None  # over the images with more than 8 bits


def inspect_all(files: Sequence[str], look: Callable[[str], T]) -> Iterator[T]:
    return map_files(look, files, f"Inspecting {len(files):,} images")


def survey(
    origin: Path, files: Sequence[str], read: Callable[[Sequence[str]], Iterable[Header]] | None = None
) -> Survey:
    """Look at the files of every split together, so that all get one form."""

    def look() -> Survey:
        return summarise(list(read(files) if read else inspect_all(files, read_header)))

    def write(path: Path) -> None:
        path.write_text(json.dumps(asdict(look())), encoding="utf-8")

    if not is_worth_caching(len(files)):
        return look()
    with cached(f"{origin.resolve()} survey", files, write, lambda entry: entry.read_bytes().endswith(b"}")) as entry:
        return Survey(**json.loads(entry.read_bytes()))


def summarise(headers: Sequence[Header]) -> Survey:
    return Survey(
        height=statistics.median_low(header.height for header in headers),
        width=statistics.median_low(header.width for header in headers),
        is_uniform=len({(header.height, header.width) for header in headers}) == 1,
        is_grey=all(header.is_grey for header in headers),
        brightest=max((header.brightest for header in headers if header.brightest is not None), default=None),
    )


def form_by_options(found: Survey, options: FilesOptions) -> tuple[Form, list[str]]:
    """ImageNet's classes bring its usual form. Images that have it already, such as exported ones, stay as they are."""
    size, channels, crop = options.size, options.channels, options.crop
    if options.is_imagenet:
        size, channels = size or (imagenet.SIDE,), channels or 3
        is_ready = found.is_uniform and (found.height, found.width) == (size[0], size[-1])
        crop = crop or (None if is_ready else imagenet.CROP)
    form, notes = choose_form(found, size, channels, options.bits)
    if crop and not options.crop:
        notes.append(
            f"As is usual for ImageNet, the central {crop:.1%} of the shorter side was resized to "
            f"{form.height}×{form.width}; dataset.size, crop and interpolation change that."
        )
    return replace(form, crop=crop, interpolation=options.interpolation), notes


def choose_form(found: Survey, size: Sequence[int], channels: int | None, bits: int | None) -> tuple[Form, list[str]]:
    """Fill in what the options leave open, with a note on each choice that changes the pixels."""
    notes = []
    height, width = (size[0], size[-1]) if size else (found.height, found.width)
    if not size and not (found.is_uniform and max(height, width) <= LONGEST_SIDE):
        scale = min(1, COMMON_SIDE / max(height, width))
        height, width = (max(1, round(side * scale)) for side in (height, width))
        why = f"exceed {LONGEST_SIDE} pixels a side" if found.is_uniform else "differ in size"
        notes.append(f"The images {why}, so all were resized to {height}×{width}; dataset.size sets another size.")
    if found.brightest is not None:
        bits = bits or next((usual for usual in _USUAL_BITS if found.brightest < 2**usual), 16)
        if bits < 16 and found.brightest >= 2**bits:
            raise RobcapsError(f"The images reach {found.brightest}, which needs more than {bits} bits. Raise `bits`.")
        notes.append(f"16-bit images were scaled to 8 bits with {2**bits - 1} as white; dataset.bits sets that.")
    return Form(channels or (1 if found.is_grey else 3), height, width, bits or 16), notes
