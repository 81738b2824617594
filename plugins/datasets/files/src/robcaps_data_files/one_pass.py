"""Opening each file once on a first load, for both its header and its pixels."""

import functools
import math
from collections.abc import Iterator, Sequence

from robcaps_data_files import FilesOptions
from robcaps_data_files.decoding import Form, Header, Pixels, header_of, opened, pixels_of, read_header
from robcaps_data_files.forms import form_by_options, inspect_all, summarise
from robcaps_data_files.mapped import decode_all

_MOST_BYTES_HELD = 2**27


class OnePass:
    """Bets that the whole collection takes the form of its first image. A lost bet costs only time."""

    def __init__(self, wanted: Sequence[str], options: FilesOptions) -> None:
        self._wanted = wanted
        self._form_of = functools.cache(lambda header: form_by_options(summarise([header]), options)[0])
        self._bet: Form | None = None
        self._held: dict[str, Pixels] = {}

    def headers(self, files: Sequence[str]) -> Iterator[Header]:
        first = read_header(self._wanted[0]) if self._wanted else None
        bet = self._bet = self._form_of(first) if first and first.brightest is None else None
        to_hold = set(self._wanted[: _MOST_BYTES_HELD // math.prod(bet.shape)] if bet else ())

        def look(file: str) -> tuple[Header, Pixels | None]:
            with opened(file) as image:
                header = header_of(image)
                holds = file in to_hold and header.brightest is None and self._form_of(header) == bet
                return header, pixels_of(image, bet) if bet and holds else None

        for file, (header, pixels) in zip(files, inspect_all(files, look), strict=True):
            if pixels is not None:
                self._held[file] = pixels
            yield header

    def pixels(self, files: Sequence[str], form: Form) -> Iterator[Pixels]:
        held = self._held if form == self._bet else {}
        decoded = decode_all([file for file in files if file not in held], form)
        for file in files:
            yield held[file] if file in held else next(decoded)
        yield from decoded  # nothing is left, but its workers and its progress bar must end
