from robcaps.plugin_kit.plain_attack import PlainAttack as PlainAttack
from robcaps.plugin_kit.registering import register as register
from robcaps.study.api import run_study as run_study
from robcaps.study.folder import read_study as read_study
from robcaps_core import *  # type: ignore[no-redef]  # noqa: F403
