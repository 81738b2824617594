"""The command group, which under torchrun makes its processes work together."""

import io
import os
import sys
from contextlib import ExitStack, redirect_stdout
from typing import Any

import click

from robcaps.cli import catalogue, doctor, export, plugin, report, run, study, train, transfer
from robcaps.cli.completion import add_completion
from robcaps.cli.failures import FAILURE, explain
from robcaps.cli.terminal import TerminalListener, complain
from robcaps_core import distributed
from robcaps_core.plugins.registry import core_version
from robcaps_core.progress import Listener, reporting_to

_SHARING_COMMANDS = ("run", "train", "transfer", "export", "study")


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        # Torch reads this on import. Large tensors then take huge pages, and far fewer page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        with ExitStack() as stack:
            try:
                stack.enter_context(distributed.together())
                stack.enter_context(reporting_to(Listener() if distributed.rank() else TerminalListener()))
                if distributed.rank():
                    stack.enter_context(redirect_stdout(io.StringIO()))
                return super().invoke(context)
            except (BrokenPipeError, click.exceptions.Exit):
                raise
            except distributed.PeerError:
                context.exit(FAILURE)  # the process that failed says why
            except (Exception, KeyboardInterrupt, SystemExit) as error:
                line, status = explain(error)
                if distributed.is_first_to_fail():
                    if line is None:
                        raise
                    complain(line)
                context.exit(status)


def _show_version(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        click.echo(f"robcaps, version {core_version()}")
        context.exit()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Measure how robust an image classifier really is.

    Start with: robcaps run --model deepcaps --attack vote-pgd
    """
    context = click.get_current_context()
    if context.invoked_subcommand not in _SHARING_COMMANDS and distributed.rank():
        context.exit()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


for command in (run.run, transfer.transfer, export.export, train.train, study.study, report.report):
    main.add_command(command)
for command in (catalogue.list_plugins, catalogue.info, doctor.doctor, plugin.plugin):
    main.add_command(command)
add_completion(main)
