"""The Python interface to a trained model."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from PIL import Image

from densedet.checkpoint import Description, StrPath, load_model, read_description
from densedet.config import get_config, is_explicit, merge, own_copy, pair_up, suggest_learned
from densedet.engine.derive import derive_detection_limit
from densedet.errors import UserError
from densedet.inference import Classes, Detector

from .result import Prediction
from .sources import ErrorHandler, Frame, Source, frames_of

# For checkpoints that were never validated.
_USUAL_THRESHOLD = 0.5
# A stream's result keeps a file's pixels up to this size, which saves reading it again to draw.
_KEPT_BYTES = 2**23
_THRESHOLD_KEY = "MODEL.ROI_HEADS.SCORE_THRESH_TEST"


class Predictor:
    """Finds objects with an RPSeg or DSFPN checkpoint.

    Args:
        checkpoint: a file from ``densedet train``; another trainer's, with ``config_file``; or a
            config with ``MODEL.WEIGHTS`` set.
        half: run in half precision where the hardware has it.
        score_threshold: by default, the one of best F1 on the checkpoint's validation set.
        augment: test at several scales and flipped. By default, ``TEST.AUG.ENABLED``.
        batch_size: images at once. By default, what suits the device and the input size.
        opts: config keys and values in turn, such as ``["MODEL.DEVICE", "cpu"]``.
    """

    def __init__(
        self,
        checkpoint: StrPath | CfgNode,
        half: bool = False,
        score_threshold: float | None = None,
        *,
        augment: bool | None = None,
        batch_size: int | None = None,
        config_file: StrPath | None = None,
        opts: Sequence[Any] = (),
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"The batch size must be at least 1, not {batch_size}.")
        cfg = self.cfg = _config(checkpoint, config_file, opts)
        description = read_description(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
        if description:
            suggest_learned(cfg, description)
        derive_detection_limit(cfg, [])  # an R-CNN finds no more objects than it has proposals
        self.classes = _classes(cfg, description)
        self._threshold = _threshold(score_threshold, cfg, description)
        augment = cfg.TEST.AUG.ENABLED if augment is None else augment
        # The network then spends nothing on the rest. With several views, the rest still vote.
        lowest = cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST if augment else 1.0
        merge(cfg, {_THRESHOLD_KEY: min(self._threshold, lowest)})
        self.model = load_model(cfg)
        self._detector = Detector(
            cfg,
            self.model,
            augment=augment,
            half=half,
            min_score=self._threshold,
            batch_size=batch_size,
        )

    @property
    def score_threshold(self) -> float:
        return self._threshold

    def __call__(self, source: Source | Iterable[Source]) -> Any:
        """A :class:`Prediction` for an image, and a list for a folder or a list.

        An image is a path, a BGR array or a PIL image.
        """
        is_folder = isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()
        frames = map(_refuse_video, frames_of(_as_many(source), _raise))
        if _is_one(source) and not is_folder:
            (result,) = self._predict(frames, _raise, kept_bytes=math.inf)
            return result
        return list(self._predict(frames, _raise, kept_bytes=0))

    def stream(
        self, source: Source | Iterable[Source], on_error: ErrorHandler | None = None
    ) -> Iterator[Prediction]:
        """A :class:`Prediction` for each image and each frame of video, in bounded memory.

        Args:
            on_error: is given the error of each unreadable file, which is then skipped.
        """
        on_error = on_error or _raise
        return self._predict(frames_of(_as_many(source), on_error), on_error, _KEPT_BYTES)

    def _predict(
        self, frames: Iterable[Frame], on_error: ErrorHandler, kept_bytes: float
    ) -> Iterator[Prediction]:
        def load(frame: Frame) -> tuple[Frame | UserError, np.ndarray | None]:
            try:
                pixels = frame.read()
            except UserError as error:
                return error, None
            return replace(frame, pixels=pixels) if pixels.nbytes <= kept_bytes else frame, pixels

        for frame, detections in self._detector.stream(frames, load):
            if isinstance(frame, UserError):
                on_error(frame)
            else:
                yield Prediction(frame, detections, self.classes)


def _is_one(source: object) -> bool:
    if isinstance(source, np.ndarray):
        return source.ndim != 4
    return isinstance(source, str | os.PathLike | Image.Image) or not isinstance(source, Iterable)


def _as_many(source: Any) -> Iterable[Source]:
    return [source] if _is_one(source) else source


def _refuse_video(frame: Frame) -> Frame:
    if frame.number is not None:
        raise UserError(
            f"{frame.path} is a video, whose frames may not all fit in memory. Loop over "
            "predictor.stream(...) instead."
        )
    return frame


def _raise(error: UserError) -> None:
    raise error


def _config(
    checkpoint: StrPath | CfgNode, config_file: StrPath | None, opts: Sequence[Any]
) -> CfgNode:
    if isinstance(checkpoint, CfgNode):
        cfg = own_copy(checkpoint)
        merge(cfg, pair_up(opts))
        return cfg
    path = os.path.expanduser(checkpoint)
    return get_config(config_file or path, ["MODEL.WEIGHTS", path, *opts])


def _classes(cfg: CfgNode, description: Description | None) -> Classes:
    if description is not None:
        return Classes(description.class_names, description.category_ids)
    return Classes.of_model(cfg) or Classes.numbered(cfg.MODEL.ROI_HEADS.NUM_CLASSES)


def _threshold(given: float | None, cfg: CfgNode, description: Description | None) -> float:
    if given is None:
        configured = cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST
        best = description.score_threshold if description else None
        given = configured if is_explicit(cfg, _THRESHOLD_KEY) else best or _USUAL_THRESHOLD
    if not 0 <= given <= 1:
        raise UserError(f"The score threshold must lie between 0 and 1, not {given}.")
    return float(given)
