"""The manual's pages, and the examples in them."""

import re
import shlex
import sys
import types
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)

# An example that matches one of these is only checked. Every other is run.
_NEEDS = {
    "several processes": r"\btorchrun .*-m robcaps ",
    "a GPU": r"--device cuda",
    "a download": r"--dataset (?!mnist-5k|\./photos|pgd\.npz)|import timm",
    "outside weights": r"--weights \S+\.pt\b",
    "minutes": r"robcaps study (robcaps|thesis) ",
}


def name(page):
    return page.relative_to(ROOT).as_posix()


@dataclass(frozen=True)
class Example:
    """A Python or TOML block, or one `robcaps` command of a shell block."""

    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{name(self.page)}:{self.line}"

    @property
    def needs(self):
        return next((need for need, sign in _NEEDS.items() if re.search(sign, self.text)), None)

    @property
    def file(self):
        """The name that a block's first line gives it, as in `# net.py`."""
        return found[1] if (found := re.match(r"# (\w+\.(?:py|toml))\n", self.text)) else None

    @property
    def arguments(self):
        words = shlex.split(self.text, comments=True)
        return words[words.index("robcaps") + 1 :]

    def execute(self, script):
        """Run a Python block, with the page's own line numbers in any traceback."""
        exec(compile("\n" * (self.line - 1) + self.text, self.page, "exec"), vars(script))


def examples(page):
    text = page.read_text("utf-8")
    for block in FENCED.finditer(text):
        language, line = block[1], text.count("\n", 0, block.start(2)) + 1
        if language in ("python", "toml"):
            yield Example(page, line, language, block[2])
        elif language != "text":
            for found in re.finditer(r"(?:.*\\\n)*.+", block[2]):
                for command in found[0].replace("\\\n", " ").split(" && "):
                    if re.match(r"(\w+=\S+ )*robcaps |.*-m robcaps ", command.strip()):
                        yield Example(page, line + block[2].count("\n", 0, found.start()), "sh", command)


def new_script(monkeypatch):
    script = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, script.__name__, script)
    return script


def run_first_example(page, monkeypatch):
    """A page's first Python block at its full size, for a test of the values that it gives."""
    script = new_script(monkeypatch)
    next(example for example in examples(ROOT / page) if example.language == "python").execute(script)
    return script
