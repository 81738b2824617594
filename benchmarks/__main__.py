"""robcaps against the fastest peer, over models, attacks and sizes: time, passes, memory and strength.

Writes results.json, table.md and chart.png. A later run adds to them, and replaces the cells that it repeats.
"""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

# Asking CUDA itself whether there is a GPU, as some imports do, would make it unusable in a forked process.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import robcaps
from benchmarks.matrix import catalogue, running, tables
from benchmarks.matrix.measuring import RunError, Settings, hardware, isolated
from robcaps_core.devices import choose_device


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="such as 'sweep/*' or '*/lenet'")
    parser.add_argument("--list", action="store_true", help="name the cells, and run none")
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:1... (default: a GPU if any)")
    parser.add_argument("--out", type=Path, help="default: results/benchmarks, or results/trial")
    parser.add_argument("--trial", action="store_true", help="shrink every cell, to show only that it runs")
    parser.add_argument(
        "--clock", choices=["wall", "cpu"], default="wall", help="cpu suits one thread of a busy machine"
    )
    options = parser.parse_args()
    folder = options.out or Path("results", "trial" if options.trial else "benchmarks")
    try:
        settings = Settings(isolated(lambda: str(choose_device(options.device))), options.clock, options.trial)
        cells = catalogue.chosen(options.only, settings)
        if options.list:
            print("\n".join(f"{cell.name:34}{cell.title}" for cell in cells))
            return 0
        settings = replace(settings, hardware=isolated(lambda: hardware(settings.device)))
        results = running.earlier_results(folder, settings)
        running.import_everything()
    except ModuleNotFoundError as error:
        parser.error(f"{error}. Run: pip install --no-deps -r benchmarks/requirements.txt")
    except (ValueError, RunError, robcaps.RobcapsError) as error:
        parser.error(str(error))
    running.run(cells, settings, results, folder)
    print(f"\n{tables.markdown(results)}\nWritten to {folder}")
    return 1 if tables.failures({cell.name: results["cells"][cell.name] for cell in cells}) else 0


if __name__ == "__main__":
    sys.exit(main())
