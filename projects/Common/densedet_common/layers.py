"""Faster forms of detectron2's convolutions, with the same parameters and the same results."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from detectron2.layers import Conv2d, DeformConv, FrozenBatchNorm2d, ModulatedDeformConv
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torchvision.ops import deform_conv2d

from .group_norm import group_norm
from .winograd import conv3x3, winograd_pays

ModuleT = TypeVar("ModuleT", bound=nn.Module)

# The kernel size, stride, padding, dilation and groups that Winograd's method covers.
_PLAIN_3X3 = ((3, 3), (1, 1), (1, 1), (1, 1), 1)


class FastConv2d(Conv2d):
    """Folds a frozen batch norm into its weights and, on the CPU, uses our kernels.

    Nothing is cached between calls, so nothing goes stale when weights are loaded or trained.
    """

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, norm, activation = self.weight, self.bias, self.norm, self.activation
        positions = x.numel() // (self.in_channels * self.stride[0] * self.stride[1])
        # Scale whichever is smaller, the weights or the output.
        if isinstance(norm, FrozenBatchNorm2d) and positions >= weight.shape[1:].numel():
            (weight, bias), norm = _fold(weight, bias, norm), None

        ours = _suits_our_kernels(x)
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation, self.groups)
        if ours and geometry == _PLAIN_3X3 and winograd_pays(x, self.out_channels):
            x = conv3x3(x, weight, bias)
        else:
            x = F.conv2d(x, weight, bias, *geometry[1:])

        if ours and type(norm) is nn.GroupNorm and norm.affine and x.numel():
            relu = activation in (F.relu, F.relu_) or type(activation) is nn.ReLU
            x, activation = group_norm(x, norm, relu), None if relu else activation
        elif norm is not None:
            x = norm(x)
        return x if activation is None else activation(x)


class FastStage(nn.Sequential):
    """A ResNet stage whose bottleneck blocks, when nothing is learning, all add into one map.

    A new map for each block costs a CPU about as much as the convolution that fills it.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not _suits_our_kernels(x):
            return super().forward(x)
        learns = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *self.parameters()))
        # A hook may keep a block's output, which the next block would overwrite.
        hooked = any(part._forward_hooks or part._forward_pre_hooks for part in self.modules())
        if learns or hooked:
            return super().forward(x)
        blocks: Iterable[BottleneckBlock] = self
        for block in blocks:
            narrow = block.conv2(block.conv1(x).relu_()).relu_()
            if block.shortcut is not None:
                x = block.shortcut(x).contiguous(memory_format=torch.channels_last)
            weight, bias = _fold(block.conv3.weight, block.conv3.bias, block.conv3.norm)
            cells = x.permute(0, 2, 3, 1).view(-1, len(weight))
            cells.addmm_(narrow.permute(0, 2, 3, 1).flatten(0, 2), weight.flatten(1).T)
            cells.add_(bias).relu_()
        return x

    @staticmethod
    def fits(stage: nn.Module) -> bool:
        blocks: list[Any] = list(stage) if type(stage) is nn.Sequential else []
        return (
            len(blocks) > 0
            and all(type(block) is BottleneckBlock for block in blocks)
            and all(type(block.conv3.norm) is FrozenBatchNorm2d for block in blocks)
            and blocks[0].shortcut is not None  # so the map that is added into is the stage's own
        )


class PortableDeformConv(nn.Module):
    """detectron2's deformable convolutions on torchvision's kernel.

    Their own has no backward pass on the CPU, and misreads channels-last maps on a GPU.
    """

    def __init__(self, conv: DeformConv | ModulatedDeformConv) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self.norm, self.activation = conv.norm, conv.activation
        self.geometry = {name: getattr(conv, name) for name in ("stride", "padding", "dilation")}

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        x = deform_conv2d(x, offset, self.weight, self.bias, mask=mask, **self.geometry)
        x = x if self.norm is None else self.norm(x)
        return x if self.activation is None else self.activation(x)


def _suits_our_kernels(x: Tensor) -> bool:
    # Exporters, compilers and FLOP counters should see the ops that they know.
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and x.dim() == 4
        and not (torch.is_autocast_enabled("cpu") or torch.jit.is_tracing())
        and not (torch.compiler.is_compiling() or is_in_torch_dispatch_mode())
    )


def _fold(weight: Tensor, bias: Tensor | None, norm: FrozenBatchNorm2d) -> tuple[Tensor, Tensor]:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    mean = norm.running_mean if bias is None else norm.running_mean - bias
    return weight * scale.view(-1, 1, 1, 1), norm.bias - mean * scale


def accelerate(module: ModuleT) -> ModuleT:
    """Make ``module``'s convolutions channels-last, and detectron2's of them fast, in place."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
        if type(layer) is Conv2d:
            layer.__class__ = FastConv2d
        if FastStage.fits(layer):
            layer.__class__ = FastStage
        for name, child in layer.named_children():
            if isinstance(child, DeformConv | ModulatedDeformConv):
                layer.add_module(name, PortableDeformConv(child))
    return module
