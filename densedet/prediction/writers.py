"""The files that ``densedet predict`` always writes. Each is whole after every image."""

import csv
import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from densedet.visualization import Style

from .result import Prediction
from .sources import video_timing

# For videos that state no rate.
_USUAL_FRAME_RATE = 25.0


class Item(NamedTuple):
    """A prediction, with its image's id, its file, and that file's stem in the output folder."""

    prediction: Prediction
    image_id: int
    path: Path
    stem: str


class Writer:
    """Writes the file or folder ``name`` in the output folder, an image at a time."""

    name: str

    def open(self, folder: Path) -> None:
        self.path = folder / self.name

    def add(self, item: Item) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Finish the output, at the end of a run or after an interruption."""

    def place(self, name: str) -> Path:
        """A path in this writer's folder that is ready to be written."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # Writing through a link would change the file that it leads to.
        path.unlink(missing_ok=True)
        return path


class JsonList:
    """A file that holds a valid JSON list after every addition."""

    def __init__(self, path: Path, before: str = "", after: str = "") -> None:
        self._path, self._is_empty = path, True
        self._tail = f"\n]{after}\n".encode()
        self._end = path.write_bytes(f"{before}[".encode() + self._tail) - len(self._tail)

    def extend(self, values: list[Any]) -> None:
        if values:
            text = ("\n" if self._is_empty else ",\n") + ",\n".join(map(json.dumps, values))
            self._replace_tail(text.encode(), self._tail)
            self._end, self._is_empty = self._end + len(text), False

    def finish(self, after: str) -> None:
        """Change what follows the list."""
        self._replace_tail(b"", f"\n]{after}\n".encode())

    def _replace_tail(self, text: bytes, tail: bytes) -> None:
        try:
            self._write(text + tail)
        except OSError:  # a full disk, which still has room for what was there before
            self._write(self._tail)
            raise

    def _write(self, content: bytes) -> None:
        with open(self._path, "r+b") as file:
            file.seek(self._end)
            file.write(content)
            file.truncate()


class ResultsWriter(Writer):
    """COCO results. Each also names its file, since the ids are the run's own."""

    name = "predictions.json"

    def open(self, folder: Path) -> None:
        super().open(folder)
        self._list = JsonList(self.path)

    def add(self, item: Item) -> None:
        origin: dict[str, Any] = {"file_name": str(item.path)}
        if item.prediction.frame is not None:
            origin["frame"] = item.prediction.frame
        self._list.extend([result | origin for result in item.prediction.to_coco(item.image_id)])


class TableWriter(Writer):
    """One row for each object."""

    name = "objects.csv"
    columns = ("file", "frame", "image_id", "class", "score", "x", "y", "width", "height", "area")

    def open(self, folder: Path) -> None:
        super().open(folder)
        self._write("w", [self.columns])

    def add(self, item: Item) -> None:
        prediction = item.prediction
        origin = _as_text(str(item.path)), prediction.frame, item.image_id
        objects = zip(prediction.names, prediction.to_coco(), prediction.areas, strict=True)
        rows = []
        for name, result, area in objects:
            sizes = [round(value, 2) for value in (*result["bbox"], area)]
            rows.append((*origin, _as_text(name), round(result["score"], 4), *sizes))
        self._write("a", rows)

    def _write(self, mode: str, rows: list[Any]) -> None:
        with open(self.path, mode, encoding="utf-8", errors="backslashreplace", newline="") as file:
            csv.writer(file).writerows(rows)


class PictureWriter(Writer):
    """A JPEG for each image, and an MP4 for each video."""

    name = "pictures"

    def __init__(self, style: Style) -> None:
        self._style = style
        # An object's place in the list changes from frame to frame, and its colour would flicker.
        self._video_style = replace(style, colors="class")
        self._video = cv2.VideoWriter()

    def add(self, item: Item) -> None:
        prediction = item.prediction
        if prediction.frame is None:
            prediction.save(self.place(f"{item.stem}.jpg"), **asdict(self._style))
            return
        picture = prediction.draw(**asdict(self._video_style))
        # The codec would cut an odd side short.
        picture = np.pad(picture, [(0, side % 2) for side in picture.shape[:2]] + [(0, 0)], "edge")
        if prediction.frame == 0:
            self._start_video(item, picture)
        self._video.write(picture)

    def close(self) -> None:
        self._video.release()

    def _start_video(self, item: Item, picture: np.ndarray) -> None:
        self.close()
        path = self.place(f"{item.stem}.mp4").absolute()
        rate = video_timing(item.path)[1] or _USUAL_FRAME_RATE
        codec, size = cv2.VideoWriter.fourcc(*"mp4v"), picture.shape[1::-1]
        if not self._video.open(os.fsencode(path), cv2.CAP_FFMPEG, codec, rate, size):  # type: ignore[call-overload]
            raise OSError(f"OpenCV could not start the video {path}. Try --no-pictures.")


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that looks like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
