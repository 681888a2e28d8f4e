"""Faster forms of detectron2's convolutions, with the same parameters and the same results."""

from typing import TypeVar

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class FoldedConv2d(Conv2d):
    """A convolution whose frozen batch norm scales its weights rather than its output.

    The product is formed in every call, so it cannot go stale when weights are loaded or trained.
    """

    def forward(self, x: Tensor) -> Tensor:
        positions = x.numel() // (self.in_channels * self.stride[0] * self.stride[1])
        if positions < self.weight[0].numel():
            # The output is smaller than the weights, and so the cheaper one to scale.
            return super().forward(x)
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias - norm.running_mean * scale
        if self.bias is not None:
            bias = bias + self.bias * scale
        weight = self.weight * scale.view(-1, 1, 1, 1)
        x = F.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        return x if self.activation is None else self.activation(x)


def accelerate(module: ModuleT) -> ModuleT:
    """Make ``module``'s convolutions channels-last and fold their frozen norms, in place."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
        if type(layer) is Conv2d and isinstance(layer.norm, FrozenBatchNorm2d):
            layer.__class__ = FoldedConv2d
    return module
