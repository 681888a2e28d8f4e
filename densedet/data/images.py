"""Reads images, for training and prediction alike: upright, with three channels of 8 bits."""

import base64
import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import ExifTags, Image
from torch.nn import functional as F

from densedet.errors import UserError

from .labels import read_json
from .limits import MAX_PIXELS

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo"}
    | {".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Pillow goes by a file's content, and would hand some other formats to outside programs.
_FORMATS = sorted(
    {name for suffix, name in Image.registered_extensions().items() if suffix in IMAGE_SUFFIXES}
    & set(Image.OPEN)
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
# A draft keeps this much more than the result's resolution, which keeps the result as sharp.
_SPARE_DETAIL = 1.5

ImagePath = str | os.PathLike[str]


class Header(NamedTuple):
    """An image's upright size, and whether its EXIF orientation swaps the stored sides."""

    width: int
    height: int
    turned: bool


def read_image(source: ImagePath | Image.Image) -> np.ndarray:
    """A file or a PIL image as a (H, W, 3) BGR array of uint8, turned as its EXIF data says.

    Raises:
        UserError: if the file is missing, damaged or too large.
    """
    if isinstance(source, Image.Image):
        return cv2.cvtColor(np.asarray(_upright_rgb(source)), cv2.COLOR_RGB2BGR)
    with _open(source) as image:
        return read_image(image)


def read_window(
    path: ImagePath, window: tuple[int, int, int, int], size: tuple[int, int], quick: bool = False
) -> np.ndarray:
    """Part of an upright image as RGB, resampled as detectron2's ``ResizeTransform`` does.

    Args:
        window: (x0, y0, x1, y1).
        size: the result's (width, height).
        quick: take shortcuts that move a photo's pixels by under one grey level on average.
    """
    with _open(path) as image:
        orientation, (width, height, _) = _orientation(image), _header(image)
        reduction = min((window[2] - window[0]) / size[0], (window[3] - window[1]) / size[1])
        scale = _draft(image, reduction) if quick else 1
        rgb = _upright_rgb(image)
        if quick and scale == 1:
            x0, y0, x1, y1 = window
            return _resize(np.array(rgb)[y0:y1, x0:x1], size)
        # A draft's last stored row and column are fractions, and a turn may bring them first.
        x = rgb.width - width * scale if orientation in (2, 3, 6, 7) else 0
        y = rgb.height - height * scale if orientation in (3, 4, 7, 8) else 0
        left, top, right, bottom = (edge * scale for edge in window)
        box = x + left, y + top, x + right, y + bottom
        return np.asarray(rgb.resize(size, Image.Resampling.BILINEAR, box))


def read_header(path: ImagePath) -> Header:
    """An image's size, after a check that the file is whole. A usual file is not decoded."""
    with _open(path) as image:
        header = _header(image)
        if not _ends_properly(image):
            # Cameras append videos and maker's data to their photos, so only decoding can tell.
            image.draft(None, (1, 1))
            image.load()
        return header


@contextmanager
def _open(path: ImagePath) -> Iterator[Image.Image]:
    too_large = UserError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with Image.open(_source(path), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise UserError(f"{path}: not an image in a known format") from None
    except (OSError, SyntaxError, ValueError, struct.error, cv2.error) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _source(path: ImagePath) -> str | io.BytesIO:
    name = os.fspath(path)
    if name.lower().endswith(".json"):  # a LabelMe file holds a copy of its image
        document = read_json(Path(name))
        text = document.get("imageData") if isinstance(document, dict) else None
        return io.BytesIO(base64.b64decode(str(text or "")))
    return name


def _draft(image: Image.Image, reduction: float) -> float:
    """Let a JPEG decoder skip detail that is too fine to be kept. Returns the scale it will use."""
    factor, width = int(reduction / _SPARE_DETAIL), image.width
    if factor < 2:
        return 1
    drafted = image.draft(None, (max(width // factor, 1), max(image.height // factor, 1)))
    return drafted[1][2] / width if drafted else 1


def _resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Pillow's bilinear filter, which PyTorch has vectorised."""
    # The fast kernel needs channels-last strides, which a batch axis added by NumPy would lack.
    batch = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    resized = F.interpolate(batch, size[::-1], mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy()


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    # The base class's method, since the PNG class's decodes the pixels to look behind them.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _header(image: Image.Image) -> Header:
    if _orientation(image) in (5, 6, 7, 8):
        return Header(image.height, image.width, True)
    return Header(image.width, image.height, False)


def _ends_properly(image: Image.Image) -> bool:
    if image.format in ("WEBP", "AVIF"):  # their decoders look the file over on opening
        return True
    file = image.fp  # type: ignore[attr-defined]
    size = file.seek(0, os.SEEK_END)
    if marker := _END_MARKERS.get(image.format or ""):
        file.seek(-len(marker), os.SEEK_END)
        return file.read() == marker
    if image.format == "BMP":
        file.seek(2)
        return 0 < int.from_bytes(file.read(4), "little") <= size
    if image.format == "TIFF":
        tags, tag = image.tag_v2, ExifTags.Base  # type: ignore[attr-defined]
        starts = tags.get(tag.StripOffsets) or tags.get(tag.TileOffsets, ())
        lengths = tags.get(tag.StripByteCounts) or tags.get(tag.TileByteCounts, ())
        return 0 < max(map(sum, zip(starts, lengths, strict=False)), default=0) <= size
    return False


def _upright_rgb(image: Image.Image) -> Image.Image:
    turn = _UPRIGHT.get(_orientation(image))
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    elif _has_deep_colour(image):
        encoded = np.fromfile(image.filename, np.uint8)  # type: ignore[attr-defined]
        # OpenCV, like Pillow, turns a TIFF whatever it is told.
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        if (pixels := cv2.imdecode(encoded, flags)) is None:
            raise OSError("the image is damaged")
        image = Image.fromarray(to_8_bits(pixels[..., ::-1]))
    elif image.mode == "P":  # Pillow warns when a palette's transparency goes in one step
        image = image.convert("RGBA")
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _has_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow would keep only the high bytes, which are nearly black in 12-bit data."""
    tiles = getattr(image, "tile", None)
    return bool(tiles and getattr(image, "filename", None) and ";16" in str(tiles[0][3]))


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale by the depth in use: the least of 8, 10, 12, ... bits that holds the pixels."""
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    if pixels.min() < 0:
        pixels = pixels.astype(np.float32) - pixels.min()
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        return np.rint(pixels * 255).astype(np.uint8)
    bits = max(8, int(pixels.max()).bit_length())
    return (pixels // 2 ** (bits + bits % 2 - 8)).astype(np.uint8)
