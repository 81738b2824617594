"""`robcaps export`: its work."""

import shlex
from typing import Any

from robcaps.cli.lineup import Lineup
from robcaps.cli.result_tables import attack_title, percent, show_remarks
from robcaps.cli.settings import Settings
from robcaps.cli.terminal import chatter_to_stderr, show, show_json
from robcaps_core import Choice, Export, distributed, export
from robcaps_core.evaluation.labels import budget_label
from robcaps_core.evaluation.request import check_attack_fits, make_attack
from robcaps_core.exporting.plan import ExportPlan


def export_images(attack: Choice | None, settings: Settings, options: dict[str, Any]) -> None:
    with chatter_to_stderr():
        lineup, model = Lineup(settings, options), None
        if attack:
            (entrant,) = lineup.entrants
            name, attacker = make_attack(attack, {})
            check_attack_fits(name, attacker, entrant.preview)
            if not distributed.rank():
                ExportPlan(lineup.test, options["out"], attacker, lineup.eps, options["samples"], options["seed"])
            model = lineup.trained(entrant)
        # Images go to the writer as they are made, so one process makes them all.
        saved = distributed.from_first(lambda: export(lineup.test, options["out"], model, attack, **lineup.keywords))
    if options["as_json"]:
        show_json({"path": str(saved.path), "read_back": str(saved.read_back), **saved.manifest})
    else:
        _show(saved)


def _show(saved: Export) -> None:
    manifest = saved.manifest
    show(f"Saved {manifest['samples']:,} images of {manifest['dataset']['name']} as {saved.path}", style="bold")
    if "attack" in manifest:
        attack, eps, summary = manifest["attack"], manifest["eps"], manifest["summary"]
        budget = "" if eps is None else f" at {attack['threat_label']} {budget_label(eps)}"
        show(f"They are the examples of {attack_title(attack)}{budget} against {manifest['model']['name']}.")
        show(
            f"As saved: accuracy {percent(summary['accuracy'])} (clean {percent(summary['clean_accuracy'])}), "
            f"success rate {percent(summary['success_rate'])}"
            + (f", rejected {percent(summary['rejected'])}" if "rejected" in summary else "")
        )
        show(
            f"Rounding to 8 bits undid {summary['recovered'] + summary['lost']:,} of {summary['found']:,} successes: "
            f"{summary['recovered']:,} were recovered, and {summary['lost']:,} lost."
        )
    for note in manifest["notes"]:
        show(note, style="yellow")
    show_remarks(manifest["dataset"]["notes"], manifest.get("flags", []))
    show(f"Read them back with --dataset {shlex.quote(str(saved.read_back))}")
