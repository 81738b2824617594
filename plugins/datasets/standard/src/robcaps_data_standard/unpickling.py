"""Reading CIFAR's pickles without running anything that they name."""

import pickle
from pathlib import Path
from typing import Any

import numpy

from robcaps_data_standard.checks import Array


class _Inert:
    """Stands in for NumPy's arrays and types, and only records how they were to be built.

    NumPy's own constructors are not safe to hand out: an array of objects can be forged over any bytes.
    """

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> Array:
        if self.state is None:  # protocol 5
            content, kind, shape, order = self.arguments
        else:
            _, shape, kind, is_fortran, content = self.state
            order = "F" if is_fortran else "C"
        dtype = numpy.dtype(kind.arguments[0])
        if dtype.kind not in "iu":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}")
        content = content.encode("latin1") if isinstance(content, str) else content
        return numpy.frombuffer(content, dtype).reshape(shape, order=order)


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return type(name, (_Inert,), {})  # a class of its own, since a pickle can set attributes on it
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which was refused")


def read_pickled_dict(path: Path) -> dict[str, Any]:
    """A dictionary of plain values and integer arrays, pickled by Python 2 or 3."""
    with path.open("rb") as file:
        stored = _DataUnpickler(file, encoding="latin1").load()
    return {as_text(key): value.array() if isinstance(value, _Inert) else value for key, value in stored.items()}


def as_text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name
