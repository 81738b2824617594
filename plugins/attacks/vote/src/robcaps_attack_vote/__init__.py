"""The vote attack (Gu, Wu and Tresp): each gradient attack, aimed at the votes and judged on the routed model."""

from dataclasses import replace

from robcaps_attack_gradient import ATTACKS
from robcaps_core import Register, hookimpl


@hookimpl
def robcaps_register(register: Register) -> None:
    for attack in ATTACKS:
        summary = f"{attack.name.upper()} on the class layer's mean votes, which skips its routing (Gu et al.)."
        register(
            replace(attack, name=f"vote-{attack.name}", summary=summary, defaults={**attack.defaults, "votes": True})
        )
