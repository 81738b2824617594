"""The contract checks: one module for each kind, named after it, whose `CHECKS` lists them."""
