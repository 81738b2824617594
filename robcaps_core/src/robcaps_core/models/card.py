"""What a model is and how it was trained. It is stored with the weights."""

from dataclasses import dataclass
from typing import Any

from robcaps_core.errors import RobcapsError
from robcaps_core.interfaces.dataset import Split
from robcaps_core.models import seen
from robcaps_core.options import Choice

# A smaller share is taken for stray duplicates, and is only flagged.
_MOST_SEEN = 0.2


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

    def to_dict(self) -> dict[str, Any]:
        routing = self.routing.to_dict() if self.routing else None
        return vars(self) | {"routing": routing, "defences": [defence.to_dict() for defence in self.defences]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelCard":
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
            ours, theirs = ("×".join(map(str, shape)) for shape in (self.shape, split.shape))
            raise RobcapsError(f"{self.name} was built for images of {ours}, and {data} has {theirs}.{hint}")
        if self.class_names and split.class_names and self.class_names != split.class_names:
            raise RobcapsError(f"{_class_difference(self.class_names, split.class_names, data)}{hint}")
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


def _class_difference(ours: tuple[str, ...], theirs: tuple[str, ...], data: str) -> str:
    if len(ours) != len(theirs):
        return f"The model has {len(ours)} classes, and {data} has {len(theirs)}."
    label = next(label for label, (our, their) in enumerate(zip(ours, theirs, strict=True)) if our != their)
    order = " The classes are the same, in another order." if sorted(ours) == sorted(theirs) else ""
    return f"Class {label} is {ours[label]!r} to the model and {theirs[label]!r} in {data}.{order}"
