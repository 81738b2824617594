"""Typed options, declared once and read by validation, the command line and `robcaps info`."""

import dataclasses
import functools
import math
import numbers
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from robcaps_core.errors import RobcapsError, UnknownNameError

T = TypeVar("T")

_type_hints: Any = functools.lru_cache(1024)(typing.get_type_hints)

_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


def option(
    default: T,
    help: str,
    *,
    choices: Sequence[str] = (),
    minimum: float | None = None,
    maximum: float | None = None,
) -> T:
    """Declare a field of an `Options` dataclass."""
    metadata = {"help": help, "choices": tuple(choices), "minimum": minimum, "maximum": maximum}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Options:
    """Base of option declarations: bool, int, float, str, tuples of those, or any of them `| None`."""

    def updated(self, values: Mapping[str, object], owner: str) -> Self:
        """Return a copy with `values` checked and converted. Text is parsed, as in `--set`."""
        fields = {field.name: field for field in dataclasses.fields(self)}
        annotations = _type_hints(type(self))
        changes = {}
        for key, value in values.items():
            name = key.lower().replace("-", "_")
            if name not in fields:
                raise UnknownNameError("option", key, fields, where=f" of {owner}")
            what = f"Option {name!r} of {owner}"
            changes[name] = _convert(value, annotations[name], fields[name].metadata, what)
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """The values, as JSON holds them."""
        values = dataclasses.asdict(self)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def parse_number(value: object, what: str) -> float:
    """Read a finite number, or text such as `0.03` or `8/255`."""
    try:
        if isinstance(value, str):
            numerator, slash, denominator = value.partition("/")
            number = float(numerator) / (float(denominator) if slash else 1.0)
        else:
            number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, ZeroDivisionError):
        number = math.nan
    if not math.isfinite(number):
        raise RobcapsError(f"{what} must be a finite number such as 0.03 or 8/255, not {value!r}.")
    return number


def parse_count(value: object, what: str, minimum: int = 1) -> int:
    """Read a whole number of at least `minimum`."""
    return int(_convert(value, int, {"minimum": minimum}, what))


def parse_seed(value: object) -> int:
    return int(_convert(value, int, {"minimum": 0, "maximum": 2**32 - 1}, "seed"))


def _convert(value: object, annotation: Any, limits: Mapping[str, Any], what: str) -> Any:
    arguments = typing.get_args(annotation)
    if type(None) in arguments:
        unset = value is None or (isinstance(value, str) and value.lower() == "none")
        return None if unset else _convert(value, arguments[0], limits, what)
    if typing.get_origin(annotation) is tuple:
        items = [item for item in value.split(",") if item.strip()] if isinstance(value, str) else value
        items = items if isinstance(items, Sequence) else [items]
        return tuple(_convert(item, arguments[0], limits, what) for item in items)
    if annotation is bool:
        if str(value).lower() not in _TRUTH:
            raise RobcapsError(f"{what} must be true or false, not {value!r}.")
        return _TRUTH[str(value).lower()]
    if annotation is str:
        return _choose(str(value), limits.get("choices", ()), what)
    return _bounded(value, annotation, limits, what)


def _choose(text: str, choices: Sequence[str], what: str) -> str:
    if choices and text.lower() not in choices:
        raise UnknownNameError("value", text, choices, where=f" for {what[0].lower()}{what[1:]}")
    return text.lower() if choices else text


def _bounded(value: object, annotation: type, limits: Mapping[str, Any], what: str) -> float:
    number: float
    if annotation is not int:
        number = parse_number(value, what)
    elif (isinstance(value, numbers.Integral) and not isinstance(value, bool)) or (
        isinstance(value, str) and len(value) < 100 and value.strip().removeprefix("-").isdecimal()
    ):
        number = int(value)
    else:
        raise RobcapsError(f"{what} must be a whole number, not {value!r}.")
    minimum, maximum = limits.get("minimum"), limits.get("maximum")
    if minimum is not None and number < minimum:
        raise RobcapsError(f"{what} must be at least {minimum}, not {value!r}.")
    if maximum is not None and number > maximum:
        raise RobcapsError(f"{what} must be at most {maximum}, not {value!r}.")
    return number


@dataclass(frozen=True, init=False)
class Choice:
    """A name with options, accepted wherever a name is: `Choice("dynamic", iterations=2)`."""

    name: str
    options: Mapping[str, Any]

    def __init__(self, name: str, /, **options: Any) -> None:
        if not isinstance(name, str):
            raise RobcapsError(f"Expected a name, not a {type(name).__name__}.")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "options", options)

    @classmethod
    def of(cls, chosen: "str | Choice", /, **options: Any) -> "Choice":
        """Accept a bare name or a choice, and add `options` to it."""
        if isinstance(chosen, Choice):
            return cls(chosen.name, **{**chosen.options, **options})
        return cls(chosen, **options)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "options": dict(self.options)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Choice":
        return cls(stored["name"], **stored["options"])
