"""The benchmark's bookkeeping, on made-up times, and its baselines. Nothing here is timed."""

import json
import math
import os
import signal
import sys

import pytest
import torch

import robcaps
from benchmarks import peers
from benchmarks.matrix import catalogue, data, racing, records, running, tables
from benchmarks.matrix.cell import Cell
from benchmarks.matrix.measuring import RunError, Settings, isolated
from benchmarks.matrix.racing import OURS, Side
from robcaps_core.plugins.registry import registry
from tests.models.comparing import assert_same_with_gradients, unsettled
from tests.textbook.models import textbook_twin
from tests.toys import boundary_distance, linear_problem

forks = pytest.mark.skipif(sys.platform != "linux", reason="the matrix needs Linux")


def ran(name, *seconds, strength=(0.5,), is_peer=False, rounds=3):
    runs = [{"seconds": each, "peak_bytes": 2e6, "strength": list(strength)} for each in seconds]
    return Side(name, None, rounds, is_peer, runs)


def raced(sides, seconds, strengths=()):
    order = []

    def measure(side):
        order.append(side.name)
        if seconds[side.name] is None:
            raise RunError("broken")
        return {"seconds": seconds[side.name], "strength": dict(strengths).get(side.name, [0.5])}

    racing.race(sides, measure)
    return order


def test_sides_alternate_and_only_close_peers_stay_in_the_race():
    sides = [ran(OURS), *(ran(name, is_peer=True) for name in ("slow", "best", "close", "gives up", "broken"))]
    seconds = {OURS: 9, "slow": 2, "best": 1, "close": 1.1, "gives up": 0.1, "broken": None}
    order = raced(sides, seconds, {"gives up": [None]})
    assert order == [*seconds, *[OURS, "best", "close"] * 2]
    assert racing.baseline(sides).name == "best"
    assert sides[-1].summary() == {"error": "broken"}


def test_a_borrowed_run_is_one_of_the_rounds():
    sides = [ran(OURS), ran("peer", 4.0, is_peer=True, rounds=2)]
    assert raced(sides, {OURS: 1, "peer": 6.0}) == [OURS, "peer", OURS, OURS]
    assert sides[1].median == 5


@pytest.mark.parametrize("broken", [OURS, "peer"])
def test_a_cell_needs_both_sides(broken):
    with pytest.raises(RunError, match="broken"):
        raced([ran(OURS), ran("peer", is_peer=True)], {OURS: 1, "peer": 1, broken: None})


@pytest.mark.parametrize(
    ("strength", "ours", "theirs", "target", "met"),
    [
        (records.ROBUST_ACCURACY, [0.9, 0.504], [0.9, 0.5], 4, True),
        (records.ROBUST_ACCURACY, [0.9, 0.4], [0.9, 0.5], 4.01, False),
        (records.ROBUST_ACCURACY, [0.91, 0.1], [0.9, 0.5], 4, False),
        (records.DISTORTION, [0.0102], [0.01], 1, False),
        (records.DISTORTION, [None], [0.01], 1, False),
        (records.DISTORTION, [5.0], [None], 1, True),
        (records.ACCURACY, [0.99], [0.9], 1, True),
        (records.ACCURACY, [0.87], [0.9], 1, False),
    ],
)
def test_a_target_needs_speed_and_strength(strength, ours, theirs, target, met):
    sides = ran(OURS, 1, 2, 30, strength=ours), ran("peer", 8, strength=theirs)
    row = records.comparison("cell", *sides, target, strength)
    assert (row["ratio"], row["met"]) == (4, met)


def made_up(title, ratio, target):
    sides = [ran(OURS, 1.0), ran("peer", ratio)]
    return records.record(sides, [records.comparison(title, *sides, target, records.ROBUST_ACCURACY)])


def test_the_table_starts_with_the_worst_and_never_rounds_a_miss_up():
    cells = {"a": made_up("A", 9, None), "b": made_up("B", 2, 1), "c": made_up("C", 19.99, 20), "d": made_up("D", 2, 4)}
    text = tables.markdown({"setting": vars(Settings()), "cells": cells | {"e": {"error": "no data"}}})
    rows = [line.split(" | ")[:4] for line in text.splitlines() if line.startswith("| ")][2:]
    assert rows == [
        ["| D", "2.00×", "4×", "**missed**"],
        ["| C", "19.9×", "20×", "**missed**"],
        ["| B", "2.00×", "1×", "met"],
        ["| A", "9.00×", "", ""],
    ]
    assert "1 of 3 targets" in text
    assert "`e`: no data" in text


