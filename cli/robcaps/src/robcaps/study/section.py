"""One table of a study's document, read with messages that say where the fault lies."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from robcaps_core.errors import PluginError, RobcapsError, UnknownNameError

_ALIASES = {"budgets": "eps"}


@contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of any fault inside the block with `place`."""
    try:
        yield
    except PluginError:
        raise
    except RobcapsError as error:
        raise RobcapsError(f"{place}: {error}") from error


def nearest(what: str, given: str, valid: Iterable[str]) -> str:
    """The valid name that is `given` in any letter case."""
    names = list(valid)
    matches = [name for name in names if name == given] or [name for name in names if name.lower() == given.lower()]
    if not matches:
        raise UnknownNameError(what, given, filter(None, names))
    return matches[0]


class Section(dict[str, Any]):
    """A table whose keys are in lower case, with underscores."""

    def __init__(self, given: object, what: str, keys: Iterable[str] | None = None) -> None:
        if not isinstance(given, Mapping):
            raise RobcapsError(f"{what} must be a table of keys and values, not {_brief(given)}.")
        super().__init__()
        valid = None if keys is None else set(keys)
        valid = valid and valid | {alias for alias, key in _ALIASES.items() if key in valid}
        for key, value in given.items():
            name = str(key).lower().replace("-", "_")
            if valid is not None and name not in valid:
                raise UnknownNameError("key", key, valid)
            name = _ALIASES.get(name, name)
            if name in self:
                raise RobcapsError(f"{name!r} is given twice, the second time as {key!r}.")
            self[name] = value

    def text(self, key: str, default: str | None = "") -> str:
        """With no `default`, the key is required."""
        if key not in self and default is None:
            raise RobcapsError(f"The key {key!r} is missing.")
        value = self.get(key, default)
        if not isinstance(value, str):
            raise RobcapsError(f"{key} must be text in quotes, not {_brief(value)}.")
        return value

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.get(key, False), bool):
            raise RobcapsError(f"{key} must be true or false, not {_brief(value)}.")
        return value

    def listed(self, key: str) -> list[Any]:
        """A single value is a list of one."""
        value = self.get(key, [])
        return list(value) if isinstance(value, list | tuple) else [value]

    def without(self, keys: Iterable[str]) -> dict[str, Any]:
        return {key: value for key, value in self.items() if key not in set(keys)}


def _brief(value: object) -> str:
    return repr(value) if len(repr(value)) < 60 else f"a {type(value).__name__}"
