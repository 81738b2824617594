"""A plugin's options in words, for `robcaps info` and the manual's reference."""

import dataclasses
from typing import Any

from robcaps_core.options import Options


def declared_options(defaults: Options) -> list[dict[str, Any]]:
    values = defaults.to_dict()
    return [
        {"name": field.name, "default": values[field.name], **field.metadata} for field in dataclasses.fields(defaults)
    ]


def as_typed(value: object) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, list):
        return ",".join(map(as_typed, value))
    return value if isinstance(value, str) else str(value).lower()


def meaning(option: dict[str, Any]) -> str:
    """The help, and the values that are allowed."""
    least, most = (None if option.get(end) is None else f"{option[end]:,.12g}" for end in ("minimum", "maximum"))
    if option.get("choices"):
        allowed = f"One of: {', '.join(option['choices'])}."
    elif least is None:
        allowed = "" if most is None else f"At most {most}."
    else:
        allowed = f"At least {least}." if most is None else f"From {least} to {most}."
    return f"{option.get('help', '')} {allowed}".strip()
