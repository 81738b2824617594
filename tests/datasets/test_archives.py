from pathlib import Path

import numpy
import pytest

from robcaps import RobcapsError
from tests.datasets.writers import load, noise, picture, write

PIXELS, LABELS = noise(4, 3, 6, 7), numpy.array([2, 0, 1, 2])


@pytest.fixture
def archive(tmp_path):
    def save(*unnamed, **arrays):
        numpy.savez_compressed(tmp_path / "set.npz", *unnamed, **arrays)
        return tmp_path / "set.npz"

    return save


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PIXELS, PIXELS),
        (PIXELS.transpose(0, 2, 3, 1), PIXELS),
        (PIXELS[:, 0], PIXELS[:, :1]),
        (PIXELS[:, 0, :, :, None], PIXELS[:, :1]),
        (numpy.asfortranarray(PIXELS.astype(">i4")), PIXELS),
        (PIXELS.astype(numpy.uint16) * 257, PIXELS),
        (PIXELS / 255, PIXELS),
        (PIXELS.astype(numpy.float32), PIXELS),
        (PIXELS / 255.5, PIXELS * (255 / 255.5)),
        (PIXELS > 127, (PIXELS > 127) * 255),
        (numpy.concatenate([PIXELS, numpy.full((4, 1, 6, 7), 255, numpy.uint8)], 1), PIXELS),
    ],
)
def test_layouts_and_ranges(archive, stored, expected):
    images, labels = load(archive(images=stored, labels=LABELS), test_share=1).tensors()
    numpy.testing.assert_allclose(images, expected / 255, atol=1e-6)
    assert labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_val Y_val",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
    ],
)
def test_splits(archive, keys):
    path = archive(**dict(zip(keys.split(), (PIXELS[:3], LABELS[:3], PIXELS[3:], LABELS[3:]), strict=True)))
    for split, rows in (("train", slice(3)), ("test", slice(3, 4))):
        assert numpy.array_equal(load(path, split).images, PIXELS[rows])
        assert load(path, split).labels.tolist() == LABELS[rows].tolist()


@pytest.mark.parametrize(
    "labels", [LABELS[:, None], LABELS.astype(float), numpy.eye(3)[LABELS], numpy.array(["c", "a", "b", "c"])]
)
def test_forms_of_labels(archive, labels):
    assert load(archive(PIXELS, labels), test_share=1).labels.tolist() == LABELS.tolist()


def test_class_names(archive):
    loaded = load(archive(x=PIXELS, y=LABELS, class_names=[b"z", b"y", b"x"]), test_share=1)
    assert (loaded.class_names, loaded.labels.tolist()) == (("z", "y", "x"), LABELS.tolist())


def test_arrays_are_resized_and_greyed_as_files_are(archive, tmp_path):
    for index, pixels in enumerate(PIXELS):
        picture(tmp_path / f"files/{index}/x.png", pixels.transpose(1, 2, 0))
    paths = (archive(x=PIXELS, y=LABELS), tmp_path / "files")
    arrays, files = (load(path, size=4, channels=1, test_share=1).images.int() for path in paths)
    assert (arrays - files).abs().max() <= 1


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": PIXELS, "b": LABELS}, "holds a, b"),
        ({"x": PIXELS, "images": PIXELS, "y": LABELS}, "Keep one"),
        ({"x": PIXELS, "y": LABELS[:3]}, "3 labels"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "could run code"),
        ({"x": PIXELS, "y": numpy.ones((4, 3))}, "not one-hot"),
        ({"x": PIXELS, "y": LABELS + 0.5}, "not a class number"),
        ({"x": PIXELS, "y": LABELS, "classes": ["a", "b"]}, "0 to 1"),
        ({"x": PIXELS.reshape(4, -1), "y": LABELS}, r"shape \(4, 126\)"),
        ({"x": PIXELS / 64 - 2, "y": LABELS}, "normalised"),
        ({"x": PIXELS * numpy.nan, "y": LABELS}, "finite"),
        ({"x": PIXELS[:0], "y": LABELS[:0]}, "no images"),
        ({"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS / 255, "y_test": LABELS}, "alike"),
    ],
)
def test_a_faulty_archive_names_the_cause(archive, arrays, words):
    with pytest.raises(RobcapsError, match=words):
        load(archive(**arrays))


def test_an_archive_runs_nothing(archive, tmp_path):
    class Touching:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(RobcapsError, match="could run code"):
        load(archive(x=numpy.array([Touching()]), y=[0]))
    assert not (tmp_path / "ran").exists()


def test_a_cut_file(archive):
    path = archive(y=LABELS)
    with pytest.raises(RobcapsError, match=r"set\.npz"):
        load(write(path, path.read_bytes()[:50]))
