"""RPSeg's head (section 4.3, Figure 6), which computes only what is read.

:meth:`RPSegHead.forward` gives the features and the class logits, which need only a few points at
every cell. Whole point sets, their refinement and their attributes come from
:meth:`RPSegHead.point_sets`, for the positives in training and for the candidates in inference.
"""

from itertools import pairwise
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ..forms import Form, build_form
from ._options import choose
from .attributes import build_attributes
from .cells import Cells, min_max_box
from .classification import ClassContext, PointClassifier, pooled_indices
from .layers import SLICE_SIZE, PointLinear, PyramidFusion, conv3x3, tower
from .outputs import DenseOutputs, PointSets
from .refinement import DeformableOffsets, FusedOffsetFields, SharedOffsetFields

# Before training, a cell's points spread this many cells to each side of it.
_TEMPLATE_RADIUS = 2.0


class RPSegHead(nn.Module):
    template: Tensor
    pooled: Tensor

    @configurable
    def __init__(
        self,
        *,
        input_shape: dict[str, ShapeSpec],
        form: Form,
        num_convs: int,
        pooled: Tensor,
        classifier: PointClassifier,
        refiner: nn.Module,
        attributes: nn.Module | None = None,
        context: ClassContext | None = None,
        fusion: PyramidFusion | None = None,
        point_gradient_scale: float = 0.1,
    ) -> None:
        """
        Args:
            input_shape: the pyramid's levels, finest first, each half the size of the one before.
            form: gives the number of points and their layout.
            num_convs: the depth of the point tower.
            pooled: indices of the points that ``classifier`` reads.
            refiner, attributes: see ``refinement.py`` and ``attributes.py``.
            context: adds to the classifier's logits.
            fusion: makes the fused map, for a refiner or attributes that read it.
            point_gradient_scale: weakens the gradient that later steps pass to the initial points.
        """
        super().__init__()
        self.in_features = list(input_shape)
        self.strides = [shape.stride for shape in input_shape.values()]
        if len(self.strides) < 2 or any(b != 2 * a for a, b in pairwise(self.strides)):
            raise ValueError(
                f"RPSeg needs two or more consecutive levels, finest first, not {self.in_features}."
            )
        self.form = form
        self.point_gradient_scale = point_gradient_scale
        channels = input_shape[self.in_features[0]].channels
        self.point_tower = tower(channels, num_convs)
        self.initial_conv = conv3x3(channels)
        self.initial_predictor = PointLinear(channels, form.num_points)
        self.classifier = classifier
        self.context = context
        self.fusion = fusion
        self.refiner = refiner
        self.attributes = attributes
        self.register_buffer("template", form.template() * _TEMPLATE_RADIUS, persistent=False)
        self.register_buffer("pooled", pooled, persistent=False)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], form: Form | None
    ) -> dict[str, Any]:
        keys, num_classes = cfg.MODEL.RPSEG, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        levels = {name: choose("IN_FEATURES", name, input_shape) for name in keys.IN_FEATURES}
        channels, n = levels[keys.IN_FEATURES[0]].channels, keys.NUM_POINTS
        heads = {
            "efficient": (SharedOffsetFields, keys.NUM_GROUPS),
            "base": (DeformableOffsets, n),
            "fused": (FusedOffsetFields, keys.NUM_GROUPS),
        }
        refiner, num_groups = choose("HEAD", keys.HEAD, heads)
        context = None
        if keys.CLASS_CONTEXT:
            shape = choose("CLASS_CONTEXT", keys.CLASS_CONTEXT, input_shape)
            context = ClassContext(keys.CLASS_CONTEXT, shape, num_classes)
        scored = form is not None and form.has_attributes
        fused = keys.HEAD == "fused" or (scored and keys.ATTRIBUTES.NAME == "fused")
        return {
            "input_shape": levels,
            # Points that only learn boxes start and move as any unorganized set does.
            "form": form or build_form("foreground", n),
            "num_convs": keys.NUM_CONVS,
            "pooled": pooled_indices(n, num_groups, keys.POINTS_PER_GROUP),
            "classifier": PointClassifier(channels, keys.NUM_CONVS, num_groups, num_classes),
            "refiner": refiner(channels, n),
            "attributes": build_attributes(cfg, input_shape) if scored else None,
            "context": context,
            "fusion": PyramidFusion(channels, keys.NUM_CONVS) if fused else None,
            "point_gradient_scale": keys.POINT_GRADIENT_SCALE,
        }

    def forward(self, features: dict[str, Tensor], authors_geometry: bool = False) -> DenseOutputs:
        pyramid = [features[name] for name in self.in_features]
        cells = Cells(pyramid, self.strides)
        point_features = [self.point_tower(level) for level in pyramid]
        initial_features = cells.flatten([self.initial_conv(level) for level in point_features])
        points = self._weaken(self._points(initial_features, cells.xy, self.pooled))
        logits = self.classifier(pyramid, cells, points).to(points.dtype)
        if self.context is not None:
            logits = logits + self.context(features, cells)
        return DenseOutputs(
            cells,
            features,
            pyramid,
            point_features,
            None if self.fusion is None else self.fusion(pyramid),
            initial_features,
            points,
            logits,
            authors_geometry,
        )

    def initial_points(self, dense: DenseOutputs, rows: Tensor) -> Tensor:
        """(S, n, 2) in pixels."""
        features = dense.initial_features.index_select(0, rows)
        return dense.cells.to_pixels(self._points(features, dense.cells.xy[rows]), rows)

    @torch.no_grad()
    def initial_boxes(self, dense: DenseOutputs) -> Tensor:
        """(T, 4): the box of every cell's initial points, in pixels."""
        rows = torch.arange(len(dense.cells), device=self.pooled.device)
        slices = rows.split(1 + SLICE_SIZE // self.template.numel())
        return torch.cat([min_max_box(self.initial_points(dense, some)) for some in slices])

    def point_sets(self, dense: DenseOutputs, rows: Tensor) -> PointSets:
        cells, initial = dense.cells, self.initial_points(dense, rows)
        points = self._weaken(initial) / cells.stride[rows, None, None]
        offsets, features = self.refiner(dense, rows, points)
        sets = PointSets(initial, cells.to_pixels(self.form.arrange(points + offsets), rows))
        if self.attributes is not None:
            attributes = self.attributes(dense, features, rows, sets)
            sets.attribute_logits, sets.attribute_points = attributes
        return sets

    def _points(self, features: Tensor, xy: Tensor, subset: Tensor | slice = slice(None)) -> Tensor:
        """A subset of the initial points of the cells at ``xy``, in cells."""
        # A lattice's points follow from the box, which takes all of them.
        first, then = (subset, slice(None)) if self.form.free_points else (slice(None), subset)
        offsets = self.initial_predictor(features, first) + self.template[first]
        return self.form.arrange(offsets + xy[:, None])[:, then]

    def _weaken(self, points: Tensor) -> Tensor:
        if not points.requires_grad:
            return points
        return torch.lerp(points.detach(), points, self.point_gradient_scale)
