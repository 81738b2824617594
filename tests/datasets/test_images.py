import copy
import sys
from pathlib import Path

import numpy
import pytest
import torch
from PIL import Image

from robcaps import RobcapsError
from robcaps_core import progress
from robcaps_data_files import cache as caching
from robcaps_data_files import mapped, one_pass
from tests.datasets.writers import load, noise, picture, shades, write
from tests.toys import Counting


@pytest.fixture
def alone(tmp_path):
    """Loads a folder that holds only the given image."""

    def load_alone(pixels, name="x.png", saving=None, **options):
        (tmp_path / "b").mkdir(exist_ok=True)
        picture(tmp_path / "a" / name, pixels, **saving or {})
        return load(tmp_path, test_share=1, **options)

    return load_alone


@pytest.fixture
def pair(tmp_path, monkeypatch):
    """Two images, which are cached as many would be."""
    monkeypatch.setattr(caching, "MOST_UNCACHED", 0)
    picture(tmp_path / "a/x.png", 10)
    picture(tmp_path / "b/x.png", 20)
    return tmp_path


@pytest.mark.parametrize("name", ["x.png", "x.BMP", "x.tif", "x.ppm"])
def test_a_uniform_size_keeps_every_pixel(alone, name):
    pixels = noise(70, 90, 3)
    assert numpy.array_equal(alone(pixels, name).images[0].permute(1, 2, 0), pixels)


def test_modes(tmp_path):
    palette = Image.new("P", (8, 8), 1)
    palette.putpalette([0, 0, 0, 200, 100, 50])
    cases = [
        (Image.new("L", (8, 8), 77), {}, [77, 77, 77]),
        (Image.new("1", (8, 8), 1), {}, [255, 255, 255]),
        (Image.new("RGBA", (8, 8), (10, 20, 30, 255)), {}, [10, 20, 30]),
        (Image.new("RGBA", (8, 8), (0, 255, 0, 51)), {}, [204, 255, 204]),
        (Image.new("LA", (8, 8), (0, 0)), {}, [255, 255, 255]),
        (palette, {}, [200, 100, 50]),
        (palette, {"transparency": 1}, [255, 255, 255]),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), {"format": "TIFF"}, [0, 255, 255]),
        (Image.new("F", (8, 8), 0.2), {"format": "TIFF"}, [51, 51, 51]),
        (numpy.full((8, 8), 257 * 150, numpy.uint16), {}, [150, 150, 150]),
    ]
    for index, (image, saving, _) in enumerate(cases):
        picture(tmp_path / str(index) / "x.png", image, **saving)
    assert load(tmp_path, test_share=1).images[:, :, 0, 0].tolist() == [colour for _, _, colour in cases]


