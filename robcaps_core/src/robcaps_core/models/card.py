"""What a model is and how it was trained. It is stored with the weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from robcaps_core.errors import RobcapsError
from robcaps_core.interfaces.dataset import Split
from robcaps_core.models import seen
from robcaps_core.models.advice import class_difference, class_order_fix, setting_fix
from robcaps_core.options import Choice

# A smaller share is taken for stray duplicates, and is only flagged.
_MOST_SEEN = 0.2
_MOST_CLASSES = 100_000
_MOST_IMAGE_VALUES = 2**26


@dataclass(frozen=True)
class ModelCard:
    """Enough to build the model again, and to tell which data it may be scored on."""

    name: str
    options: dict[str, Any]
    shape: tuple[int, int, int]
    classes: int
    routing: Choice | None = None
    mean: tuple[float, ...] | None = None  # None leaves the model's own normalisation
    std: tuple[float, ...] | None = None
    class_names: tuple[str, ...] = ()
    defences: tuple[Choice, ...] = ()
    training: dict[str, Any] | None = None  # data, recipe, seed, versions, history and the hashes of `seen`
    stored_values: int | None = field(default=None, compare=False)  # in the file that the card was read from

    def __post_init__(self) -> None:
        if self.classes > _MOST_CLASSES:
            raise RobcapsError(
                f"A model has at most {_MOST_CLASSES:,} classes, not {self.classes:,}. Number the labels 0, 1, 2..."
            )
        if math.prod(self.shape) > _MOST_IMAGE_VALUES:
            raise RobcapsError(f"An image has at most {_MOST_IMAGE_VALUES:,} values, not {_sides(self.shape)}.")

    def to_dict(self) -> dict[str, Any]:
        routing = self.routing.to_dict() if self.routing else None
        content = {key: value for key, value in vars(self).items() if key != "stored_values"}
        return content | {"routing": routing, "defences": [defence.to_dict() for defence in self.defences]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelCard":
        if stored["training"]:  # the first checkpoints kept no hashes of their images
            stored = stored | {"training": {"seen": [], **stored["training"]}}
        _check_types(stored)
        values: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}
        values["routing"] = stored["routing"] and Choice.from_dict(stored["routing"])
        values["defences"] = tuple(Choice.from_dict(defence) for defence in stored["defences"])
        return cls(**values)

    def summary(self) -> dict[str, Any]:
        """The card as a result holds it, without what the result states elsewhere or has no use for."""
        summary = {key: value for key, value in self.to_dict().items() if key not in ("class_names", "defences")}
        training = self.training and {
            key: value for key, value in self.training.items() if key not in ("history", "seen")
        }
        return summary | {"training": training}

    def check_can_be_scored_on(self, split: Split) -> None:
        """Refuse data of another shape or other classes, and test images that the model was trained on."""
        data = split.dataset.name if split.dataset else "the given data"
        trained_on = self.training["dataset"] if self.training else None
        hint = f" These weights were trained on {trained_on}." if trained_on else ""
        if split.shape != self.shape:
            channels, height, width = self.shape
            fix = setting_fix(split, size=f"{height},{width}", channels=str(channels))
            raise RobcapsError(
                f"{self.name} was built for images of {_sides(self.shape)}, and {data} has {_sides(split.shape)}."
                f"{hint} {fix or 'Use data of that shape.'}"
            )
        if self.class_names and split.class_names and self.class_names != split.class_names:
            fits = set(split.class_names) <= set(self.class_names)
            fix = class_order_fix(split, self.class_names) if fits else "Use data with the model's classes."
            raise RobcapsError(f"{class_difference(self.class_names, split.class_names, data)}{hint} {fix}")
        origin = split.dataset.test_is_training_data_of if split.dataset else ""
        if self.training and origin and self.training["source"] == origin:
            raise RobcapsError(
                f"The images of {data} come from the training split of {origin}, which these weights have seen, "
                f"so the score would be too high. Evaluate on {trained_on} instead."
            )
        if (
            split.name == "test"
            and (share := self.share_seen(split)) > _MOST_SEEN
            and not self._met_only_duplicates(split)
        ):
            raise RobcapsError(
                f"These weights were trained on about {share:.0%} of the test images of {data}, so the score would be "
                "too high. Evaluate with the data and the split that they were trained with, or remove the copies."
            )

    def share_seen(self, split: Split) -> float:
        return seen.share_seen(split, self.training["seen"]) if self.training else 0.0

    def _met_only_duplicates(self, test: Split) -> bool:
        """Whether it was trained on this data set's own training split, and that split repeats the test images."""
        if self.training is None or test.dataset is None:
            return False
        try:
            train = test.dataset.load("train")
        except RobcapsError:
            return False
        is_own = train.digest() == self.training["data_sha256"]
        return is_own and seen.share_seen(test, seen.remember(train)) > _MOST_SEEN


def _sides(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def _check_types(stored: dict[str, Any]) -> None:
    """A stored card may come from anyone, and is used long after it is read."""
    sizes, training = [*stored["shape"], stored["classes"]], stored["training"]
    numbers = [*(stored["mean"] or ()), *(stored["std"] or ())]
    is_sound = {
        "name": isinstance(stored["name"], str),
        "options": isinstance(stored["options"], dict),
        "shape": len(sizes) == 4 and all(type(size) is int and size > 0 for size in sizes),
        "mean or std": all(isinstance(number, int | float) for number in numbers),
        "class names": all(isinstance(name, str) for name in stored["class_names"]),
        "training record": training is None
        or (
            training.keys() >= {"dataset", "source", "recipe", "data_sha256"}
            and all(type(value) is int for value in training["seen"])
            and all(isinstance(flag, str) for flag in training.get("flags", []))
        ),
    }
    if faulty := [what for what, holds in is_sound.items() if not holds]:
        raise ValueError(f"its card has a faulty {faulty[0]}")
