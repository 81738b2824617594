"""Bundles the core, the front end and every plugin into the one `robcaps` distribution.

Each member states its own entry points and outside dependencies, and they are gathered from there.
"""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

MEMBERS = ("robcaps_core", "cli/*", "plugins/*/*")


def members(root: str) -> list[Path]:
    return [file.parent for pattern in MEMBERS for file in sorted(Path(root).glob(f"{pattern}/pyproject.toml"))]


class MergeMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        projects = [tomllib.loads((m / "pyproject.toml").read_text("utf-8"))["project"] for m in members(self.root)]
        plugins = [project.get("entry-points", {}).get("robcaps", {}) for project in projects]
        metadata["dependencies"] = sorted({need for project in projects for need in project["dependencies"]})
        metadata["entry-points"] = {"robcaps": {name: module for found in plugins for name, module in found.items()}}
        metadata["scripts"] = {name: to for project in projects for name, to in project.get("scripts", {}).items()}


class AddPackages(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sources = [member / "src" for member in members(self.root)]
        if version == "editable":
            self._paths_file().write_text("".join(f"{source}\n" for source in sources), "utf-8")
            build_data["force_include_editable"] = {str(self._paths_file()): "robcaps.pth"}
            return
        # File by file, because a forced folder would bring what git ignores with it.
        ignored = self.build_config.exclude_spec
        for source in sources:
            for file in source.rglob("*"):
                if file.is_file() and not ignored.match_file(file.relative_to(self.root)):
                    build_data["force_include"][str(file)] = file.relative_to(source).as_posix()

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._paths_file().unlink(missing_ok=True)

    def _paths_file(self) -> Path:
        return Path(self.directory) / "robcaps.pth"
