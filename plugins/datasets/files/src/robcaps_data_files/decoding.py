"""From one image file to 8-bit pixels of a given form."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from robcaps_core import RobcapsError
from robcaps_data_files.reading import reading

MOST_PIXELS = 80_000_000

# Named, because some of Pillow's other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP")
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".ppm", ".pgm", ".pbm", ".pnm", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap the sides

Pixels = NDArray[numpy.uint8]


@dataclass(frozen=True)
class Form:
    """What every image of a data set is brought to."""

    channels: int
    height: int
    width: int
    bits: int = 16  # how many of a 16-bit image's are in use

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width


@dataclass(frozen=True)
class Header:
    """An image as it is stored, turned upright."""

    height: int
    width: int
    is_grey: bool
    brightest: int | None  # of an image with more than 8 bits


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def read_header(file: str) -> Header:
    with _opened(file) as image:
        width, height = image.size
        # The base method, since PNG's own decodes every pixel. Pillow turns a TIFF by itself.
        if image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
            width, height = height, width
        brightest = int(numpy.asarray(image).max()) if image.mode.startswith("I") else None
        return Header(height, width, image.mode != "P" and Image.getmodebase(image.mode) == "L", brightest)


def decode(file: str, form: Form) -> Pixels:
    """The file's pixels (C, H, W), upright."""
    with _opened(file) as image:
        enough = max(4 * form.height, 4 * form.width, 512)
        image.draft(None, (enough, enough))  # a large JPEG decodes several times faster at a fraction of its size
        ImageOps.exif_transpose(image, in_place=True)
        return conform(image, form)


def conform(image: Image.Image, form: Form) -> Pixels:
    """Bring any mode and size to `form`. What is transparent shows white, as in a viewer."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_bytes(numpy.asarray(image), 1 if image.mode == "F" else 2**form.bits - 1))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if form.channels == 1 else "RGB")
    image = image.resize((form.width, form.height), Image.Resampling.BILINEAR)
    return numpy.atleast_3d(numpy.asarray(image)).transpose(2, 0, 1)


def to_bytes(values: NDArray[numpy.number], white: int) -> Pixels:
    """Scale from [0, white] to [0, 255]. Nothing is clipped."""
    low, high = float(values.min()), float(values.max())
    if not 0 <= low <= high <= white:
        raise ValueError(f"its values span [{low:g}, {high:g}], outside [0, {white}]")
    return numpy.rint(values.astype(numpy.float32) * (255 / white)).astype(numpy.uint8)


@contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    with reading(file, "an image", "Replace or remove it."):
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise _too_large(file) from error
        with image:
            if image.width * image.height > MOST_PIXELS:
                raise _too_large(file)
            yield image


def _too_large(file: str) -> RobcapsError:
    return RobcapsError(f"{file} claims more than the limit of {MOST_PIXELS:,} pixels. Shrink or remove it.")
