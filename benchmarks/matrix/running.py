"""Running the chosen cells, and saving each as it ends."""

import contextlib
import dataclasses
import gc
import json
import time
import traceback
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import robcaps
from benchmarks import peers
from benchmarks.matrix import chart, tables
from benchmarks.matrix.catalogue import CELLS
from benchmarks.matrix.cell import Cell, Session
from benchmarks.matrix.measuring import Figures, RunError, Settings, isolated
from robcaps_core import storage
from robcaps_core.plugins.registry import registry

_PLUGIN_KINDS = ("attack", "objective", "threat", "metric", "model", "routing", "defence", "dataset")


def import_everything() -> None:
    """Only the cells of whole commands count imports, so the others' processes inherit both sides' modules."""
    for toolkit in (peers.torchattacks, peers.foolbox, peers.adv_lib):
        toolkit()
    for name in ("evaluate", "transfer", "train", "load_model", "load_dataset"):
        getattr(robcaps, name)
    for plugin in (plugin for kind in _PLUGIN_KINDS for plugin in registry().of_kind(kind)):
        with contextlib.suppress(robcaps.RobcapsError):  # a cell that needs a broken plugin says so
            plugin.load()
    warnings.filterwarnings("ignore", "torch.meshgrid")  # from Foolbox, once in each process
    gc.freeze()  # or a collection in a forked process would copy every page of them


def earlier_results(folder: Path, settings: Settings) -> Figures:
    """What the folder holds, to be added to. Figures from another machine or clock are never mixed in."""
    setting, path = dataclasses.asdict(settings), storage.writable_folder(folder) / "results.json"
    results = json.loads(path.read_bytes()) if path.exists() else {"setting": setting, "cells": {}}
    if not isinstance(results, dict) or results.get("setting") != setting:
        raise ValueError(f"{path} was measured on another device or with other options. Choose another --out.")
    known = {cell.name for cell in CELLS}
    return results | {"cells": {name: cell for name, cell in results["cells"].items() if name in known}}


def run(cells: Sequence[Cell], settings: Settings, results: Figures, folder: Path) -> None:
    session = Session(settings)
    for number, cell in enumerate(cells, start=1):
        print(f"[{number}/{len(cells)}] {cell.name}", end=" ", flush=True)
        started = time.perf_counter()
        try:
            figures = cell.measure(session)
        except Exception as error:  # one cell must not cost the rest
            if not isinstance(error, RunError):
                traceback.print_exc()
            figures = {"error": str(error)}
        figures["took_seconds"] = round(time.perf_counter() - started, 1)
        results["cells"][cell.name] = figures
        storage.write_json(folder / "results.json", results)
        (folder / "table.md").write_text(tables.markdown(results), encoding="utf-8")
        ratios = (tables.ratio(row) for row in figures.get("comparisons", []) if "ratio" in row)
        print(*ratios, *filter(None, [figures.get("error")]), f"({figures['took_seconds']} s)", flush=True)
    isolated(partial(chart.draw, results, folder / "chart.png"))
