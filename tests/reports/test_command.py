import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import robcaps
from robcaps.cli.report_labels import label
from robcaps.cli.report_sources import read_sources
from robcaps_core.evaluation.compendium import Cell, Compendium, Table
from tests.cli.commands import in_one_line, robcaps_
from tests.reports.made import made, real
from tests.reports.pages import page_in, rows_of

STORED = Path(__file__).parents[1] / "stored/format-1"


def trained(name, seed, recipe="quick", weights=None, **keywords):
    result = made([0.1, 0.2], name, **keywords)
    training = {"dataset": "tensors", "recipe": recipe, "seed": seed, "settings": {"epochs": len(recipe)}}
    return replace(result, model=result.model | {"training": training, "weights_sha256": weights or f"{seed}{recipe}"})


def labels(*results):
    return [(cell.labels["model"], cell.labels["attack"], cell.labels["test"], cell.seed) for cell in label(results)]


def test_a_folder_of_an_earlier_release(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "[red]")
    done = robcaps_("report", folder)
    assert (done.exit_code, f"Wrote {folder / 'report.html'}" in done.stdout) == (0, True)
    text = page_in(folder).text
    assert all(words in text for words in ("Robustness on mnist-5k", "85.0", "lenet is only a target", "92b08e185587"))
    assert "Adversarial examples" not in text
    stored = json.loads((STORED / "transfer.json").read_text("utf-8"))["cells"]
    rows = rows_of(folder / "tables/all-transfer.csv")
    assert [float(row["accuracy"]) for row in rows] == [cell["accuracy"]["value"] for cell in stored]


def test_run_then_report_shows_the_examples(tmp_path):
    line = "run --model lenet --attack fgsm --eps 0.3 --samples 8 --weights"
    assert robcaps_(line, STORED / "lenet.safetensors", "--out", tmp_path).exit_code == 0
    assert robcaps_("report --title Mine --out", tmp_path / "paper", tmp_path / "results.json").exit_code == 0
    page, (result,) = page_in(tmp_path / "paper"), robcaps.load_results(tmp_path / "results.json")
    assert page.values("alt").count("adversarial") == len(result.examples) > 0
    assert page.text.startswith("Mine")


def test_several_folders_are_compared_over_their_seeds(tmp_path):
    for seed in (0, 1):
        results = [trained(name, seed, examples=[]) for name in ("weak", "strong")]
        results[1] = replace(made([0.2, 0.2], examples=[]), model=results[1].model)
        robcaps.save_results(results, tmp_path / str(seed) / "results.json")
    assert robcaps_("report --out", tmp_path / "both", tmp_path / "0", tmp_path / "1", tmp_path / "1").exit_code == 0
    _, row, _ = rows_of(tmp_path / "both/tables/all-comparisons.csv")
    assert (row["ahead"], row["seeds"], row["images"], row["difference"]) == ("strong", "2", "2", "0.5")


def test_a_study_keeps_its_blocks_beside_plain_results(tmp_path, monkeypatch):
    study = Compendium("Mine", [Cell("pgd", {}, 0, "pending")], [Table("Table I", "", [], [])])
    monkeypatch.setattr("robcaps.cli.report_sources.read_study", lambda folder: study if folder == tmp_path else None)
    assert read_sources([tmp_path]) is study
    both = read_sources([tmp_path, STORED])
    assert list(dict.fromkeys(cell.block for cell in both.cells)) == [f"{tmp_path}: pgd", "L∞ attacks", "Transfer"]
    assert both.exhibits[0].title == f"{tmp_path}: Table I"


def test_seeds_share_a_label_and_other_differences_are_named():
    attack = "fgsm (1 step)"
    assert labels(trained("a", 0), trained("a", 1), trained("a", 0, "fast")) == [
        ("a [recipe=quick]", attack, "tensors", 0),
        ("a [recipe=quick]", attack, "tensors", 1),
        ("a [recipe=fast]", attack, "tensors", 0),
    ]
    assert [name for name, *_ in labels(trained("a", 0, weights="abc"), trained("a", 0, weights="def"))] == [
        "a [weights=abc]",
        "a [weights=def]",
    ]
    redrawn = replace(trained("a", 0, index=[5, 6]), provenance=real().provenance | {"seed": 7})
    assert [test for *_, test, _ in labels(trained("a", 0), redrawn)] == ["tensors [seed=0]", "tensors [seed=7]"]
    assert len(labels(trained("a", 0), trained("a", 0))) == 1


def test_attacks_are_the_same_only_when_the_user_asked_for_the_same():
    def attacks(name, **options):
        return len(
            {attack for _, attack, *_ in labels(trained("a", 0), trained(name, 0, attack=real().attack | options))}
        )

    assert attacks("capsules", objective="margin") == 1
    assert attacks("a", objective="margin") == 2
    assert attacks("b", restarts=5) == 2
    older = {key: value for key, value in real().attack.items() if key not in ("minimises", "draws")}
    assert len({attack for _, attack, *_ in labels(trained("a", 0), trained("b", 0, attack=older))}) == 1


def without(key):
    (entry,) = json.loads((STORED / "results.json").read_text("utf-8"))[:1]
    return json.dumps([entry | {"model": {name: value for name, value in entry["model"].items() if name != key}}])


@pytest.mark.parametrize(
    ("files", "sources", "message"),
    [
        ({}, ["absent"], "no such folder"),
        ({}, ["."], "holds no study"),
        ({"inner/results.json": "[]"}, ["."], "such as inner"),
        ({"a/results.json": "[]", "b/results.json": "[]"}, ["a", "b"], "Give --out"),
        ({"results.json": "[]"}, ["."], "holds no results"),
        ({"results.json": "[{"}, ["."], "not a robcaps result file"),
        ({"results.json": "[" * 100_000}, ["."], "not a robcaps result file"),
        ({"transfer.json": "{}"}, ["."], "not a robcaps transfer file"),
        ({"results.json": '[{"format": 99}]'}, ["."], "Upgrade"),
        ({"results.json": without("name")}, ["."], "is damaged"),
        ({"results.json": without("parameters")}, ["."], "is damaged"),
        ({"results.json": without(None), "taken": ""}, [".", "--out", "taken"], "Cannot use taken"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, monkeypatch, files, sources, message):
    monkeypatch.chdir(tmp_path)
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content, "utf-8")
    done = robcaps_("report", *sources)
    assert (done.exit_code, message in in_one_line(done.stderr)) == (2, True), done.stderr
    assert {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()} == set(files)


def test_a_page_that_is_not_ours_is_kept(tmp_path):
    robcaps.save_results([made([0.1] * 12, examples=[])], tmp_path / "results.json")
    (tmp_path / "report.html").write_text("mine")
    assert [robcaps_("report", tmp_path).exit_code for _ in range(2)] == [0, 0]
    assert {file.name for file in tmp_path.glob("*.html")} == {"report.html", "report-earlier-1.html"}
    assert (tmp_path / "report-earlier-1.html").read_text() == "mine"


def test_a_study_named_by_its_manifest_says_what_it_leaves_out(tmp_path, caplog):
    exhibits = {kind: [] for kind in ("table", "plot", "claim", "published")}
    manifest = {"format": 1, "title": "Mine", "notes": [], "cells": [], "exhibits": exhibits}
    (tmp_path / "study.json").write_text(json.dumps(manifest))
    (tmp_path / "results.json").touch()
    with caplog.at_level("INFO"):
        assert read_sources([tmp_path / "study.json"]).title == "Mine"
    assert "results.json is no part of the study" in caplog.text
