import sys

import pytest

from robcaps_core.plugins import registry as registry_module


@pytest.fixture
def afresh(monkeypatch):
    """A registry of its own, discovered on first use, and an import state that is put back."""
    monkeypatch.setattr(registry_module, "_registry", None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if "/pytest-" in (getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""):
            del sys.modules[name]


@pytest.fixture
def install(afresh, tmp_path):
    """Puts a package on the path as pip would, from its module's source and any further modules'."""
    (site := tmp_path / "site").mkdir()
    sys.path.insert(1, str(site))

    def installed(package, source, **others):
        for module, text in {package: source, **others}.items():
            (site / f"{module}.py").write_text(text)
        (metadata := site / f"{package}-1.0.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package.replace('_', '-')}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[robcaps]\n{package} = {package}\n")
        return site

    return installed
