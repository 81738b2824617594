"""The Python examples in the docs run as written."""

import re
import sys
import types
from pathlib import Path

import pytest

import robcaps
from robcaps_core.plugins.registry import registry
from tests.toys import boundary_distance, linear_problem

ROOT = Path(__file__).parent.parent


def run_first_example(page, monkeypatch):
    script = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, script.__name__, script)
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[1], vars(script))
    return script


def test_the_api_example(monkeypatch):
    result = run_first_example("docs/usage.md", monkeypatch).result
    assert result.clean_accuracy > 0.95
    assert result.points[0].robust_accuracy > result.points[1].robust_accuracy


def test_the_plugin_example(monkeypatch):
    run_first_example("docs/architecture.md", monkeypatch)
    model, images, labels = linear_problem()
    try:
        found = robcaps.attack(model, images, labels, "halving", eps=0.01)
    finally:
        registry().remove("attack", "halving")
    assert found.success.tolist() == (boundary_distance(model, images, "linf") < 0.01).tolist()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
