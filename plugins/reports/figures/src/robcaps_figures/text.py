"""Users' text, made fit to be shown."""

import functools
import re
import textwrap
import unicodedata

from anyascii import anyascii
from matplotlib import font_manager

FONT = "DejaVu Sans"  # it comes with matplotlib, so pictures are the same everywhere

# Control codes, halves of surrogate pairs, and the marks that turn the following text around.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    return unicodedata.normalize("NFC", _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", " ".join(text.split())))


def legible(text: str, width: int = 60, lines: int = 2) -> str:
    """Wrapped for a picture. What the font lacks is spelt in Latin letters, rather than drawn as empty boxes."""
    spelt = "".join(letter if ord(letter) in _glyphs() else anyascii(letter) or "?" for letter in one_line(text))
    most = width * lines
    while len(wrapped := textwrap.wrap(shortened(spelt, most), width)) > lines:
        most -= 1
    # A legend leaves out a label that starts with an underscore.
    return " " * spelt.startswith("_") + "\n".join(wrapped)


def shortened(text: str, most: int) -> str:
    """The middle goes, since names that differ do so at either end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def slug(text: str, most: int = 80) -> str:
    """A file's name, or part of one."""
    return re.sub(r"[^a-z0-9]+", "-", anyascii(text.replace("∞", "inf")).lower())[:most].strip("-")


@functools.cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont(FONT)).get_charmap())
