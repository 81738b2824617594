import pytest
from torchvision.datasets import ImageFolder

import robcaps
from robcaps import RobcapsError
from tests.datasets.writers import load, picture, shades, write


def lay_out(folder, *names):
    """One plain square for each name, whose shade is its position."""
    for shade, name in enumerate(names):
        picture(folder / name, shade, format="PNG")
    return folder


def test_an_unsplit_folder_is_stratified_and_stable(tmp_path):
    lay_out(tmp_path / "a", *(f"{'Zebra' if shade < 40 else 'ant'}/{shade}.png" for shade in range(60)))
    train, test = load(tmp_path / "a", "train"), load(tmp_path / "a")
    assert list(test.class_names) == ImageFolder(tmp_path / "a").classes
    assert (train.labels.bincount().tolist(), test.labels.bincount().tolist()) == ([34, 17], [6, 3])
    assert shades(train) | shades(test) == {shade: int(shade >= 40) for shade in range(60)}
    assert "85/15" in test.notes[0]
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert shades(load(moved)) == shades(test)
    assert len(load(moved, test_share=1)) == 60
    with pytest.raises(RobcapsError, match="nothing to train on"):
        load(moved, "train", test_share=1)


def test_weights_are_not_scored_on_their_training_images(tmp_path):
    lay_out(tmp_path, *(f"{shade % 2}/{shade}.png" for shade in range(20)))
    card = robcaps.train("lenet", load(tmp_path, "train", size=28), epochs=1).card
    card.check_can_be_scored_on(load(tmp_path, size=28))
    with pytest.raises(RobcapsError, match="have seen"):
        card.check_can_be_scored_on(load(tmp_path, size=28, test_share=1))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("TRAIN", "Val"),
        ("Training", "validation"),
        ("archive/pets/train", "archive/pets/valid"),
        ("train-test-data/train", "train-test-data/test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
def test_split_folders_share_the_training_numbering(tmp_path, train, test):
    lay_out(tmp_path, f"{train}/cat/0.png", f"{train}/dog/1.png", f"{train}/eel/2.png", f"{test}/Dog/3.png")
    assert shades(load(tmp_path, "train")) == {0: 0, 1: 1, 2: 2}
    assert (shades(load(tmp_path)), load(tmp_path).class_names) == ({3: 1}, ("cat", "dog", "eel"))
    with pytest.raises(RobcapsError, match="test_share does not apply"):
        load(tmp_path, test_share=0.5)


def test_validation_images_are_neither_trained_nor_tested_on(tmp_path):
    lay_out(tmp_path, "train/a/0.png", "train/b/1.png", "val/a/2.png", "test/b/3.png")
    assert (shades(load(tmp_path, "train")), shades(load(tmp_path))) == ({0: 0, 1: 1}, {3: 1})
    assert "not used" in load(tmp_path).notes[0]


def test_an_unlabelled_test_folder_is_left_out(tmp_path):
    lay_out(tmp_path, "train/a/0.png", "train/a/1.png", "train/b/2.png", "train/b/3.png", "test/4.png")
    assert shades(load(tmp_path)) | shades(load(tmp_path, "train")) == {0: 0, 1: 0, 2: 1, 3: 1}
    assert any("test was left out" in note for note in load(tmp_path).notes)


def test_a_test_folder_alone(tmp_path):
    lay_out(tmp_path, "test/a/0.png", "test/b/1.png")
    assert shades(load(tmp_path)) == {0: 0, 1: 1}
    with pytest.raises(RobcapsError, match="no train split"):
        load(tmp_path, "train")


def test_a_class_may_be_called_train(tmp_path):
    lay_out(tmp_path, "bus/0.png", "car/1.png", "train/steam/2.png")
    assert shades(load(tmp_path, test_share=1)) == {0: 0, 1: 1, 2: 2}


@pytest.mark.parametrize("inside", ["train", "train/steam"])
def test_so_may_a_class_of_a_lone_test_folder(tmp_path, inside):
    lay_out(tmp_path, "test/bus/0.png", f"test/{inside}/1.png", f"test/{inside}/2.png")
    assert shades(load(tmp_path)) == {0: 0, 1: 1, 2: 1}


def test_a_class_missing_from_training_is_refused(tmp_path):
    lay_out(tmp_path, "train/cat/0.png", "train/dog/1.png", "test/cats/2.png")
    with pytest.raises(RobcapsError, match=r"'cats'.*no training images"):
        load(tmp_path)


def test_numeric_folders_are_class_numbers(tmp_path):
    lay_out(tmp_path, "1/0.png", "10/1.png", "2/2.png")
    loaded = load(tmp_path, test_share=1)
    assert (shades(loaded), loaded.class_names[10]) == ({0: 1, 1: 10, 2: 2}, "10")
    assert any("ImageFolder" in note for note in loaded.notes)
    assert shades(load(tmp_path, test_share=1, classes="1,10,2")) == {0: 0, 1: 1, 2: 2}
    with pytest.raises(RobcapsError, match="0 to 2, and 10"):
        load(tmp_path, classes="cat,dog,eel")


def test_declared_and_empty_classes_keep_their_place(tmp_path):
    lay_out(tmp_path, "ant/0.png", "cat/1.png")
    (tmp_path / "bee").mkdir()
    assert shades(load(tmp_path, test_share=1)) == {0: 0, 1: 2}
    assert shades(load(tmp_path, test_share=1, classes="dog,cat,ant")) == {0: 2, 1: 1}
    with pytest.raises(RobcapsError, match=r"'ant'.*not among"):
        load(tmp_path, classes="dog,cat")


def test_clutter_accents_and_upper_case(tmp_path):
    lay_out(tmp_path, "d/train/caf\u00e9/0.PNG", "d/train/tea/\u00fc.Png", "d/test/cafe\u0301/2.PNG")
    for name in (".DS_Store", "__MACOSX/d/train/tea/x.png", "d/train/tea/._x.png", "d/train/tea/Thumbs.db"):
        write(tmp_path / name, b"junk")
    lay_out(tmp_path, "d/train/.ipynb_checkpoints/0.png")
    (tmp_path / "d/train/tea/again").symlink_to(tmp_path / "d/train/tea")
    assert shades(load(tmp_path, "train")) == {0: 0, 1: 1}
    assert (shades(load(tmp_path)), load(tmp_path).class_names) == ({2: 0}, ("caf\u00e9", "tea"))
    assert not any("Left out" in note for note in load(tmp_path).notes)
    write(tmp_path / "d/train/tea/phone.heic", b"")
    assert any("phone.heic" in note for note in load(tmp_path).notes)


@pytest.mark.parametrize("names", [[], ["0.png"], ["cats/0.png"], ["train/0.png", "test/1.png"]])
def test_a_folder_without_classes_says_how_to_lay_it_out(tmp_path, names):
    with pytest.raises(RobcapsError, match="CLASS/image"):
        load(lay_out(tmp_path, *names))


@pytest.mark.parametrize("options", [{"size": "1,2,3"}, {"size": 100_000}, {"channels": 2}, {"test_share": 0}])
def test_bad_options(tmp_path, options):
    with pytest.raises(RobcapsError, match=next(iter(options))):
        load(tmp_path, **options)
