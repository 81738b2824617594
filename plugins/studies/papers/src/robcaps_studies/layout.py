"""Shorthands for a study's tables."""

from collections.abc import Callable, Sequence

from robcaps_studies.schedules import Keys


def percent(figure: str | None) -> str:
    return f"{figure}%" if figure else ""


def table(
    title: str,
    caption: str,
    where: Keys,
    rows: Sequence[Keys],
    columns: Sequence[Keys],
    published: Callable[[Keys], str] = lambda entry: "",
) -> list[Keys]:
    """One table, or none if it is empty. `published` is given the keys that pick an entry."""
    figures = [[published(where | row | column) for column in columns] for row in rows]
    declared = {"title": title, "caption": caption, "where": where, "rows": list(rows), "columns": list(columns)}
    return [declared | {"published": figures}] if rows and columns else []
