"""affCIFAR and affGTSRB, generated from the test splits of CIFAR-10 and GTSRB."""

from robcaps_core import Choice, Dataset, Split, load_dataset
from robcaps_data_affine.draws import robcaps_transforms
from robcaps_data_affine.warping import warp
from robcaps_data_standard import budgets


class _Twin(Dataset):
    def trains_on(self) -> Choice:
        return Choice(self.source)

    def load(self, split: str) -> Split:
        plain = load_dataset(self.trains_on(), split, data_dir=self.root)
        if split == "train":
            return plain
        copies, seed = self.options.copies, self.options.transform_seed
        images = plain.images.repeat(copies, 1, 1, 1)
        images = warp(images, *robcaps_transforms(len(images), plain.shape[2], seed), self.options.fill)
        note = f"Generated from {self.source} with seed {seed}, within RobCaps' ranges: these are not its images."
        return Split(images, plain.labels.repeat(copies), plain.class_names, notes=(note, *plain.notes))


class Affcifar(_Twin):
    source = "cifar10"
    budgets = budgets.PHOTOGRAPHS
    mirrors = True


class Affgtsrb(_Twin):
    source = "gtsrb"
    budgets = budgets.SIGNS
