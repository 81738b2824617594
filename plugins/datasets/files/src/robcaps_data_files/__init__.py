"""The user's own images, and the decoding, caching and splitting that other data sets share."""

from dataclasses import dataclass

from robcaps_core import Options, Plugin, Register, RobcapsError, hookimpl, option

LONGEST_SIDE = 1024
TEST_SHARE = 0.15


@dataclass(frozen=True)
class HeldOutOptions(Options):
    """For a collection that has no split of its own."""

    test_share: float = option(TEST_SHARE, "Share of each class to test on; 1 is every image.", minimum=0.01, maximum=1)


@dataclass(frozen=True)
class FilesOptions(HeldOutOptions):
    path: str = option("", "A folder of class folders, a CSV of file and label, or an .npz file.")
    size: tuple[int, ...] = option((), "Resize to SIDE or HEIGHT,WIDTH.", minimum=1, maximum=LONGEST_SIDE)
    crop: float | None = option(
        None, "Keep the centre and the proportions: this share of the shorter side.", minimum=0.1, maximum=1
    )
    interpolation: str = option("bilinear", "How images are resized.", choices=("bilinear", "bicubic"))
    channels: int | None = option(None, "1 or 3. By default 1 when every image is grey.", minimum=1, maximum=3)
    bits: int | None = option(None, "Bits in use in 16-bit images. By default measured.", minimum=8, maximum=16)
    classes: tuple[str, ...] = option(
        (), "The model's classes in order: names, a file of one to a line, or imagenet, which also resizes and crops."
    )
    mirrors: bool = option(False, "Whether a horizontal flip keeps the label, so that training may use it.")
    images: str = option("", "The folder that a CSV's file names start from. By default the CSV's own.")
    file_column: str = option("", "A CSV's column of file names: its heading, or its number from 1.")
    label_column: str = option("", "A CSV's column of labels: its heading, or its number from 1.")

    @property
    def is_imagenet(self) -> bool:
        return [name.strip().lower() for name in self.classes] == ["imagenet"]

    def __post_init__(self) -> None:
        if len(self.size) > 2:
            raise RobcapsError(f"Option 'size' is SIDE or HEIGHT,WIDTH, not {len(self.size)} numbers.")
        if self.channels == 2:
            raise RobcapsError("Option 'channels' is 1 for grey or 3 for colour, not 2.")


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "Your own images: give --dataset a folder of class folders, a CSV of file and label, or an .npz file."
    register(Plugin("dataset", "files", summary, "robcaps_data_files.dataset:Files", FilesOptions, opens_paths=True))
