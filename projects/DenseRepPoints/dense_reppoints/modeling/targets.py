"""A batch's ground truth as flat tensors.

G: objects in the batch   P: positive cells   n: points in a set
"""

from collections.abc import Sequence

import torch
from detectron2.structures import Instances
from torch import Tensor

from densedet_common import CroppedMasks

from ..forms import Form


class Targets:
    """The objects of all images, image after image.

    Masks are rasterised and sampled on the CPU, each inside its own window, and reach the device
    in one copy. Nothing here waits for the device.

    Args:
        instances: each image's ``gt_boxes``, ``gt_classes`` and, if it has them, ``gt_masks``.
        form: samples the target points; None for boxes alone.
        pixel_sizes: for each image; zero, or how far a box's far side lies short of its true edge
            in the authors' coordinates.

    Attributes:
        counts: objects in each image.
        boxes, classes, has_mask: (G, 4), (G,) and (G,).
        points: (G, n, 2), meaningless where ``has_mask`` is false.
    """

    def __init__(
        self,
        instances: Sequence[Instances],
        form: Form | None,
        pixel_sizes: Sequence[float],
        device: torch.device,
    ) -> None:
        def upload(*parts: Tensor) -> Tensor:
            return torch.cat(parts).to(device, non_blocking=True)

        self.counts = [len(image) for image in instances]
        sizes = [
            (*image.image_size[::-1], p) for image, p in zip(instances, pixel_sizes, strict=True)
        ]
        per_object = upload(
            torch.tensor(sizes).float().repeat_interleave(torch.tensor(self.counts), 0)
        )
        self._last_pixel, pixel = per_object[:, :2] - 1, per_object[:, 2:]
        low, high = upload(*(image.gt_boxes.tensor for image in instances)).chunk(2, 1)
        self.boxes = torch.cat([low, (high - pixel).maximum(low)], 1)
        self.classes = upload(*(image.gt_classes for image in instances))
        self.has_mask = torch.zeros_like(self.classes, dtype=torch.bool)
        if form is None:
            return

        masks = [_masks_of(image) for image in instances]
        self._shift = pixel[:, None] / 2
        self.has_mask = upload(*(some.nonempty() for some in masks))
        self.points = upload(*(form.sample(some) for some in masks)) - self._shift
        crops = [crop for some in masks for crop in some.crops]
        self._origins = upload(*(some.origins for some in masks))
        self._sizes = upload(torch.tensor([crop.shape[::-1] for crop in crops]).view(-1, 2).long())
        self._starts = self._sizes.prod(1).cumsum(0) - self._sizes.prod(1)
        # A last, background pixel answers for all that lies outside the windows.
        self._pixels = upload(*(crop.flatten() for crop in crops), torch.tensor([False]))

    def on_mask(self, objects: Tensor, points: Tensor) -> Tensor:
        """Whether (P, n, 2) points, clamped to the image, lie on the masks of (P,) objects."""
        pixels = (points + self._shift[objects]).clamp(min=0)
        pixels = pixels.minimum(self._last_pixel[objects, None]).long()
        x, y = (pixels - self._origins[objects, None]).unbind(-1)
        width, height = self._sizes[objects, None].unbind(-1)
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        return self._pixels[torch.where(inside, self._starts[objects, None] + y * width + x, -1)]


def _masks_of(instances: Instances) -> CroppedMasks:
    if instances.has("gt_masks"):
        return CroppedMasks.from_masks(instances.gt_masks, instances.image_size)
    empty = [torch.zeros(0, 0, dtype=torch.bool)] * len(instances)
    return CroppedMasks(empty, torch.zeros(len(instances), 2), instances.image_size)
