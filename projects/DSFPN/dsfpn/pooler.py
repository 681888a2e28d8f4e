"""RoIAlign on the CPU, where torchvision's has one thread and no vector instructions."""

from typing import Any

import torch
from detectron2.layers import ROIAlign
from detectron2.modeling.poolers import (
    ROIPooler,
    assign_boxes_to_levels,
    convert_boxes_to_pooler_format,
)
from detectron2.structures import Boxes
from torch import Tensor


class PyramidPooler(ROIPooler):
    """A ``ROIPooler`` that pools all levels in one call of our kernel when they are on the CPU."""

    # Convolutions want the result channels-last; a linear layer flattens it channel by channel.
    channels_last: bool

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        if x[0].device.type != "cpu":
            return super().forward(x, box_lists)
        levels = assign_boxes_to_levels(
            box_lists, self.min_level, self.max_level, self.canonical_box_size, self.canonical_level
        )
        rois = convert_boxes_to_pooler_format(box_lists)
        finest = self.level_poolers[0]
        pooled = torch.ops.densedet.roi_align(
            [features.permute(0, 2, 3, 1) for features in x],
            rois.to(torch.promote_types(x[0].dtype, torch.float32)),
            levels.clamp_(0, self.max_level - self.min_level),  # a NaN box has no level
            finest.spatial_scale,
            self.output_size[0],
            finest.sampling_ratio,
            finest.aligned,
            self.channels_last,
        )
        return pooled.permute(0, 3, 1, 2) if self.channels_last else pooled


def accelerate_pooler(pooler: ROIPooler, *, channels_last: bool) -> None:
    """Make ``pooler`` a :class:`PyramidPooler` in place, if it is a stock, square RoIAlign."""
    if (
        type(pooler) is ROIPooler
        and isinstance(pooler.level_poolers[0], ROIAlign)
        and pooler.output_size[0] == pooler.output_size[1]
    ):
        pooler.__class__ = PyramidPooler
        pooler.channels_last = channels_last


@torch.library.register_fake("densedet::roi_align")
def _fake(
    maps: list[Tensor],
    rois: Tensor,
    levels: Tensor,
    scale: float,
    size: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    channels = maps[0].shape[3]
    shape = (size, size, channels) if channels_last else (channels, size, size)
    return maps[0].new_empty(rois.shape[0], *shape)


@torch.library.register_fake("densedet::roi_align_backward")
def _fake_backward(grad: Tensor, maps: list[Tensor], rois: Tensor, *args: Any) -> list[Tensor]:
    return [rois.new_empty(cells.shape) for cells in maps]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, rois, levels, scale, _, sampling_ratio, aligned, ctx.channels_last = inputs
    ctx.options = scale, sampling_ratio, aligned
    ctx.save_for_backward(*maps, rois, levels)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    *maps, rois, levels = ctx.saved_tensors
    grad = grad if ctx.channels_last else grad.permute(0, 2, 3, 1)
    grad_maps = torch.ops.densedet.roi_align_backward(grad, maps, rois, levels, *ctx.options)
    return [grad_map.to(grad.dtype) for grad_map in grad_maps], *[None] * 7


torch.library.register_autograd("densedet::roi_align", _backward, setup_context=_save)
