"""Both built-in studies, offline on the bundled digits."""

import socket

import pytest

import robcaps
from robcaps_core.evaluation.compendium import Plot, Table


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("The study reached for the network."))


def smoke(name, folder):
    compendium = robcaps.run_study(name, folder, scale="smoke", report=False)
    assert [cell.reason for cell in compendium.cells if cell.status != "done"] == []
    tables = {exhibit.title: exhibit for exhibit in compendium.exhibits if isinstance(exhibit, Table)}
    claims = {row[0]: row[1] for row in tables["Claims"].rows}
    return tables, claims, [exhibit.title for exhibit in compendium.exhibits if isinstance(exhibit, Plot)]


def test_robcaps(tmp_path):
    tables, claims, plots = smoke("robcaps", tmp_path)
    numbers = [title.partition(":")[0] for title in (*tables, *plots)]
    assert {f"Table {number}" for number in ("I", "II", "III", "IV", "V", "VI")} <= set(numbers)
    assert {f"Figure {number}" for number in range(5, 10)} <= set(numbers)
    _, pgd, auto, _ = tables["Table I: key results"].rows
    assert pgd[1].endswith("% [1.20%]")
    assert auto[1].endswith("%")
    assert list(claims.values()) == ["inconclusive"] * 4


def test_thesis(tmp_path):
    tables, claims, _ = smoke("thesis", tmp_path)
    assert all(entry.endswith("%") for entry in tables["Chapters 4 and 5: accuracy"].rows[0][1:])
    assert "–" not in tables["Chapter 7: crossover budgets"].rows[0]
    assert claims["Hail is the strongest pattern"] == "not tested"
    assert claims["Vote attacks are stronger"] == "inconclusive"
