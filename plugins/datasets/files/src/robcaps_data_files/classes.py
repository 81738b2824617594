"""From labels as they are written to class numbers, the same in every split."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robcaps_core import RobcapsError
from robcaps_data_files import imagenet
from robcaps_data_files.listing import Listing
from robcaps_data_files.reading import read_text
from robcaps_data_files.walking import composed

MOST_CLASSES = 30_000

_NUMBER = re.compile(r"[-+−]?\d*[.,]?\d+(?:[eE][-+]?\d+)?")
_LIST_THEM = "or list the classes in order with `--set dataset.classes=a,b,c`"


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]  # empty when the labels are bare numbers, which fit any model's names
    numbers: dict[str, int]  # of each label as it is written
    notes: tuple[str, ...] = ()


def number_classes(listing: Listing, declared: Sequence[str]) -> Classes:
    """Whole numbers are class numbers. Names are numbered as `declared`, or else in alphabetical order."""
    counts = Counter(sample.label for sample in listing.samples)
    if len(declared) == 1:
        declared = _names_in(Path(declared[0]).expanduser())
    names = tuple(composed(name.strip()) for name in declared or listing.class_names)
    if repeated := [name for name, count in Counter(map(_identity, names)).items() if count > 1]:
        raise RobcapsError(f"The class names repeat: {_some(repeated)}. Give each once.")
    are_numbers = all(_class_number(label) is not None for label in counts)
    if are_numbers and not (declared and set(counts) <= set(names)):
        classes = _by_number(listing, names)
    elif names:
        classes = Classes(names, _positions(listing, names))
    else:
        if not listing.labels_are_folders:
            _check_not_mostly_numbers(listing, counts)
        classes = _alphabetical(listing, counts)
    if not names:
        _check_seen_in_training(listing, classes)
    return classes


def number_as_imagenet(listing: Listing) -> Classes:
    """Each label is a class's name, synset or number."""
    names, files = imagenet.class_names(), {sample.label: sample.file for sample in reversed(listing.samples)}
    numbers = {}
    for label, file in files.items():
        number = _class_number(label)
        numbers[label] = (
            imagenet.class_number(label, f" ({file})") if number is None or number >= len(names) else number
        )
    return Classes(names, numbers)


def _names_in(path: Path) -> list[str]:
    fix = "Give dataset.classes two names or more, a UTF-8 file with one to a line, or `imagenet`."
    names = read_text(path, "a list of classes", fix).strip().splitlines()
    if not 2 <= len(names) <= MOST_CLASSES or not all(name.strip() for name in names):
        raise RobcapsError(f"{path} must name from 2 to {MOST_CLASSES:,} classes, one to a line, with no blank lines.")
    return names


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")


def _class_number(label: str) -> int | None:
    """Programs write 3 as 03, 3.0, 3,00 or 3.0e+00."""
    number = float(label.replace(",", ".").replace("−", "-")) if _NUMBER.fullmatch(label) else -1.0
    return int(number) if number >= 0 and number.is_integer() else None


def _identity(name: str) -> str:
    """`Cat` and `cat` are one class. The letters `A` and `a` are two."""
    return " ".join(name.casefold().split()) if len(name) > 2 else name


def _example(listing: Listing, label: str) -> str:
    return next((f" ({sample.file})" for sample in listing.samples if sample.label == label), "")


def _by_number(listing: Listing, names: tuple[str, ...]) -> Classes:
    labels = {sample.label for sample in listing.samples}.union(listing.empty_classes)
    numbers = {label: number for label in labels if (number := _class_number(label)) is not None}
    highest = max(numbers, key=numbers.__getitem__)
    count, limit = numbers[highest] + 1, len(names) or MOST_CLASSES
    if count > limit:
        raise RobcapsError(
            f"Whole labels are class numbers, from 0 to {limit - 1:,}, and {highest}{_example(listing, highest)} "
            f"is beyond that. Renumber them, {_LIST_THEM}."
        )
    notes = []
    if not names and (absent := sorted(set(range(count)) - set(numbers.values()))):
        notes.append(
            f"Labels are taken as class numbers from 0, and {len(absent):,} of the {count:,} have no images, such as "
            f"{absent[0]}; dataset.classes numbers the labels in the order given."
        )
    if not names and listing.labels_are_folders:
        names = tuple(map(str, range(count)))
        if sorted(numbers) != sorted(numbers, key=numbers.__getitem__):
            notes.append("Folder names are taken as class numbers, not sorted as text (1, 10, 2) as ImageFolder does.")
    return Classes(names, numbers, tuple(notes))


def _alphabetical(listing: Listing, counts: Counter[str]) -> Classes:
    """The order of torchvision's ImageFolder, which most people's own weights follow."""
    training = Counter(sample.label for sample in listing.samples if sample.split == "train")
    spellings: dict[str, str] = {}
    commonest_first = sorted(counts, key=lambda label: (-training[label], -counts[label], label.swapcase()))
    for label in [*commonest_first, *listing.empty_classes]:
        spellings.setdefault(_identity(label), label)
    names = tuple(sorted(spellings.values()))
    if len(names) > MOST_CLASSES:
        raise RobcapsError(f"There are {len(names):,} different labels, and the limit is {MOST_CLASSES:,} classes.")
    notes = [
        f"The label {label!r} was taken as {spellings[_identity(label)]!r}." for label in counts.keys() - set(names)
    ]
    notes += [f"The class {name!r} has no images." for name in names if name not in counts]
    sizes = Counter(_identity(label) for label in counts.elements())
    if lone := [name for name in names if sizes[_identity(name)] == 1]:
        notes.append(f"{len(lone):,} class(es) have one image only, such as {lone[0]!r}: check for a misspelt label.")
    if list(names) != sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(30), name)):
        notes.append("Classes are sorted as text (a1, a10, a2) as ImageFolder does; dataset.classes sets the order.")
    return Classes(names, _positions(listing, names), tuple(sorted(notes)))


def _positions(listing: Listing, names: tuple[str, ...]) -> dict[str, int]:
    positions = {_identity(name): position for position, name in enumerate(names)}
    numbers = {}
    for label in dict.fromkeys(sample.label for sample in listing.samples):
        if _identity(label) not in positions:
            raise RobcapsError(f"The label {label!r}{_example(listing, label)} is not among {_some(names)}. Add it.")
        numbers[label] = positions[_identity(label)]
    return numbers


def _check_not_mostly_numbers(listing: Listing, counts: Counter[str]) -> None:
    """One stray value must not turn class numbers into names, and so renumber all of them."""
    if 2 * sum(count for label, count in counts.items() if _NUMBER.fullmatch(label)) > counts.total():
        stray = next(label for label in counts if _class_number(label) is None)
        raise RobcapsError(
            f"Most labels are numbers, and {stray!r}{_example(listing, stray)} is not a class number: whole, and "
            f"counted from 0. Correct it, {_LIST_THEM}."
        )


def _check_seen_in_training(listing: Listing, classes: Classes) -> None:
    """A class that only the test split has would shift the training split's numbering."""
    known = {classes.numbers[sample.label] for sample in listing.samples if sample.split == "train"}
    for sample in listing.samples:
        if known and classes.numbers[sample.label] not in known:
            raise RobcapsError(
                f"The class {sample.label!r} ({sample.file}) has no training images. "
                f"Spell it as the training split does, remove it, {_LIST_THEM}."
            )
