import shutil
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
    monkeypatch.setattr("robcaps.cli.out_folder.installed_reports", list)
    later = made([0.1] * 12, examples=real().examples[:1])
    for result in (real(), later):
        write_out(tmp_path, "results", [result.to_dict()], lambda report, to, r=result: report.of_results([r], to))
    assert same_pictures(robcaps.load_results(tmp_path / "results-earlier-1.json")[0], real())
    assert same_pictures(robcaps.load_results(tmp_path / "results.json")[0], later)
