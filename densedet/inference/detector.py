"""Runs RPSeg or an R-CNN on a stream of images."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.structures import Instances
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .families import family_of
from .masks import RunLengthMasks
from .merging import merge_views
from .streaming import read_ahead
from .views import View, ViewMaker

Source = TypeVar("Source")
Tag = TypeVar("Tag")

# detectron2's anchor generator causes it, and a user can do nothing about it.
warnings.filterwarnings("ignore", "torch.meshgrid", UserWarning)


class Detector:
    """Gives ``Instances`` at each image's own size, on the CPU, with ``RunLengthMasks``.

    Args:
        cfg: the model's config, for the input size and ``TEST.AUG``.
        model: RPSeg or a ``GeneralizedRCNN``. Its training mode is left as it was.
        augment: whether to test at several scales and flipped.
        half: run in half precision where the hardware has it.
        min_score: drop detections below it, before any work on their masks.
        batch_size: images at once; by default as many as suit the device and the input size.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: nn.Module,
        *,
        augment: bool = False,
        half: bool = False,
        min_score: float = 0.0,
        batch_size: int | None = None,
    ) -> None:
        self.model = model.module if isinstance(model, DistributedDataParallel) else model
        self.family = family_of(self.model)
        self.make_views = ViewMaker(cfg, augment)
        self.augment = augment
        self.min_score = min_score
        self.nms_threshold = cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST
        self.limit = cfg.TEST.DETECTIONS_PER_IMAGE
        self.device = next(self.model.parameters()).device
        self.dtype = half_dtype(self.device) if half else None
        self.batch_size = 1 if augment else batch_size or _batch_size(cfg, self.device)

    @property
    def has_masks(self) -> bool:
        return self.family.has_masks

    def stream(
        self, sources: Iterable[Source], load: Callable[[Source], tuple[Tag, np.ndarray | None]]
    ) -> Iterator[tuple[Tag, Instances | None]]:
        """Detect in each source, in order, while threads read the next ones.

        ``load`` gives a tag and a (H, W, 3) BGR image. The tag comes back with the detections, or
        with None where the image was None.
        """

        def prepare(source: Source) -> tuple[Tag, list[View]]:
            tag, image = load(source)
            return tag, [] if image is None else self.make_views(image)

        prepared = read_ahead(prepare, sources, depth=max(self.batch_size, 2))
        while batch := list(islice(prepared, self.batch_size)):
            detections = iter(self.detect([views for _, views in batch if views]))
            for tag, views in batch:
                yield tag, next(detections) if views else None

    def detect(self, images: Sequence[Sequence[View]]) -> list[Instances]:
        """The detections in each image, given its views."""
        with self._inference_mode():
            if self.augment:
                merging = self.nms_threshold, self.limit, self.min_score
                return [merge_views(self.family, views, *merging) for views in images]
            found = self._run([view for (view,) in images])
        return [self._finish(detections) for detections in found]

    def _run(self, views: Sequence[View]) -> list[Instances]:
        # The network sees the padding, so only views that pad to one size may share a batch.
        stride = max(self.family.model.backbone.size_divisibility, 1)
        groups = defaultdict(list)
        for index, view in enumerate(views):
            groups[tuple(-(-side // stride) for side in view.pixels.shape[1:])].append(index)
        found: dict[int, Instances] = {}
        for group in groups.values():
            found.update(zip(group, self.family.run([views[i] for i in group]), strict=True))
        return [found[index] for index in range(len(views))]

    def _finish(self, found: Instances) -> Instances:
        found = found[found.pred_boxes.nonempty() & (found.scores >= self.min_score)]
        if self.has_masks:
            windows = self.family.windows(found)
            found.pred_masks = RunLengthMasks.from_windows(windows, found.image_size)
        return found

    @contextmanager
    def _inference_mode(self) -> Iterator[None]:
        precision = torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None)
        mode = inference_context(self.model) if self.model.training else nullcontext()
        with mode, torch.no_grad(), precision:
            yield


def half_dtype(device: torch.device) -> torch.dtype | None:
    """The half precision that a device computes in natively, if any."""
    if device.type == "cuda":
        return torch.float16
    # Emulated bfloat16 is many times slower than float32.
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if device.type == "cpu" and native else None


def _batch_size(cfg: CfgNode, device: torch.device) -> int:
    """A CPU gains from batches only while the images are small."""
    if device.type != "cpu":
        return 8
    return min(max(512**2 // (cfg.INPUT.MIN_SIZE_TEST or 512) ** 2, 1), 4)
