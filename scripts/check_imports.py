"""Hold imports to one direction: a package may import only those of ours that its pyproject declares as `needs`."""

import json
import sys
import tempfile
import tomllib
from pathlib import Path

from importlinter.cli import lint_imports

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

from hatch_build import members  # noqa: E402

packages, needs = {}, {}
for member in members(str(ROOT)):
    declared = tomllib.loads((member / "pyproject.toml").read_text("utf-8"))
    name = declared["project"]["name"]
    packages[name] = next((member / "src").glob("*/__init__.py")).parent.name
    needs[name] = declared["tool"]["robcaps"]["needs"]

lines = ["[tool.importlinter]", f"root_packages = {json.dumps(list(packages.values()))}"]
for name, package in packages.items():
    forbidden = [other for distribution, other in packages.items() if distribution not in (name, *needs[name])]
    lines += [
        "[[tool.importlinter.contracts]]",
        f'name = "{name} imports only what it declares"',
        'type = "forbidden"',
        f'source_modules = ["{package}"]',
        f"forbidden_modules = {json.dumps(forbidden)}",
        "allow_indirect_imports = true",
    ]

with tempfile.TemporaryDirectory() as folder:
    configuration = Path(folder, "imports.toml")
    configuration.write_text("\n".join(lines), "utf-8")
    sys.exit(lint_imports(str(configuration), no_cache=True))
