"""A study's folder from each release still opens, with no model, data or study file."""

import json
from pathlib import Path

import pytest

import robcaps
from robcaps_core.evaluation.compendium import Table

FOLDERS = sorted(Path(__file__).parents[1].glob("stored/format-*/study"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)
def test_a_stored_study_gives_its_tables(folder):
    compendium = robcaps.read_study(folder)
    assert {cell.status for cell in compendium.cells} == {"done", "not run", "pending"}
    assert {type(cell.outcome) for cell in compendium.cells if cell.outcome} == {robcaps.Result, robcaps.Transfer}
    tables = {exhibit.title: exhibit.rows for exhibit in compendium.exhibits if isinstance(exhibit, Table)}
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    assert {title: tables[title] for title in expected} == expected


def test_there_is_a_stored_study():
    assert FOLDERS