@pytest.mark.parametrize("white", [4095, 65535])
def test_x_rays_are_scaled_by_one_depth_for_the_whole_set(tmp_path, white):
    ramp = numpy.linspace(0, white, 64).astype(numpy.uint16).reshape(8, 8)
    picture(tmp_path / "a/x.png", ramp)
    picture(tmp_path / "b/dark.png", ramp // 8)
    loaded = load(tmp_path, test_share=1)
    assert numpy.array_equal(loaded.images, numpy.rint(numpy.array([[ramp], [ramp // 8]]) / white * 255))
    assert any(str(white) in note for note in loaded.notes)
    assert load(tmp_path, test_share=1, bits=16).images.max() == round(white / 257)
    with pytest.raises(RobcapsError, match="more than 10 bits"):
        load(tmp_path, test_share=1, bits=10)


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tif", "x.webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_rotation(alone, name, orientation, turns):
    pixels, exif = numpy.zeros((16, 32, 3), numpy.uint8), Image.Exif()
    pixels[:8, :16], exif[0x0112] = 255, orientation
    loaded = alone(pixels, name, {"exif": exif})
    assert numpy.array_equal(loaded.images[0, 0] > 127, numpy.rot90(pixels[..., 0], turns) > 127)


@pytest.mark.parametrize(
    ("sizes", "common"), [([(28, 28), (28, 28), (30, 90)], (28, 28)), ([(150, 200), (300, 400), (600, 800)], (48, 64))]
)
def test_mixed_sizes_get_one_stated_size_in_both_splits(tmp_path, sizes, common):
    for name, size in zip(("train/a", "train/b", "test/a"), sizes, strict=True):
        picture(tmp_path / name / "x.png", numpy.zeros(size, numpy.uint8))
    assert load(tmp_path).shape == load(tmp_path, "train").shape == (1, *common)
    assert any("{}×{}".format(*common) in note for note in load(tmp_path).notes)
    assert load(tmp_path, size="10,12", channels=3).shape == (3, 10, 12)


def test_a_large_photograph_is_shrunk(alone):
    loaded = alone(Image.new("RGB", (2400, 1200), (90, 90, 90)), "x.jpg", channels=1)
    assert (loaded.shape, loaded.images.unique().tolist()) == ((1, 32, 64), [90])


@pytest.mark.parametrize("kept", [0, 20, 600])
def test_a_corrupt_image_is_named_and_nothing_is_cached(pair, cache, kept):
    broken = picture(pair / "b/broken.png", noise(30, 30))
    write(broken, broken.read_bytes()[:kept])
    with pytest.raises(RobcapsError, match=r"broken\.png"):
        load(pair, test_share=1)
    assert all(file.read_bytes().startswith(b'{"height"') for file in cache.glob("*/*"))


def test_the_cache_is_used_until_files_or_options_change(pair, cache, monkeypatch):
    monkeypatch.setattr(one_pass, "_MOST_BYTES_HELD", 0)
    done = []

    def decoded(expected, **options):
        done.clear()
        with progress.reporting_to(Counting("Decoding", done)):
            assert shades(load(pair, test_share=1, **options)) == expected
        return sum(done)

    assert [decoded({10: 0, 20: 1}), decoded({10: 0, 20: 1})] == [2, 0]
    entries = len(list(cache.glob("*/*")))
    picture(pair / "a/x.png", 11)
    assert decoded({11: 0, 20: 1}) == 2
    picture(pair / "a/y.png", 12)
    assert decoded({11: 0, 12: 0, 20: 1}) == 3
    assert len(list(cache.glob("*/*"))) == entries
    assert decoded({11: 0, 12: 0, 20: 1}, size=4) == 3
    for file in cache.glob("*/*"):
        write(file, file.read_bytes()[:9])
    assert decoded({11: 0, 12: 0, 20: 1}) == 3


@pytest.mark.parametrize(("last", "opens"), [((8, 8), 41), ((8, 8, 3), 81)])  # the first also places the bet
def test_a_first_load_opens_each_file_once_unless_a_late_one_changes_the_form(tmp_path, monkeypatch, last, opens):
    for shade in range(40):
        picture(tmp_path / f"{shade // 20}/{shade:02}.png", numpy.full(last if shade == 39 else (8, 8), shade, "u1"))
    seen, original = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file, **keywords: seen.append(file) or original(file, **keywords))
    loaded = load(tmp_path, test_share=1)
    assert (loaded.images[:, -1, 0, 0].tolist(), loaded.shape[0], len(seen)) == (list(range(40)), (*last, 1)[2], opens)
    monkeypatch.setattr(one_pass, "_MOST_BYTES_HELD", 100)
    assert torch.equal(load(tmp_path.rename(tmp_path.with_name(f"{opens}")), test_share=1).images, loaded.images)


def test_edits_last_but_never_reach_the_cache(pair, monkeypatch):
    monkeypatch.setattr(mapped, "BYTES_KEPT_RESIDENT", 0)
    edited = load(pair, test_share=1)
    edited.images[0] = 99
    edited.tensors()
    assert shades(edited) == shades(copy.deepcopy(edited)) == {99: 0, 20: 1}
    assert shades(load(pair, test_share=1)) == {10: 0, 20: 1}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("kept", "stays"), [(0, False), (2**30, True)])
def test_a_large_split_hands_its_pages_back(pair, cache, monkeypatch, kept, stays):
    monkeypatch.setattr(mapped, "BYTES_KEPT_RESIDENT", kept)
    split = load(pair, test_share=1, size=512)
    assert split.tensors()[0].mean() == pytest.approx(15 / 255)
    mapping = Path("/proc/self/smaps").read_text().partition(str(cache))[2]
    assert (int(mapping.partition("Rss:")[2].split()[0]) > 0) == stays


def test_a_full_disk_is_reported_before_decoding(pair, monkeypatch):
    usage = mapped.shutil.disk_usage(pair)._replace(free=1)
    monkeypatch.setattr(mapped.shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(RobcapsError, match="ROBCAPS_CACHE_DIR"):
        load(pair, test_share=1)
