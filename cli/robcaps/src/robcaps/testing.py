"""The contract checks of `robcaps plugin check`, for a plugin's own tests.

@pytest.mark.parametrize("check", contract_checks("attack", "mine"), ids=str)
def test_contract(check):
    check()
"""

from typing import Any

from robcaps.plugin_kit.contracts import attack, dataset, declaration, defence, metric, model, routing
from robcaps.plugin_kit.contracts.check import Check, ContractError
from robcaps_core import Choice
from robcaps_core.plugins.registry import registry

__all__ = ["Check", "ContractError", "contract_checks"]

_CONTRACTS = {
    "attack": attack,
    "model": model,
    "routing": routing,
    "dataset": dataset,
    "metric": metric,
    "defence": defence,
}


def contract_checks(kind: str, name: str | Choice, **options: Any) -> list[Check]:
    """Every check of one registered plugin, with these options. Calling one raises `ContractError` if it fails.

    If the declaration is at fault, only its checks are returned: the others would all fail for that reason.
    """
    choice = Choice.of(name, **options)
    plugin = registry().find(kind, choice.name)
    checks = [Check(rule, plugin) for rule in declaration.CHECKS]
    if kind not in _CONTRACTS or not all(_passes(Check(rule, plugin)) for rule in declaration.ESSENTIAL):
        return checks
    plugin.configure(choice.options)
    contract = _CONTRACTS[kind]
    variants = contract.variants(choice) if hasattr(contract, "variants") else [choice]
    return checks + [Check(rule, each, case) for rule in contract.CHECKS for each in variants for case in rule.cases]


def _passes(check: Check) -> bool:
    try:
        check()
    except ContractError:
        return False
    return True
