import pytest

import robcaps
from robcaps_core.plugins.declaration import KINDS
from robcaps_core.plugins.registry import Registry, registry

GOOD = """
from robcaps_core import Plugin, hookimpl
@hookimpl
def robcaps_register(register):
    register(Plugin("attack", "{name}", "", "nowhere:Attack"))
"""


def install(folder, package, source):
    (folder / f"{package}.py").write_text(source)
    metadata = folder / f"{package}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[robcaps]\n{package} = {package}\n")


def test_outside_packages_are_found_and_a_bad_one_breaks_no_other(tmp_path, monkeypatch):
    install(tmp_path, "outside_good", GOOD.format(name="mine"))
    install(tmp_path, "outside_clash", GOOD.format(name="pgd"))
    install(tmp_path, "outside_crash", "raise RuntimeError('boom')")
    install(tmp_path, "outside_typo", GOOD.replace("robcaps_register", "robcaps_regster"))
    monkeypatch.syspath_prepend(tmp_path)
    found = Registry()
    found.discover()
    assert set(found.broken) == {"outside_crash", "outside_typo"}
    assert found.find("attack", "BIM").name == "bim"
    with pytest.raises(robcaps.PluginError, match="cannot be imported"):
        found.find("attack", "mine").load()
    with pytest.raises(robcaps.PluginError, match=r"outside_clash.*robcaps_attack_gradient"):
        found.find("attack", "pgd")


def test_every_first_party_plugin_loads_and_documents_its_options():
    assert registry().broken == {}
    for kind in KINDS:
        for plugin in registry().of_kind(kind):
            assert callable(plugin.load())
            assert plugin.summary.endswith(".")
            assert all(field.metadata["help"] for field in plugin.options.__dataclass_fields__.values())


def test_text_is_parsed_by_the_declared_type():
    changed = robcaps.Recipe().updated(
        {"Batch-Size": "32", "shift": "1/8", "flip": "Yes", "decay_at": "0.5, 0.75"}, "x"
    )
    assert (changed.batch_size, changed.shift, changed.flip, changed.decay_at) == (32, 0.125, True, (0.5, 0.75))
