"""`robcaps plugin check`: its work."""

import itertools
import sys
from collections.abc import Sequence

from robcaps.cli.terminal import chatter_to_stderr, show
from robcaps.testing import Check, ContractError, contract_checks
from robcaps_core import API_VERSION, Choice
from robcaps_core.plugins.registry import registry
from robcaps_core.progress import Listener, reporting_to


def check_plugin(package: str, kind: str, choice: Choice) -> int:
    """Show a line for each rule, and return how many are broken."""
    show(f"{choice.name} ({kind}), from {package}", style="bold")
    if package in registry().outside and not hasattr(sys.modules.get(package), "ROBCAPS_API"):
        show(f"  note    it declares no API version. Add `ROBCAPS_API = {API_VERSION}` to {package}.", style="yellow")
    with chatter_to_stderr():
        checks = contract_checks(kind, choice)
    return sum(not _holds(list(cases)) for _, cases in itertools.groupby(checks, lambda check: check.rule))


def _holds(checks: Sequence[Check]) -> bool:
    title, refused = checks[0].rule.title, []
    for check in checks:
        case = f" ({check.details})" if check.details else ""
        try:
            with chatter_to_stderr(), reporting_to(Listener()):
                reason = check()
        except ContractError as error:
            show(f"  FAILED  {title}{case}", style="red")
            show(f"          {error}")
            return False
        refused += [f"refused{case}: {reason}"] if reason else []
    show(f"  {'skipped' if len(refused) == len(checks) else 'ok':<8}{title}")
    for line in refused:
        show(f"          {line}", style="dim")
    return True
