"""Files written by each release still open, whole. They are never written again: a new format adds a folder."""

import json
from pathlib import Path

import pytest

import robcaps

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_results_open_whole(folder):
    stored = json.loads((folder / "results.json").read_text("utf-8"))
    assert [result.to_dict() for result in robcaps.load_results(folder / "results.json")] == stored


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_checkpoint_gives_the_result_stored_beside_it(folder):
    stored = robcaps.load_results(folder / "results.json")[0]
    model = robcaps.load_model(weights=folder / "lenet.safetensors")
    again = robcaps.evaluate(model, "mnist-5k", samples=stored.samples)
    assert again.model["weights_sha256"] == stored.model["weights_sha256"]
    assert again.model["training"] == stored.model["training"]
    assert again.records.prediction.tolist() == stored.records.prediction.tolist()
