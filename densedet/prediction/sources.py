"""Turns what users give (files, folders, videos, arrays, PIL images) into frames."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from densedet.data import IMAGE_SUFFIXES, read_image
from densedet.data.images import to_8_bits
from densedet.data.limits import MAX_PIXELS
from densedet.data.locate import walk
from densedet.errors import UserError

VIDEO_SUFFIXES = frozenset(
    {".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
)
# Photos that can't be read. A folder's are taken all the same, so that they are reported.
_UNREADABLE_SUFFIXES = frozenset({".heic", ".heif"})

Source = str | os.PathLike[str] | np.ndarray | Image.Image
ErrorHandler = Callable[[UserError], None]


@dataclass(frozen=True)
class Frame:
    """An image file, a numbered frame of a video file, or bare pixels."""

    path: Path | None = None
    pixels: np.ndarray | None = None
    number: int | None = None

    def read(self) -> np.ndarray:
        """(H, W, 3) BGR."""
        return read_image(str(self.path)) if self.pixels is None else self.pixels


def frames_of(sources: Iterable[Source], on_error: ErrorHandler) -> Iterator[Frame]:
    for source in sources:
        if isinstance(source, np.ndarray):
            yield Frame(pixels=_as_bgr(source))
        elif isinstance(source, Image.Image):
            yield Frame(pixels=read_image(source))
        elif isinstance(source, str | os.PathLike):
            for path in find_files(source):
                yield from _video_frames(path, on_error) if is_video(path) else [Frame(path)]
        else:
            raise UserError(
                f"Expected a path, a BGR array or a PIL image, not a {type(source).__name__}."
            )


def find_files(source: str | os.PathLike[str]) -> list[Path]:
    """A file, or the images and videos anywhere in a folder, in natural order."""
    root = Path(source).expanduser()
    if not root.is_dir():
        return [root]
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES | _UNREADABLE_SUFFIXES
    folders = walk(root, math.inf, _refuse_folder)
    paths = (folder / name for folder, names in folders for name in names)
    found = [path for path in paths if path.suffix.lower() in suffixes]
    if not found:
        raise UserError(f"There are no images or videos in {root}.")
    return sorted(found, key=_natural_order)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def video_timing(path: Path) -> tuple[int, float]:
    """The number of frames, and their rate, that a video states. Either may be 0."""
    capture = _open_video(path)
    count, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    return max(int(count), 0), max(rate, 0.0)


def _refuse_folder(error: OSError) -> None:
    raise UserError(f"{error.filename}: {error.strerror}")


def _as_bgr(array: np.ndarray) -> np.ndarray:
    """Grey, BGR or BGRA pixels of any depth, as their file would be read."""
    pixels = np.atleast_3d(array)
    is_image = array.ndim in (2, 3) and pixels.shape[2] in (1, 3, 4) and array.dtype.kind in "uif"
    if not is_image or not 0 < pixels[..., 0].size <= MAX_PIXELS:
        raise UserError(
            f"An image is a (height, width, 3) BGR array of 1 to {MAX_PIXELS:,} pixels, not "
            f"{array.dtype} of shape {array.shape}."
        )
    pixels = pixels[..., :3] if array.dtype == np.uint8 else to_8_bits(pixels[..., :3])
    # Always a copy, since a camera's next frame may arrive in the same buffer.
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy()


def _video_frames(path: Path, on_error: ErrorHandler) -> Iterator[Frame]:
    capture, count, reached = _open_video(path), 0, 0.0
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # phones store upright video on its side
    while (pixels := capture.read()[1]) is not None:
        reached = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        yield Frame(path, pixels, count)
        count += 1
    stated, rate = video_timing(path)
    if count == 0:
        cause = "not a video that can be read" if path.is_file() else "No such file or directory"
        on_error(UserError(f"{path}: {cause}"))
    # Some formats only state a duration, which the sound may stretch and a varying rate blurs.
    elif max(count, reached * rate + 1) < 0.9 * stated - 2:
        on_error(UserError(f"{path}: the video breaks off after {count} of {stated} frames"))


def _open_video(path: Path) -> cv2.VideoCapture:
    if not path.is_file():
        return cv2.VideoCapture()
    # FFmpeg would take a relative name with a colon for a protocol. OpenCV takes bytes too, and
    # crashes on text that is not valid Unicode.
    return cv2.VideoCapture(os.fsencode(path.absolute()), cv2.CAP_FFMPEG)  # type: ignore[call-overload]


def _natural_order(path: Path) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", path.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
