from robcaps_core import *  # noqa: F403
