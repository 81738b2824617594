import os
import pickle
import struct

import numpy
import pytest
import torch
from scipy.io import savemat
from torchvision import datasets, transforms

import robcaps
from robcaps import RobcapsError
from tests.datasets.writers import load, noise, picture, shades, write, write_cifar, write_gtsrb, write_idx

SPLITS = ("train", "test")


def assert_same(split, reference):
    images, labels = zip(*reference, strict=True)
    assert torch.equal(split.images, torch.stack([transforms.functional.pil_to_tensor(image) for image in images]))
    assert split.labels.tolist() == list(labels)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("name", "oracle"), [("mnist", datasets.MNIST), ("fashion-mnist", datasets.FashionMNIST)])
def test_idx_matches_torchvision(root, tmp_path, name, oracle, split):
    write_idx(root / oracle.__name__ / "raw")
    write_idx(tmp_path, zipped=True)
    for folder in (root, root / oracle.__name__, root / oracle.__name__ / "raw", tmp_path):
        assert_same(load(name, split, folder), oracle(root, train=split == "train"))
    assert list(load(name).class_names) == [text.partition(" - ")[0] for text in oracle.classes]


def test_mnist_is_not_taken_for_fashion(root):
    write_idx(root, noise(10, 28, 28), [7, 2, 1, 0, 4, 1, 4, 9, 5, 9])
    with pytest.raises(RobcapsError, match="belongs to MNIST"):
        load("fashion-mnist")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("t10k-images-idx3-ubyte", lambda content: content[:-1]),
        ("t10k-images-idx3-ubyte", lambda content: b""),
        ("t10k-images-idx3-ubyte", lambda content: b"<html>Forbidden</html>"),
        ("t10k-images-idx3-ubyte", lambda content: struct.pack(">4I", 2051, 2**32 - 1, 28, 28)),
        ("t10k-labels-idx1-ubyte", lambda content: content[:-1] + b"\x0a"),
        ("t10k-labels-idx1-ubyte", lambda content: struct.pack(">2I", 2049, 19) + content[8:-1]),
    ],
)
def test_damaged_idx_is_named(root, name, damage):
    write_idx(root)
    write(root / name, damage((root / name).read_bytes()))
    with pytest.raises(RobcapsError, match=name):
        load("mnist")


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("classes", [10, 100])
def test_both_cifar_versions_match_torchvision(root, tmp_path, monkeypatch, classes, protocol):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *arguments: True)
    python, binary = write_cifar(root, classes, protocol=protocol), write_cifar(tmp_path, classes, binary=True)
    for split in SPLITS:
        oracle = getattr(datasets, f"CIFAR{classes}")(root, train=split == "train")
        for folder in (root, python, tmp_path, binary):
            loaded = load(f"cifar{classes}", split, folder)
            assert_same(loaded, oracle)
            assert loaded.class_names[9] == ("truck" if classes == 10 else "thing_9")
            assert "subset" in loaded.notes[0]


def test_cifar_reads_a_python_2_pickle(root):
    pixels = noise(1, 3072)
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01M\x00\x0c\x86"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T\x00\x0c\x00\x00" + pixels.tobytes() + b"tb"
    )
    write(root / "test_batch", b"\x80\x02}(U\x04data" + array + b"U\x06labels]K\x07au.")
    loaded = load("cifar10")
    assert (loaded.images.flatten().tolist(), loaded.labels.tolist()) == (pixels[0].tolist(), [7])


def test_a_pickle_runs_nothing(root):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(root / "ran"),)

    write(root / "test_batch", pickle.dumps({"data": MakesFolder()}))
    with pytest.raises(RobcapsError, match=r"test_batch.*mkdir"):
        load("cifar10")
    assert not (root / "ran").exists()


@pytest.mark.parametrize("binary", [False, True])
def test_cut_or_missing_cifar_batch_is_named(root, binary):
    batch = next(write_cifar(root, 10, binary).glob("data_batch_3*"))
    write(batch, batch.read_bytes()[:-100])
    with pytest.raises(RobcapsError, match="data_batch_3"):
        load("cifar10", "train")
    batch.unlink()
    with pytest.raises(RobcapsError, match="data_batch_3"):
        load("cifar10", "train")


def test_svhn_matches_torchvision(root, monkeypatch):
    monkeypatch.setattr(datasets.svhn, "check_integrity", lambda *arguments: True)
    savemat(root / "test_32x32.mat", {"X": noise(32, 32, 3, 10), "y": numpy.arange(1, 11, dtype="uint8")[:, None]})
    assert_same(load("svhn"), datasets.SVHN(root, "test"))
    write(root / "test_32x32.mat", (root / "test_32x32.mat").read_bytes()[:999])
    with pytest.raises(RobcapsError, match=r"test_32x32\.mat"):
        load("svhn")


