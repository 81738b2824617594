import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import safetensors.torch
import torch

import robcaps
from robcaps.cli.out_folder import write_out
from tests.reports.made import made, real


def same_pictures(first, second):
    return [item.position for item in first.examples] == [item.position for item in second.examples] and all(
        torch.equal(ours.clean, theirs.clean) and torch.equal(ours.adversarial, theirs.adversarial)
        for ours, theirs in zip(first.examples, second.examples, strict=True)
    )


def test_examples_come_back_with_their_own_results(tmp_path):
    results = [made([0.1] * 12, examples=[]), real(), made([0.2] * 12, examples=real().examples[1:3])]
    robcaps.save_results(results, tmp_path / "r.json")
    assert len(real().examples) > 3
    assert all(map(same_pictures, results, robcaps.load_results(tmp_path / "r.json")))


def test_stale_images_are_never_shown_with_a_newer_result(tmp_path):
    robcaps.save_results([real()], tmp_path / "old.json")
    robcaps.save_results([made([0.1] * 12)], tmp_path / "new.json")
    shutil.copy(tmp_path / "new.json", tmp_path / "old.json")
    assert robcaps.load_results(tmp_path / "old.json")[0].examples == []
    robcaps.save_results([replace(real(), examples=[])], tmp_path / "new.json")
    assert not (tmp_path / "new.examples.safetensors").exists()


@pytest.mark.parametrize(
    "content", [b"", b"not tensors", *(safetensors.torch.save({name: torch.ones(3)}) for name in ("weight", "a/1"))]
)
def test_damaged_images_cost_only_the_pictures(tmp_path, caplog, content):
    robcaps.save_results([real()], tmp_path / "r.json")
    (tmp_path / "r.examples.safetensors").write_bytes(content)
    with caplog.at_level("INFO", "robcaps"):
        (result,) = robcaps.load_results(tmp_path / "r.json")
    assert (result.to_dict(), result.examples) == (real().to_dict(), [])
    assert "no example images" in caplog.text


def test_out_keeps_the_images_of_earlier_results_too(tmp_path, monkeypatch):
    monkeypatch.setattr("robcaps.cli.out_folder.run_reports", lambda draw: [])
    later = made([0.1] * 12, examples=real().examples[:1])
    for result in (real(), later):
        write_out(tmp_path, "results", [result.to_dict()], lambda report, to, r=result: report.of_results([r], to))
    assert same_pictures(robcaps.load_results(tmp_path / "results-earlier-1.json")[0], real())
    assert same_pictures(robcaps.load_results(tmp_path / "results.json")[0], later)


def test_out_removes_the_pictures_of_earlier_results_and_no_others(tmp_path):
    (tmp_path / "mine.png").touch()
    write_out(tmp_path, "results", [real().to_dict()], lambda report, to: report.of_results([real()], to))
    assert {file.name for file in tmp_path.glob("*.png")} == {"accuracy.png", "examples.png", "mine.png"}
    write_out(tmp_path, "results", [], lambda report, to: report.of_results([], to))
    assert [file.name for file in tmp_path.glob("*.png")] == ["mine.png"]


def test_rivals_on_one_folder_lose_no_results(tmp_path, monkeypatch):
    monkeypatch.setattr("robcaps.cli.out_folder.run_reports", lambda draw: [])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: write_out(tmp_path, "results", number, lambda report, to: []), range(8)))
    assert sorted(int(file.read_text()) for file in tmp_path.glob("results*.json")) == list(range(8))
