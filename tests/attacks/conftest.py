import pytest

from robcaps_core import Trial


@pytest.fixture
def asked(monkeypatch):
    """How many candidates the attack had scored in each call. The result's passes also count the core's set-up."""
    counts, scores = [], Trial.scores
    monkeypatch.setattr(
        Trial, "scores", lambda trial, rows, given: counts.append(len(given)) or scores(trial, rows, given)
    )
    return counts
