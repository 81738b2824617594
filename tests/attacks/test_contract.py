"""Every registered attack, through the public contract checks. A new attack joins the table by being installed."""

import pytest

from robcaps.testing import contract_checks
from robcaps_core.plugins.registry import registry

CHECKS = [check for plugin in registry().of_kind("attack") for check in contract_checks("attack", plugin.name)]


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_contract(check):
    refusal = check()
    if check.subject.name.endswith("apgd-t") and "target" in check.rule.title:
        assert "rivals" in refusal
    else:
        assert refusal is None
