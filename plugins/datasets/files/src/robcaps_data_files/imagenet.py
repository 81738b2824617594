"""The 1,000 classes of ImageNet, in the order of every published model's outputs."""

import difflib
import functools
import re
from collections import Counter, defaultdict
from importlib import resources

from robcaps_core import RobcapsError

SIDE, CROP = 224, 0.875


@functools.cache
def _synsets() -> list[tuple[str, list[str]]]:
    """Each class's WordNet number, and its names."""
    lines = resources.files(__package__).joinpath("imagenet.txt").read_text("utf-8").splitlines()
    return [(synset, names.split(", ")) for synset, _, names in (line.partition(" ") for line in lines)]


@functools.cache
def class_names() -> tuple[str, ...]:
    """Each class's first name, with its synset where that is shared, as `crane` is."""
    counts = Counter(_plain(names[0]) for _, names in _synsets())
    return tuple(names[0] if counts[_plain(names[0])] == 1 else f"{names[0]} {synset}" for synset, names in _synsets())


def class_number(label: str, where: str) -> int:
    """The class of a synset such as `n02123045` or `n02123045-tabby`, or of any of its names."""
    synset = re.search(r"n\d{8}", label)
    spelling = synset[0] if synset else _plain(label)
    numbers = _meanings().get(spelling, [])
    if len(numbers) == 1:
        return numbers[0]
    if numbers:
        meant = " or ".join(f"{_synsets()[n][0]} ({', '.join(_synsets()[n][1])})" for n in numbers)
        raise RobcapsError(f"The label {label!r}{where} could be ImageNet's {meant}. Rename it to its synset.")
    holding = [name for name in class_names() if spelling in _plain(name).split()]
    near = holding[:5] or ([] if synset else difflib.get_close_matches(spelling, class_names(), 3))
    raise RobcapsError(
        f"The label {label!r}{where} is no class of ImageNet. Rename it to a class's name, synset or number"
        + (f", such as {' or '.join(map(repr, near))}." if near else ".")
    )


@functools.cache
def _meanings() -> dict[str, list[int]]:
    """The classes that each spelling can mean. A first name outranks another class's later one."""
    first, later = defaultdict(list), defaultdict(list)
    for number, (synset, names) in enumerate(_synsets()):
        spellings = [_plain(name) for name in names]
        for spelling in (synset, spellings[0]):
            first[spelling].append(number)
        for spelling in {*spellings[1:], " ".join(spellings)}:
            later[spelling].append(number)
    return {**later, **first}


def _plain(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold().replace("'", "")))
