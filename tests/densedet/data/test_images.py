import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from densedet.data import images, read_image
from densedet.data.images import read_header, read_window
from densedet.errors import UserError
from tests.densedet.data.files import write_image

RGB = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
FORMATS = ["jpg", "png", "bmp", "tif", "webp"]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "CMYK"])
def test_every_mode_reads_as_its_plain_colours(tmp_path, mode):
    image = Image.fromarray(RGB).convert(mode)
    path = tmp_path / ("é x.TIF" if mode == "CMYK" else "é x.PNG")
    image.save(path)
    expected = np.asarray(image.convert("RGB"))[..., ::-1]
    assert np.array_equal(read_image(path), expected)
    assert np.array_equal(read_image(image), expected)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("factor", [1, 4, 16, 257])
@pytest.mark.parametrize("pixels", [RGB, RGB[..., :1]], ids=["colour", "grey"])
def test_16_bit_files_are_scaled_by_the_depth_in_use(tmp_path, suffix, factor, pixels):
    path = tmp_path / f"deep.{suffix}"
    cv2.imwrite(path, pixels.astype(np.uint16) * factor)
    expected = np.broadcast_to(pixels, RGB.shape)
    assert np.array_equal(read_image(path), expected)
    assert np.array_equal(read_window(path, (0, 0, 16, 12), (16, 12), True)[..., ::-1], expected)


def test_floats_up_to_1_fill_the_range():
    grey = RGB[..., 0]
    assert np.array_equal(read_image(Image.fromarray(grey / np.float32(255)))[..., 0], grey)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright(tmp_path, suffix, orientation):
    path = write_image(tmp_path / f"a.{suffix}", (16, 12), orientation)
    with Image.open(path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    assert upright.shape[:2] == ((16, 12) if orientation > 4 else (12, 16))
    assert np.array_equal(read_image(path), upright[..., ::-1])
    assert read_header(path)[:2] == upright.shape[1::-1]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_draft_is_in_register_with_the_full_decoding(tmp_path, orientation):
    y, x = np.mgrid[:409, :601]
    waves = (128 + 60 * np.sin(x / 25) + 60 * np.sin(y / 25)).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(waves).save(tmp_path / "a.jpg", quality=98, exif=exif)
    draft, full = (
        read_window(tmp_path / "a.jpg", (11, 7, 409, 401), (24, 24), draft).astype(int)
        for draft in (True, False)
    )
    assert 0 < np.abs(draft - full).mean() < 1.5


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_whole_file_is_checked_without_decoding(tmp_path, monkeypatch, suffix):
    path = write_image(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: pytest.fail("decoded"))
    monkeypatch.setattr(Image.Image, "load", lambda image: pytest.fail("decoded"))
    assert read_header(path) == (40, 30, False)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("share", [0, 0.01, 0.8])
@pytest.mark.parametrize("read", [read_header, read_image])
def test_a_truncated_file_is_named(tmp_path, suffix, share, read):
    path = write_image(tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(UserError, match=path.name):
        read(path)


def test_data_after_a_photos_end_is_no_damage(tmp_path):
    path = write_image(tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes() + b"a motion photo's video")
    assert read_header(path) == (40, 30, False)


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(UserError, match="limit of 1,000 pixels"):
        read_image(write_image(tmp_path / "a.png"))
