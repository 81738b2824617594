"""Writing a new plugin package from the templates."""

import importlib.util
import re
from importlib import resources
from pathlib import Path
from string import Template

from robcaps_core import storage
from robcaps_core.errors import RobcapsError
from robcaps_core.plugins.declaration import API_VERSION
from robcaps_core.plugins.registry import registry

PLAIN_NAME = re.compile(r"[a-z0-9]+([-_][a-z0-9]+)*")
LONGEST_NAME = 40

# Each kind's first command.
COMMANDS = {
    "model": "robcaps run --model {} --attack pgd",
    "routing": "robcaps run --model efficient-capsnet --routing {} --attack vote-pgd",
    "attack": "robcaps run --model lenet --attack {}",
    "dataset": "robcaps run --model lenet --dataset {} --attack pgd",
    "metric": "robcaps run --model lenet --attack pgd",
    "defence": "robcaps run --model lenet --defence {} --attack pgd",
}


def scaffold(given: str, kind: str, folder: Path | None = None) -> tuple[Path, dict[str, str]]:
    """Write the package into `folder`, by default `./NAME`, and return it with the names that were filled in."""
    names = _names(given.lower(), kind)
    folder = Path(names["name"]) if folder is None else folder.expanduser()
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise RobcapsError(f"{folder} exists already, and nothing is overwritten. Choose another name, or --out.")
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"src/{names['module']}/__init__.py": f"{kind}/declaration.py",
        f"src/{names['module']}/{kind}.py": f"{kind}/target.py",
        f"tests/test_{names['module']}.py": f"{kind}/test.py",
        f"tests/test_{names['module']}_contract.py": "test_contract.py",
    }
    for name, source in files.items():
        template = resources.files(__package__).joinpath(f"templates/{source}.template").read_text("utf-8")
        storage.writable_folder((folder / name).parent)
        with (folder / name).open("x", encoding="utf-8") as file:
            file.write(Template(template).substitute(names))
    return folder, names


def _names(name: str, kind: str) -> dict[str, str]:
    if not PLAIN_NAME.fullmatch(name) or len(name) > LONGEST_NAME:
        raise RobcapsError(
            f"{name[: 2 * LONGEST_NAME]!r} cannot name a plugin. Use up to {LONGEST_NAME} English letters and digits, "
            f"with single hyphens between them, as in my-{kind}."
        )
    if owners := [package for package, plugin in registry().declared(kind) if plugin.name.lower() == name]:
        raise RobcapsError(f"The {kind} {name!r} exists already, in {owners[0]}. Choose another name.")
    # With the kind attached, no keyword, leading digit or standard module is in the way.
    words = re.split("[-_]", name)
    words = words if words[-1] == kind and len(words) > 1 else [*words, kind]
    module = "_".join(["robcaps", *words])
    if importlib.util.find_spec(module):
        raise RobcapsError(f"Its module would be {module}, which is installed already. Choose another name.")
    ordered = [kind, *words[:-1]] if name[0].isdigit() else words
    return {
        "name": name,
        "kind": kind,
        "module": module,
        "distribution": module.replace("_", "-"),
        "Class": "".join(word.capitalize() for word in ordered),
        "api": str(API_VERSION),
        "command": COMMANDS[kind].format(name),
    }
