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
_IN_EVERY_JPEG = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi"}

Pixels = NDArray[numpy.uint8]


@dataclass(frozen=True)
class Form:
    """What every image of a data set is brought to."""

    channels: int
    height: int
    width: int
    bits: int = 16  # how many of a 16-bit image's are in use
    crop: float | None = None  # the share of the tighter side that is kept; None stretches
    interpolation: str = "bilinear"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def window(self, height: int, width: int) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of what is kept of an image, as torchvision resizes and then crops."""
        if self.crop is None:
            return 0, 0, width, height
        # The small addition keeps a side that is meant to be whole from being rounded down.
        least_height, least_width = (int(side / self.crop + 1e-6) for side in (self.height, self.width))
        tall = max(least_height, height * least_width // width)
        wide = max(least_width, width * least_height // height)
        top, left = round((tall - self.height) / 2), round((wide - self.width) / 2)
        right, bottom = left + self.width, top + self.height
        return left * width / wide, top * height / tall, right * width / wide, bottom * height / tall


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
    with opened(file) as image:
        return header_of(image)


def header_of(image: Image.Image) -> Header:
    width, height = image.size
    # The base method, since PNG's own decodes every pixel. Pillow turns a TIFF by itself.
    is_turned = image.format != "TIFF" and _may_be_turned(image)
    if is_turned and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
        width, height = height, width
    brightest = int(numpy.asarray(image).max()) if image.mode.startswith("I") else None
    return Header(height, width, image.mode != "P" and Image.getmodebase(image.mode) == "L", brightest)


def decode(file: str, form: Form) -> Pixels:
    with opened(file) as image:
        return pixels_of(image, form)


def pixels_of(image: Image.Image, form: Form) -> Pixels:
    """The pixels (C, H, W) of an image that has just been opened, upright."""
    enough = max(round(4 * max(form.height, form.width) / (form.crop or 1)), 512)
    image.draft(None, (enough, enough))  # a large JPEG decodes several times faster at a fraction of its size
    image.load()
    if _may_be_turned(image):
        ImageOps.exif_transpose(image, in_place=True)
    return conform(image, form)


def _may_be_turned(image: Image.Image) -> bool:
    """Looking for an orientation takes a tenth of a small image's time, and one without metadata has none."""
    return bool(image.info) if image.format != "JPEG" else not image.info.keys() <= _IN_EVERY_JPEG


def conform(image: Image.Image, form: Form) -> Pixels:
    """Bring any mode and size to `form`. What is transparent shows white, as in a viewer."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_bytes(numpy.asarray(image), 1 if image.mode == "F" else 2**form.bits - 1))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != (mode := "L" if form.channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (form.width, form.height) or form.crop:
        resampling = Image.Resampling[form.interpolation.upper()]
        image = image.resize((form.width, form.height), resampling, form.window(image.height, image.width))
    return numpy.frombuffer(image.tobytes(), numpy.uint8).reshape(form.height, form.width, -1).transpose(2, 0, 1)


def to_bytes(values: NDArray[numpy.number], white: int) -> Pixels:
    """Scale from [0, white] to [0, 255]. Nothing is clipped."""
    low, high = float(values.min()), float(values.max())
    if not 0 <= low <= high <= white:
        raise ValueError(f"its values span [{low:g}, {high:g}], outside [0, {white}]")
    return numpy.rint(values.astype(numpy.float32) * (255 / white)).astype(numpy.uint8)


@contextmanager
def opened(file: str) -> Iterator[Image.Image]:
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
