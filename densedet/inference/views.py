"""The resized and mirrored copies of an image that the network sees."""

from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.data import transforms as T
from torch import Tensor


@dataclass(frozen=True)
class View:
    """A network input, (C, h, w), made from an image of ``image_size``."""

    pixels: Tensor
    image_size: tuple[int, int]
    flipped: bool = False


class ViewMaker:
    """Resizes as ``DefaultPredictor`` does, or to every scale and flip of ``TEST.AUG``."""

    def __init__(self, cfg: CfgNode, augment: bool) -> None:
        sizes, max_size = _scales(cfg) if augment else _single_scale(cfg)
        self.resizes = [T.ResizeShortestEdge([size, size], max_size) for size in sizes]
        self.flip = augment and cfg.TEST.AUG.FLIP
        self.channels = [2, 1, 0] if cfg.INPUT.FORMAT == "RGB" else [0, 1, 2]

    def __call__(self, image: np.ndarray) -> list[View]:
        """The views of a (H, W, 3) BGR image."""
        size = image.shape[0], image.shape[1]
        views = []
        for resize in self.resizes:
            plan = resize.get_transform(image)
            if isinstance(plan, T.ResizeTransform):  # a thin strip's short side rounds to 0
                plan = T.ResizeTransform(*size, max(plan.new_h, 1), max(plan.new_w, 1))
            resized = plan.apply_image(image)
            pixels = torch.from_numpy(resized.transpose(2, 0, 1)[self.channels])
            views.append(View(pixels, size))
            if self.flip:
                views.append(View(pixels.flip(2), size, flipped=True))
        return views


def _single_scale(cfg: CfgNode) -> tuple[list[int], int]:
    return [cfg.INPUT.MIN_SIZE_TEST], cfg.INPUT.MAX_SIZE_TEST


def _scales(cfg: CfgNode) -> tuple[list[int], int]:
    sizes, stock = list(cfg.TEST.AUG.MIN_SIZES), get_cfg()
    if sizes == list(stock.TEST.AUG.MIN_SIZES):
        # detectron2's sizes surround its 800 pixels, and would ruin a model trained at 256.
        ratio = cfg.INPUT.MIN_SIZE_TEST / stock.INPUT.MIN_SIZE_TEST
        sizes = [round(size * ratio) for size in sizes]
    return sizes, cfg.TEST.AUG.MAX_SIZE
