"""Opening each file once on a first load, for both its header and its pixels."""

import functools
import math
from collections.abc import Iterable

from robcaps_data_files import FilesOptions
from robcaps_data_files.decoding import Form, Header, Pixels, decode, header_of, opened, pixels_of
from robcaps_data_files.forms import form_by_options, summarise

_MOST_BYTES_HELD = 2**27


class OnePass:
    """Bets that the whole collection takes the form of its first image. A lost bet costs only time."""

    def __init__(self, wanted: Iterable[str], options: FilesOptions) -> None:
        self._wanted = set(wanted)
        self._form_of = functools.cache(lambda header: form_by_options(summarise([header]), options)[0])
        self._bet: Form | None = None
        self._held: dict[str, tuple[Form, Pixels]] = {}

    def header(self, file: str) -> Header:
        with opened(file) as image:
            header = header_of(image)
            if file in self._wanted and header.brightest is None:
                form = self._form_of(header)
                self._bet = self._bet or form
                if form == self._bet and len(self._held) * math.prod(form.shape) < _MOST_BYTES_HELD:
                    self._held[file] = form, pixels_of(image, form)
        return header

    def pixels(self, file: str, form: Form) -> Pixels:
        held = self._held.pop(file, None)
        return held[1] if held and held[0] == form else decode(file, form)
