"""What the page says, and what it must not."""

import math
from dataclasses import replace

import numpy
import pytest
from scipy import stats

from robcaps_core import Compendium, Finding
from robcaps_core.evaluation.compendium import Cell, Plot
from robcaps_page.outline import outline
from robcaps_page.parts import Pictures, Sheet, Statements
from tests.reports.made import made, real
from tests.reports.pages import cell


def holding(count, name, seed=0, **keywords):
    """Of 100 images the first `count` survive 0.1, and none survives 0.2."""
    return made(numpy.where(numpy.arange(100) < count, 0.2, 0.1), name, seed, **keywords)


def parts(results, kind):
    return [part for _, part in outline(Compendium("", list(map(cell, results)))).parts() if isinstance(part, kind)]


def said(*results):
    return " ".join(" ".join(statement) for part in parts(results, Statements) for statement in part.statements)


def sheet(results, title):
    (found,) = (part for part in parts(results, Sheet) if part.title.startswith(title))
    head, *rows = ([str(entry) for entry in line] for line in found.entries())
    return [dict(zip(head, row, strict=True)) for row in rows]


def test_one_model_is_compared_with_nothing():
    results = [holding(60, "a")]
    low, high = stats.binomtest(60, 100).proportion_ci(method="wilson")
    assert said(*results) == ""
    assert sheet(results, "Robust accuracy")[0]["0.1"] == f"60.0 ({100 * low:.1f}–{100 * high:.1f})"
    assert [len(part.pictures) for part in parts(results, Pictures)] == [1]


def test_a_claim_needs_the_paired_test_after_adjustment():
    # Six images one way give p = 2 / 2**6 alone, but three tests were made: clean, and at two budgets.
    assert "no model is shown to be more robust" in said(holding(50, "a"), holding(56, "b"))
    text = said(holding(50, "a"), holding(57, "b"))
    assert "at L∞ budget 0.1, b is more robust than a. It leads by 7.0 points" in text
    assert f"adjusted p = {3 * 2 / 2**7:.3f}; one seed" in text


def test_seeds_are_averaged_and_must_agree():
    rival = [holding(40, "a", seed) for seed in range(3)]
    steady, unsteady = (
        [holding(count, "b", seed) for seed, count in enumerate(counts)] for counts in ((50, 60, 70), (90, 90, 39))
    )
    assert "b is more robust than a" in said(*rival, *steady)
    assert "+10.0 to +30.0 over 3 seeds" in said(*rival, *steady)
    assert sheet([*rival, *steady], "Robust accuracy")[1]["0.1"].startswith("60.0 ± 10.0 (")
    assert "is more robust" not in said(*rival, *unsteady)
    assert "not every seed agrees" in said(*rival, *unsteady)
    assert [row["Verdict"] for row in sheet([*rival, *unsteady], "Every paired")] == [
        "not shown",
        "depends on the seed",
        "not shown",
    ]


def test_only_the_seeds_of_both_are_compared():
    text = said(holding(40, "a", 1), holding(0, "b", 0), holding(70, "b", 1))
    assert "b is more robust than a. It leads by 30.0 points" in text


def test_a_crossover_and_flags_are_mentioned():
    early = made([0.2] * 100, "early", flags=["audit-break: look again."])
    text = said(early, made([0.1] * 70 + [math.inf] * 30, "late"))
    assert "early is more robust than late" in text
    assert "But at L∞ budget 0.2, late leads it by 30.0 points" in text
    assert "Mind the flags on early" in text


def test_other_images_are_not_compared():
    text = said(holding(10, "a"), holding(90, "b", index=numpy.arange(100, 200)))
    assert "a is not compared with b" in text
    assert "more robust" not in text


def test_twelve_models_get_one_sentence_and_a_ranking():
    results = [holding(8 * number, f"m{number}") for number in range(12)]
    assert said(*results).count("more robust") == 1
    # Among 198 tests, 8 images one way are too few and 16 are enough.
    assert "m11 is more robust than 10 of the 11 other models" in said(*results)
    assert "No lead over m10 is shown" in said(*results)
    assert [row["L∞ 0.1"] for row in sheet(results, "Who leads")][:5] == ["–", "–", "A", "A B", "A B C"]
    (figures,) = parts(results, Pictures)
    lines = figures.pictures[0].draw().axes[0].lines
    assert [line.get_ydata()[1] for line in lines] == pytest.approx([0.08 * number for number in range(12)])
    assert len({(line.get_marker(), line.get_linestyle()) for line in lines}) == 12


def test_clean_results_are_compared_on_accuracy():
    results = [
        made([0] * wrong + [1] * (50 - wrong), name, attack={}, points=[], examples=[])
        for name, wrong in (("a", 20), ("b", 2))
    ]
    assert "On toys, b is more accurate than a" in said(*results)
    assert sheet(results, "Clean accuracy")[0]["Accuracy"].startswith("60.0")


def test_findings_become_tables_and_curves():
    def found(seed, median):
        turned = [Finding("accuracy-rotated", 0.5 + seed / 5, [0.1, 0.9], True, "Degrees", at) for at in (-5.0, 5.0)]
        findings = [Finding("median-distortion", median, [1.0, None]), Finding("mean-distortion", None, [None, None])]
        return holding(50, "a", seed, findings=findings + turned, attack=real().attack | {"minimises": True})

    results = [found(0, 2.0), found(1, 4.0)]
    (row,) = sheet(results, "L∞ distortion")
    assert (row["Median distortion"], row["Mean distortion"]) == ("3.00 ± 1.4 (1.00–∞)", "–")
    assert sheet(results, "Findings on toys: Degrees")[0]["-5"] == "60.0 ± 14.1 (10.0–90.0)"
    (line,) = parts(results, Pictures)[1].pictures[0].draw().axes[0].lines
    assert line.get_xydata() == pytest.approx(numpy.array([[-5, 0.6], [5, 0.6]]))


def test_cells_that_cannot_be_averaged_stay_apart():
    first = holding(10, "a")
    rows = sheet(
        [first, holding(90, "a"), replace(holding(50, "a", 1), points=first.points[:1])], "Robust accuracy on toys, by"
    )
    assert [(row["Model"], row["0.1"][:4]) for row in rows] == [("a", "10.0"), ("a #2", "90.0")]


def test_cells_without_a_result_are_announced_and_listed():
    missing = [Cell("Block", {"model": "b", "test": "gtsrb"}, seed, "not run", "No data.") for seed in (0, 1)]
    failed = Cell("Block", {"model": "c", "attack": "pgd"}, 0, "failed", "Out of memory.")
    page = outline(Compendium("", [cell(holding(5, "a")), *missing, failed], [Plot("Figure 1", "", missing)]))
    assert page.warnings == {"missing": "Of 4 cells: 1 failed and 2 not run."}
    assert page.sections[0].parts[0].caption == "Of 2 cells: 2 not run."
    (section,) = (section for section in page.sections if section.anchor == "missing")
    assert section.parts[0].rows == [
        ["failed", "Out of memory.", "c under pgd (seed 0)", "1"],
        ["not run", "No data.", "b on gtsrb (seeds 0, 1)", "2"],
    ]
