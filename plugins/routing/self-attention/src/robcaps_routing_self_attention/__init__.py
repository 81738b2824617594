"""Self-attention routing (Mazzia, Salvetti and Chiaberge)."""

from robcaps_core import Plugin, Register, hookimpl


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "Votes attend to one another, in one pass (Mazzia et al.)."
    register(Plugin("routing", "self-attention", summary, "robcaps_routing_self_attention.rule:SelfAttention"))
