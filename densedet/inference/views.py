"""The resized and mirrored copies of an image that the network sees."""

from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.data import transforms as T
from torch import Tensor

from densedet.config import is_explicit
from densedet.errors import UserError


@dataclass(frozen=True)
class View:
    """A network input, (C, h, w), made from an image of ``image_size``."""

    pixels: Tensor
    image_size: tuple[int, int]
    flipped: bool = False


class ViewMaker:
    """Resizes as ``DefaultPredictor`` does, or to every scale and flip of ``TEST.AUG``."""

    def __init__(self, cfg: CfgNode, augment: bool) -> None:
        scales = _scales(cfg) if augment else [(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)]
        self.resizes = [T.ResizeShortestEdge([size, size], limit) for size, limit in scales]
        # A model that never saw a mirrored image is shown one only at the user's word.
        may_flip = cfg.INPUT.RANDOM_FLIP == "horizontal" or is_explicit(cfg, "TEST.AUG.FLIP")
        self.flip = augment and cfg.TEST.AUG.FLIP and may_flip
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


def _scales(cfg: CfgNode) -> list[tuple[int, int]]:
    """Each scale's shorter side, and the limit on its longer one."""
    sizes, limit = list(cfg.TEST.AUG.MIN_SIZES), cfg.TEST.AUG.MAX_SIZE
    own_size, stock = cfg.INPUT.MIN_SIZE_TEST, get_cfg()
    if not sizes:
        raise UserError("TEST.AUG.MIN_SIZES is empty. Give it the sizes to test at.")
    if sizes != list(stock.TEST.AUG.MIN_SIZES):
        return [(size, limit) for size in sizes]
    # detectron2's sizes surround its 800 pixels, and would ruin a model trained at 256.
    sizes = [round(size * own_size / stock.INPUT.MIN_SIZE_TEST) for size in sizes]
    by_longer_side = own_size >= cfg.INPUT.MAX_SIZE_TEST
    return [(size, min(size, limit) if by_longer_side else limit) for size in sizes]