@pytest.mark.parametrize("split", SPLITS)
def test_gtsrb_matches_torchvision_in_both_layouts(root, tmp_path, split):
    write_gtsrb(root)
    publisher = write_gtsrb(tmp_path, "Final_Training/Images")
    for folder in (root, root / "gtsrb", tmp_path, publisher, publisher / "GTSRB"):
        assert_same(load("gtsrb", split, folder), datasets.GTSRB(root, split, transforms.Resize((32, 32))))


def test_gtsrb_tracks_names_and_note(root):
    base = write_gtsrb(root)
    train = load("gtsrb", "train")
    assert train.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert (len(set(train.class_names)), train.class_names[14], train.class_names[40]) == (43, "stop", "roundabout")
    assert "subset" in train.notes[0]
    (base / "GT-final_test.csv").unlink()
    with pytest.raises(RobcapsError, match=r"GT-final_test\.csv"):
        load("gtsrb")


def test_cinic_thirds_and_its_overlap_with_cifar(root):
    write_cifar(root, 10)
    for start, third in ((0, "train"), (10, "valid"), (20, "test")):
        for label, name in enumerate(load("cifar10").class_names):
            picture(root / "CINIC-10" / third / name / "n0_1.png", start + label)
    for start, split in (
        (0, load("cinic10", "train")),
        (10, load("cinic10")),
        (20, load("cinic10", test_folder="test")),
    ):
        assert shades(split) == {start + label: label for label in range(10)}
        assert split.shape == (3, 32, 32)
    model = robcaps.train("lenet", "cifar10", epochs=1)
    with pytest.raises(RobcapsError, match="have seen"):
        model.card.check_can_be_scored_on(load("cinic10"))


def test_mlrsnet(root):
    names = ["airplane", "airport", *(f"scene_{number:02}" for number in range(44))]
    for label, name in enumerate(names):
        for index in range(2):
            picture(root / "MLRSNet/Images" / name / f"{name}_{index}.png", 2 * label + index)
    write(root / "MLRSNet/labels/airplane.csv", b"image,airplane")
    train, test = load("mlrsnet", "train"), load("mlrsnet", data_dir=root / "MLRSNet")
    assert (list(test.class_names), test.shape, len(train), len(test)) == (names, (3, 32, 32), 46, 46)
    assert shades(train) | shades(test) == {shade: shade // 2 for shade in range(92)}
    (root / "MLRSNet/Images/scene_00").rename(root / "elsewhere")
    with pytest.raises(RobcapsError, match="45 classes"):
        load("mlrsnet")


def test_covid_twins_share_their_split(root):
    for folder in ("CXR", "Enh"):
        for label, name in enumerate(("Normal", "pneumonia", "COVID-19")):
            for index in range(20):
                picture(root / "COVID-Ti" / folder / name / f"{index}.png", 20 * label + index)
    grey, colour = load("covid-cxr"), load("covid-enh", size=64)
    assert (grey.shape, colour.shape, grey.labels.bincount().tolist()) == ((1, 32, 32), (3, 64, 64), [3, 3, 3])
    assert shades(grey) == shades(colour) == {shade: shade // 20 for shade in shades(grey)}
    assert load("covid-cxr", test_share=0.5).labels.bincount().tolist() == [10, 10, 10]
    with pytest.raises(RobcapsError, match="is not in"):
        load("covid-cxr", data_dir=root / "COVID-Ti/Enh")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cinic10", "datashare.*airplane"),
        ("mlrsnet", "mendeley.*Images.*46"),
        ("covid-cxr", "kaggle.*CXR"),
        ("covid-enh", "kaggle.*Enh"),
    ],
)
def test_manual_download_says_where_from_and_which_layout(name, words):
    with pytest.raises(RobcapsError, match=words):
        load(name)


@pytest.mark.full_data
@pytest.mark.parametrize("split", SPLITS)
def test_real_data(full_data, split):
    mnist, oracle = load("mnist", split, full_data), datasets.MNIST(full_data, train=split == "train")
    assert torch.equal(mnist.images[:, 0], oracle.data)
    assert torch.equal(mnist.labels, oracle.targets)
    cifar = load("cifar10", split, full_data)
    assert cifar.labels.bincount().tolist() == [5000 if split == "train" else 1000] * 10
    means = cifar.batch(slice(5000))[0].mean((0, 2, 3))
    assert means.tolist() == pytest.approx([0.4914, 0.4822, 0.4465], abs=0.008)
    assert not mnist.notes + cifar.notes
