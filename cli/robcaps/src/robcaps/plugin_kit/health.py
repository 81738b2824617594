"""Which plugins cannot be used, found out without importing torch here.

Outside packages' targets are imported by a child process, which is this module. A pass is remembered until the
package's files or the installed distributions change.
"""

import hashlib
import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path

from robcaps_core import storage
from robcaps_core.errors import PluginError, RobcapsError
from robcaps_core.plugins.declaration import Plugin
from robcaps_core.plugins.registry import registry

MOST_SECONDS = 120
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from robcaps.plugin_kit.health import serve; serve()"
_ANSWER = "robcaps-answer "

Key = tuple[str, str]  # kind and name


def problems(declared: Sequence[tuple[str, Plugin]]) -> dict[Key, str]:
    """Names that two packages claim, and outside targets that fail to import."""
    found: dict[Key, str] = {}
    marks: dict[Key, Path] = {}
    stamps = {package: _stamp(package) for package in {package for package, _ in declared} & registry().outside.keys()}
    for package, plugin in declared:
        try:
            registry().find(plugin.kind, plugin.name)
        except PluginError as error:
            found[plugin.kind, plugin.name] = str(error)
            continue
        if package in stamps and isinstance(plugin.target, str):
            digest = hashlib.sha256(f"{plugin.target} {stamps[package]}".encode()).hexdigest()
            if not _exists(mark := storage.cache_dir() / "importable" / digest[:32]):
                marks[plugin.kind, plugin.name] = mark
    for key, reason in _import_apart(list(marks)).items():
        if reason:
            found[key] = reason
        else:
            with suppress(OSError, RobcapsError):
                storage.writable_folder(marks[key].parent).joinpath(marks[key].name).touch()
    return found


def _exists(mark: Path) -> bool:
    with suppress(OSError):
        return mark.exists()
    return False


def _stamp(package: str) -> str:
    """Installing or removing a distribution changes the time of its folder on the path."""
    file = Path(getattr(sys.modules.get(package.partition(".")[0]), "__file__", None) or sys.executable)
    sources = sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]
    watched = [path for path in (*sources, *map(Path, sys.path[1:])) if path.exists()]
    return repr([sys.executable, *((str(path), path.stat().st_mtime_ns) for path in watched)])


def _import_apart(keys: list[Key]) -> dict[Key, str]:
    """Each one's error, or nothing. A target that kills or stalls the child is blamed, and the rest get another."""
    answers: list[str] = []
    while waiting := keys[len(answers) :]:
        command, request = [sys.executable, "-c", _CHILD, *sys.path], json.dumps(waiting).encode()
        try:
            finished = subprocess.run(command, input=request, capture_output=True, timeout=MOST_SECONDS)
            output, end = finished.stdout, f"it ended the process, with status {finished.returncode}"
        except subprocess.TimeoutExpired as error:
            output, end = error.stdout or b"", f"it took over {MOST_SECONDS} s"
        lines = output.decode(errors="replace").splitlines()
        answers += [json.loads(line.removeprefix(_ANSWER)) for line in lines if line.startswith(_ANSWER)]
        if len(answers) < len(keys):
            kind, name = keys[len(answers)]
            answers.append(f"The {kind} {name!r} cannot be imported ({end}).")
    return dict(zip(keys, answers, strict=True))


def serve() -> None:
    for kind, name in json.load(sys.stdin):
        reason = ""
        try:
            with redirect_stdout(sys.stderr):
                registry().find(kind, name).load()
        except RobcapsError as error:
            reason = str(error)
        print(f"\n{_ANSWER}{json.dumps(reason)}", flush=True)
