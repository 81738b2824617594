"""An affine test set that needs no download."""

from robcaps_core import Choice, Dataset, Split, load_dataset
from robcaps_data_affine.draws import robcaps_transforms
from robcaps_data_affine.warping import warp


class AffineDigits(Dataset):
    samples = 256
    test_is_training_data_of = "mnist"

    def trains_on(self) -> Choice:
        return Choice("mnist-5k")

    def load(self, split: str) -> Split:
        plain = load_dataset(self.trains_on(), split)
        if split == "train":
            return plain
        images = warp(plain.images, *robcaps_transforms(len(plain), plain.shape[2], seed=0))
        note = "Generated from mnist-5k within RobCaps' ranges. A digit may leave the frame, so this is not affNIST."
        return Split(images, plain.labels, plain.class_names, notes=(note,))
