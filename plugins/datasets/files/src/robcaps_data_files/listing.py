"""What a folder, a table or an archive says about its images, before any is opened."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Sample:
    file: str
    label: str
    split: str | None  # `train`, `val` or `test`, where the collection says
    key: str  # names it within the collection, wherever that is moved


@dataclass
class Listing:
    samples: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    empty_classes: list[str] = field(default_factory=list)  # they keep their place in the numbering
    class_names: tuple[str, ...] = ()  # where the collection states them, in order
    labels_are_folders: bool = False
