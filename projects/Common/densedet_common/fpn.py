"""detectron2's FPN, opened up: both papers read maps that it computes and then drops."""

from typing import NamedTuple

from detectron2.modeling import FPN
from torch import Tensor
from torch.nn import functional as F


class Pyramids(NamedTuple):
    bottom_up: dict[str, Tensor]  # "res2" and so on
    lateral: dict[str, Tensor]  # the 1×1 convolutions' outputs, under their levels' names
    top_down: dict[str, Tensor]  # what FPN returns


class OpenFPN(FPN):
    """FPN's arguments and parameters. A subclass's ``forward`` chooses from :meth:`pyramids`."""

    @property
    def merged_levels(self) -> list[str]:
        """The levels that have a lateral map, finest first."""
        return self._out_features[: len(self.in_features)]

    def pyramids(self, x: Tensor) -> Pyramids:
        bottom_up, lateral, outputs = self.bottom_up(x), {}, {}
        merged = None
        for level, source, lateral_conv, output_conv in zip(
            self.merged_levels[::-1],
            self.in_features[::-1],
            self.lateral_convs,
            self.output_convs,
            strict=True,
        ):
            lateral[level] = lateral_conv(bottom_up[source])
            merged = lateral[level] if merged is None else self._fuse(lateral[level], merged)
            outputs[level] = output_conv(merged)
        maps = [outputs[level] for level in self.merged_levels]
        if self.top_block is not None:
            maps += self.top_block((outputs | bottom_up)[self.top_block.in_feature])
        return Pyramids(bottom_up, lateral, dict(zip(self._out_features, maps, strict=True)))

    def _fuse(self, lateral: Tensor, coarser: Tensor) -> Tensor:
        fused = F.interpolate(coarser, scale_factor=2.0, mode="nearest").add_(lateral)
        return fused.div_(2) if self._fuse_type == "avg" else fused