class MadeUpCell(Cell):
    def measure(self, session):
        return made_up(self.title, 3 / int(self.title), 1)


@forks
def test_a_failed_cell_costs_no_other_and_a_later_run_replaces_only_its_own(tmp_path):
    first, second = (cell.name for cell in catalogue.CELLS[:2])
    for cells in ([MadeUpCell(first, "0"), MadeUpCell(second, "1")], [MadeUpCell(first, "2")]):
        running.run(cells, Settings(), running.earlier_results(tmp_path, Settings()), tmp_path)
    kept = json.loads((tmp_path / "results.json").read_text())["cells"]
    assert {name: cell["comparisons"][0]["ratio"] for name, cell in kept.items()} == {first: 1.5, second: 3}
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="another --out"):
        running.earlier_results(tmp_path, Settings(trial=True))


@forks
def test_a_process_that_dies_is_an_error():
    with pytest.raises(RunError, match="SIGKILL"):
        isolated(lambda: os.kill(os.getpid(), signal.SIGKILL))


def test_choosing_cells():
    names = [cell.name for cell in catalogue.chosen(["pgd/deepcaps", "sweep/d*"], Settings())]
    assert names == ["sweep/deepcaps", "pgd/deepcaps"]
    assert len({cell.name for cell in catalogue.CELLS}) == len(catalogue.CELLS)
    assert catalogue.chosen(["deadline/*"], Settings("cuda:0"))
    with pytest.raises(ValueError, match="deadline"):
        catalogue.chosen(["deadline/*"], Settings())


def test_derived_data():
    for name, classes, shape in (("digit-pairs", 100, (1, 32, 32)), ("three-digits", 3, (1, 28, 28))):
        images, labels = data.whole(name, "train")
        assert (labels.unique().tolist(), images.shape[1:]) == (list(range(classes)), shape)


@pytest.mark.parametrize("toolkit", peers.ATTACKS["pgd"])
def test_a_peers_sweep_finds_the_true_survivors_and_is_charged_for_scoring(toolkit):
    pytest.importorskip(toolkit.replace("-", "_"))
    model, images, labels = linear_problem(classes=2)
    distances = boundary_distance(model, images, "linf")
    budgets = [
        peers.Budget(float(eps), 12, float(eps) / 4) for eps in distances.quantile(0.5) * torch.tensor([1.1, 0.5])
    ]
    counted = peers.Counted(model.eval().requires_grad_(False))
    found = list(peers.sweep(peers.ATTACKS["pgd"][toolkit], counted, images, labels, budgets, 7))
    assert found == [int((distances > budget.eps).sum()) for budget in budgets]
    assert counted.passes == {"forward": 27 * len(images), "backward": 24 * len(images)}


def test_the_plain_hail_search_keeps_to_robcaps_threat_model():
    model = robcaps.build_model("lenet", shape=(1, 20, 24), classes=3).eval()
    images, labels = torch.rand(8, 1, 20, 24) / 2, torch.arange(8) % 3
    found = peers.ATTACKS["hail-search"]["plain loop"](model, images, labels, peers.Budget(0.05, 9, 0))
    cost = registry().create("threat", "ice-cover").cost(images, found)
    assert cost.min() > 0
    assert math.isclose(cost.max(), 0.05)


@pytest.mark.parametrize(
    ("name", "routing", "side"),
    [
        ("yaocaps", None, 13),
        ("fmcaps", None, 12),
        ("efficient-capsnet", None, 14),
        ("deepcaps", "self", 8),
        ("deepcaps", "none", 8),
        ("lenet", None, 16),
        ("resnet20", None, 8),
    ],
)
def test_a_twin_matches_its_model_and_runs_none_of_robcaps(name, routing, side):
    model = unsettled(robcaps.build_model(name, shape=(3, side, side + 1), classes=3, routing=routing))
    twin, images = textbook_twin(model), torch.rand(2, 3, side, side + 1, dtype=torch.float64, requires_grad=True)
    assert_same_with_gradients(model(images), twin(images), [images], tolerance=1e-6)
    assert all(weight.is_contiguous() for weight in twin.parameters())
    twin.decoder = None
    assert not [module for module in twin.modules() if type(module).__module__.startswith("robcaps")]
