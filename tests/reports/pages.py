"""Building compendia, and reading pages back."""

import csv
from html.parser import HTMLParser

from robcaps_core.evaluation.compendium import Cell


def cell(result, block="Block", **labels):
    known = {"model": result.model["name"], "dataset": "toys", "test": "toys", "attack": result.attack.get("name", "")}
    return Cell(block, known | labels, result.provenance["seed"], outcome=result)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def page_in(folder):
    return Parsed((folder / "report.html").read_text("utf-8"))
