"""Tables as LaTeX: pure ASCII, which pdflatex compiles with only array, booktabs and graphicx."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from anyascii import anyascii

from robcaps_figures.text import one_line, shortened
from robcaps_page.parts import Entry, Sheet

_LINES_ON_A_PAGE = 48
_WIDEST_COLUMN = 34  # characters, beyond which text is wrapped
_HEADING_WIDTH = 14
_LONGEST_TEXT = 1200  # a row cannot be split over pages

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
)
_MATHEMATICS = dict(zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)) | {
    "∞": "infty", "±": "pm", "×": "times", "≤": "leq", "≥": "geq", "≈": "approx", "≠": "neq", "→": "rightarrow",
    "←": "leftarrow", "·": "cdot", "†": "dagger", "‡": "ddagger", "ℓ": "ell", "ϵ": "epsilon", "µ": "mu", "Δ": "Delta",
    "Σ": "Sigma", "Ω": "Omega", "•": "bullet",
}  # fmt: skip
_COMMANDS = {
    "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater",
    "|": "textbar", "…": "ldots", "ß": "ss", "ø": "o", "Ø": "O", "æ": "ae", "Æ": "AE", "œ": "oe", "ł": "l", "Ł": "L",
}  # fmt: skip
_LETTERS = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    # After a row's end these would be read as its options, and a grave accent forms ligatures.
    **{letter: f"{{{letter}}}" for letter in "[]*`"},
    **{letter: f"\\{name}{{}}" for letter, name in _COMMANDS.items()},
    **{letter: f"$\\{name}$" for letter, name in _MATHEMATICS.items()},
    '"': '\\texttt{"}', "–": "--", "—": "---", "−": "$-$", "°": "$^\\circ$", "²": "$^2$", "₂": "$_2$",
}  # fmt: skip
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_LONG_WORD = re.compile(r"\S{20}(?=\S{5})")
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')")


def escaped(text: str) -> str:
    """Scripts that pdflatex's own fonts lack are spelt in Latin letters."""
    return "\\allowbreak{}".join(
        "{}".join("".join(map(_letter, piece)) for piece in _LIGATURE.split(run))
        for run in _LONG_WORD.sub("\\g<0>\n", shortened(one_line(text), _LONGEST_TEXT)).split("\n")
    )


def as_latex(sheet: Sheet, name: str) -> str:
    """One float, or several where the rows would not fit on a page. A wide table shrinks to the line."""
    head, *rows = sheet.entries()
    numeric = sheet.numeric()
    widths = [max((len(row[place].text) for row in rows), default=0) for place in range(len(head))]
    wrapped = f">{{\\raggedright\\arraybackslash}}p{{{_WIDEST_COLUMN // 2}em}}"
    columns = "".join(
        wrapped if width > _WIDEST_COLUMN else "r" if is_numeric else "l"
        for width, is_numeric in zip(widths, numeric, strict=True)
    )
    floats = []
    for number, chunk in enumerate(_pages(rows)):
        caption = " ".join(filter(None, [sheet.title.rstrip(".") + ".", "Continued." if number else sheet.caption]))
        lines = [
            "\\begin{table}",
            "\\centering",
            f"\\caption{{{escaped(caption)}}}" + f"\\label{{tab:{name}}}" * (not number),
            "\\smallskip\\small",
            "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%",
            f"\\begin{{tabular}}{{{columns}}}",
            "\\toprule",
            _row(list(map(_heading, head, numeric))),
            "\\midrule",
            *(_row(list(map(_cell, row))) for row in chunk),
            "\\bottomrule",
            "\\end{tabular}}",
            "\\end{table}",
        ]
        floats.append("\n".join(lines))
    return "% Needs \\usepackage{array,booktabs,graphicx}\n" + "\n\n".join(floats) + "\n"


def document(title: str, names: Sequence[str]) -> str:
    """Every table, for `pdflatex` to be run on in their folder."""
    lines = [
        "\\documentclass[a4paper]{article}",
        "\\usepackage[margin=2cm]{geometry}",
        "\\usepackage{array,booktabs,graphicx,float}",
        "\\floatplacement{table}{H}",
        "\\begin{document}",
        f"\\section*{{{escaped(title)}\\strut}}",
        *(f"\\input{{./{name}.tex}}" for name in names),
        "\\end{document}",
    ]
    return "\n".join(lines) + "\n"


def _letter(letter: str) -> str:
    if letter in _LETTERS:
        return _LETTERS[letter]
    if letter.isascii():
        return letter
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return "".join(map(_letter, anyascii(letter) or "?"))


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + " \\\\"


def _heading(entry: Entry, is_numeric: bool) -> str:
    """On several lines, so that long headings do not shrink a table of short figures."""
    lines = textwrap.wrap(shortened(one_line(entry.text), 100), _HEADING_WIDTH, break_long_words=False)
    return _stacked(list(map(escaped, lines)), "b", "r" if is_numeric else "l")


def _stacked(lines: Sequence[str], anchor: str, side: str) -> str:
    joined = "\\\\".join(lines)
    return joined if len(lines) < 2 else f"\\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{joined}\\end{{tabular}}"


def _cell(entry: Entry) -> str:
    detail = [f"\\scriptsize {escaped(entry.detail)}"] if entry.detail else []
    return _stacked([escaped(entry.text), *detail], "t", "r")


def _pages(rows: Sequence[Sequence[Entry]]) -> Iterator[list[Sequence[Entry]]]:
    page: list[Sequence[Entry]] = []
    used = 0
    for row in rows:
        lines = (
            max(math.ceil(min(len(text), _LONGEST_TEXT) / _WIDEST_COLUMN) + bool(detail) for text, detail in row) or 1
        )
        if page and used + lines > _LINES_ON_A_PAGE:
            yield page
            page, used = [], 0
        page.append(row)
        used += lines
    yield page
