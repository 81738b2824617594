from robcaps.study.api import run_study as run_study
from robcaps.study.folder import read_study as read_study
from robcaps_core import *  # noqa: F403
