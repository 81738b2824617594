"""The report: one HTML page, with its figures and tables as files."""

from robcaps_core import Plugin, Register, hookimpl


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "One HTML page on a whole folder, with PNG and PDF figures and CSV, Markdown and LaTeX tables."
    register(Plugin("report", "page", summary, "robcaps_page.report:Page"))
