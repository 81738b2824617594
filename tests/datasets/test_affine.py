import numpy
import pytest
import torch
from scipy import ndimage
from scipy.io import savemat

import robcaps
from robcaps import RobcapsError
from robcaps_data_affine.draws import affnist_transforms, robcaps_transforms
from robcaps_data_affine.warping import warp
from tests.datasets.writers import load, noise, write, write_cifar, write_gtsrb, write_idx


@pytest.fixture
def digits(root):
    real = load("mnist-5k")
    write_idx(root / "MNIST/raw", real.images[:300, 0].numpy(), real.labels[:300].numpy())
    return real.images[:300]


@pytest.mark.parametrize(("fill", "mode"), [("black", "grid-constant"), ("edge", "nearest")])
def test_warp_matches_scipy(fill, mode):
    images, (maps, shifts) = noise(6, 1, 20, 32), robcaps_transforms(6, 32, seed=1)
    warped, centre = warp(torch.from_numpy(images), maps, shifts, fill), numpy.array([9.5, 15.5])
    for image, ours, forward, shift in zip(images, warped, maps.numpy(), shifts.numpy(), strict=True):
        backward = numpy.linalg.inv(forward)[::-1, ::-1]
        offset = centre - backward @ (centre + shift[::-1])
        theirs = ndimage.affine_transform(image[0].astype(float), backward, offset, order=1, mode=mode)
        assert numpy.abs(ours[0].numpy() - theirs).max() <= 0.5001


def test_draws_fill_the_ranges_of_robcaps():
    maps, shifts = robcaps_transforms(5000, 32, seed=0)
    degrees = torch.atan2(maps[:, 0, 1], maps[:, 0, 0]).rad2deg().round(decimals=6)
    assert set(degrees.tolist()) == set(range(-20, 21))
    assert [float(bound) for bound in maps.norm(dim=2).aminmax()] == pytest.approx([0.8, 1.2], abs=1e-3)
    assert (maps[:, 0] * maps[:, 1]).sum(1).abs().max() < 1e-12  # no shear
    assert set(shifts.flatten().tolist()) == {-8, -7, -6, -5, -4, 0, 4, 5, 6, 7, 8}
    assert set(shifts.count_nonzero(1).tolist()) == {1, 2}


def test_generated_affnist_keeps_all_ink_and_uses_the_whole_frame(digits):
    centred = load("mnist40").images
    on_larger_canvas = warp(torch.nn.functional.pad(centred, [10] * 4), *affnist_transforms(centred, seed=0))
    generated = load("affnist")
    assert torch.equal(generated.images.sum((1, 2, 3)), on_larger_canvas.sum((1, 2, 3)))
    inked = generated.images.any(0)[0]
    assert all(edge.any() for edge in (inked[0], inked[-1], inked[:, 0], inked[:, -1]))
    assert "Generated" in generated.notes[0]


def test_mnist40_centres_test_digits_and_places_training_digits(digits):
    assert torch.equal(load("mnist40").images[:, :, 6:34, 6:34], digits)
    assert torch.equal(load("affnist", "train", shift=0).images[:, :, 6:34, 6:34], digits)
    windows = load("mnist40", "train").images[:, 0].unfold(1, 28, 1).unfold(2, 28, 1)
    places = (windows == digits[:, None]).flatten(3).all(3).nonzero()
    assert places[:, 0].tolist() == list(range(300))
    assert set(places[:, 1].tolist()) == set(places[:, 2].tolist()) == set(range(13))


def test_weights_from_mnist40_are_refused_on_the_bundled_digits(digits):
    assert load("mnist40", "train").dataset.source == load("mnist-5k").dataset.test_is_training_data_of
    with pytest.raises(RobcapsError, match="have seen"):
        robcaps.train("lenet", "mnist", epochs=1).card.check_can_be_scored_on(load("mnist-5k"))


@pytest.mark.parametrize("files", [["test.mat"], ["test_batches/2.mat", "test_batches/10.mat"]])
def test_official_affnist(root, files):
    with pytest.raises(RobcapsError, match=r"test\.mat\.zip"):
        load("affnist", images="official")
    images, labels = noise(len(files), 5, 40, 40), noise(len(files), 5) % 10
    for name, pixels, numbers in zip(files, images, labels, strict=True):
        path = write(root / "affNIST" / name, b"")
        savemat(path, {"affNISTdata": {"image": pixels.reshape(5, 1600).T, "label_int": numbers[None]}})
    loaded = load("affnist")
    assert numpy.array_equal(loaded.images[:, 0], images.reshape(-1, 40, 40))
    assert loaded.labels.tolist() == labels.flatten().tolist()
    assert not any("Generated" in note for note in loaded.notes)
    write(path, path.read_bytes()[:500])
    with pytest.raises(RobcapsError, match=path.name):
        load("affnist")


@pytest.mark.parametrize(("name", "twin"), [("affcifar", "cifar10"), ("affgtsrb", "gtsrb")])
def test_twins_are_seeded_and_train_on_the_plain_set(root, name, twin):
    write_cifar(root, 10)
    write_gtsrb(root)
    state, affine, plain = torch.get_rng_state(), load(name), load(twin)
    assert torch.equal(state, torch.get_rng_state())
    assert (affine.labels.tolist(), affine.class_names) == (plain.labels.tolist(), plain.class_names)
    assert (affine.images != plain.images).flatten(1).any(1).all()
    assert torch.equal(affine.images, load(name, copies=2).images[: len(affine)])
    assert not torch.equal(affine.images, load(name, transform_seed=1).images)
    assert set(plain.notes) < set(affine.notes)
    assert load(name, "train").dataset.name == twin
