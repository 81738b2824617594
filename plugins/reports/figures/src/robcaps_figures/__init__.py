from robcaps_core import hookimpl


@hookimpl
def robcaps_register(register):
    pass
