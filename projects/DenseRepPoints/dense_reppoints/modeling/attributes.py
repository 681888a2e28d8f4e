"""Equation 4: each point's attribute, which is whether it lies on the object.

A module takes the dense outputs, the refiner's ``FieldFeatures``, S rows and their point sets. It
returns (S, n) logits and the (S, n, 2) pixels whose labels they predict. No gradient reaches the
points.
"""

import torch
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ..ops import flatten_maps, sample_linear
from ._options import choose
from .cells import min_max_box
from .layers import conv3x3, linear, tower, upsample
from .outputs import DenseOutputs, PointSets
from .refinement import FieldFeatures

_DETAIL_CHANNELS = 32


class PerPointAttributes(nn.Module):
    """The paper's shared attribute maps: point i reads map i before it moves."""

    def __init__(self, channels: int, num_points: int) -> None:
        super().__init__()
        self.predictor = linear(channels, num_points)

    def forward(
        self, dense: DenseOutputs, features: FieldFeatures, rows: Tensor, sets: PointSets
    ) -> tuple[Tensor, Tensor]:
        points = sets.initial.detach() / dense.cells.stride[rows, None, None]
        weight, bias = self.predictor.weight[:, None], self.predictor.bias[:, None]
        return features.read(weight, bias, points).squeeze(2), sets.refined.detach()


class PositionSensitiveMaps(nn.Module):
    """A map for each bin of an object's box, which is what tells overlapping objects apart."""

    def __init__(self, channels: int, bins: int) -> None:
        super().__init__()
        self.bins = bins
        self.predictor = linear(channels, bins * bins)

    def forward(self, features: Tensor, index: Tensor, points: Tensor, scale: Tensor) -> Tensor:
        """Read set s from ``features[index[s]]`` at ``points * scale``: (S, n) logits."""
        low, high = min_max_box(points)[:, None].chunk(2, -1)
        position = (points - low) / (high - low).clamp(min=1e-6)
        column, row = (position * self.bins).long().clamp(0, self.bins - 1).unbind(-1)
        bins = row * self.bins + column
        weight, bias = self.predictor.weight[:, None], self.predictor.bias
        logits = sample_linear(*flatten_maps(features, index), points * scale, weight, bins)
        return logits.squeeze(2) + bias.index_select(0, bins.flatten()).view_as(bins)


class PerLevelAttributes(nn.Module):
    """The released model's: each level has maps of its own, at the finest level's resolution."""

    def __init__(self, channels: int, num_convs: int, bins: int) -> None:
        super().__init__()
        self.tower = tower(channels, num_convs)
        self.fuse = conv3x3(channels, relu=False)
        self.conv = conv3x3(channels)
        self.maps = PositionSensitiveMaps(channels, bins)

    def forward(
        self, dense: DenseOutputs, features: FieldFeatures, rows: Tensor, sets: PointSets
    ) -> tuple[Tensor, Tensor]:
        cells, finest = dense.cells, self.tower(dense.pyramid[0])
        levels = cells.levels_of(rows)
        fused = [
            upsample(self.tower(dense.pyramid[level]), 2**level, finest) if level else finest
            for level in levels
        ]
        maps = torch.cat([self.conv(self.fuse(level + finest)) for level in fused])
        slot = torch.bucketize(cells.level[rows], rows.new_tensor(levels))
        index = slot * cells.batch + cells.image[rows]

        points = (sets.initial if self.training else sets.refined).detach()
        scale = points.new_tensor(1 / cells.strides[0])
        if dense.authors_geometry:
            # Their code lines up the maps' last cells, so the scale depends on the padding.
            last = (cells.maps[:, [2, 1]] - 1).clamp(min=1)
            scale = (last[0] / last[rows] / cells.stride[rows, None])[:, None]
        return self.maps(maps, index, points, scale), points


class DetailMaps(nn.Module):
    """Narrow maps on a bottom-up feature finer than the pyramid, whose logits sharpen its edges."""

    def __init__(self, in_feature: str, shape: ShapeSpec, channels: int, bins: int) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.stride = shape.stride
        width = _DETAIL_CHANNELS
        self.lateral = Conv2d(shape.channels, width, 1, bias=False, norm=nn.GroupNorm(8, width))
        self.reduce = Conv2d(channels, width, 1)
        self.conv = Conv2d(
            width, width, 3, padding=1, bias=False, norm=nn.GroupNorm(8, width), activation=F.relu_
        )
        self.maps = PositionSensitiveMaps(width, bins)

    def forward(self, dense: DenseOutputs, coarse: Tensor, index: Tensor, points: Tensor) -> Tensor:
        fine = self.lateral(dense.features[self.in_feature])
        fine = fine + upsample(self.reduce(coarse), dense.cells.strides[0] / self.stride, fine)
        return self.maps(self.conv(fine.relu_()), index, points, points.new_tensor(1 / self.stride))


class FusedAttributes(nn.Module):
    """One set of maps for all levels, on the fused map, trained and read at the refined points."""

    def __init__(self, channels: int, bins: int, detail: DetailMaps | None = None) -> None:
        super().__init__()
        self.maps = PositionSensitiveMaps(channels, bins)
        self.detail = detail

    def forward(
        self, dense: DenseOutputs, features: FieldFeatures, rows: Tensor, sets: PointSets
    ) -> tuple[Tensor, Tensor]:
        assert dense.fused is not None, "The head has no fusion module."
        fused, index, points = dense.fused, dense.cells.image[rows], sets.refined.detach()
        logits = self.maps(fused, index, points, points.new_tensor(1 / dense.cells.strides[0]))
        if self.detail is not None:
            logits = logits + self.detail(dense, fused, index, points)
        return logits, points


def build_attributes(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> nn.Module:
    keys, detail = cfg.MODEL.RPSEG.ATTRIBUTES, None
    channels = input_shape[cfg.MODEL.RPSEG.IN_FEATURES[0]].channels
    if keys.DETAIL and keys.NAME == "fused":
        shape = choose("ATTRIBUTES.DETAIL", keys.DETAIL, input_shape)
        detail = DetailMaps(keys.DETAIL, shape, channels, keys.BINS)
    builders = {
        "per_point": lambda: PerPointAttributes(channels, cfg.MODEL.RPSEG.NUM_POINTS),
        "per_level": lambda: PerLevelAttributes(channels, keys.NUM_CONVS, keys.BINS),
        "fused": lambda: FusedAttributes(channels, keys.BINS, detail),
    }
    return choose("ATTRIBUTES.NAME", keys.NAME, builders)()
