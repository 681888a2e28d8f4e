"""RPSeg as the authors compute it: level by level, every point at every cell, in plain PyTorch.

It reads a model's weights and shares none of its logic. The tests and the benchmarks use it.
"""

import torch
from torch.nn import functional as F

from dense_reppoints.modeling import attributes, refinement
from tests.dense_reppoints.ops.reference import group_pool, sample, sample_fields


def conv1x1(layer, maps):
    return F.conv2d(maps, layer.weight[:, :, None, None], layer.bias)


def per_cell(maps, n):
    """(B, n * D, H, W) -> (B, H * W, n, D)."""
    return maps.flatten(2).transpose(1, 2).unflatten(2, (n, -1))


def pooled_linear(layer, maps, points):
    pooled = group_pool(maps, points, layer.num_groups).flatten(2)
    return F.linear(pooled, layer.weight, layer.bias).relu()


def upsample(maps, factor, like):
    larger = F.interpolate(maps, scale_factor=factor, mode="bilinear")
    return larger[:, :, : like.shape[2], : like.shape[3]]


def read_bins(module, features, points, scale):
    low, high = points.amin(2, keepdim=True), points.amax(2, keepdim=True)
    bins = ((points - low) / (high - low) * module.bins).long().clamp(max=module.bins - 1)
    index = (bins[..., 1] * module.bins + bins[..., 0])[:, None]
    maps = conv1x1(module.predictor, features)
    # Sampling every map at every point would take bins² times the memory.
    stacked = maps.flatten(1, 2)[:, None]
    last = points.new_tensor([maps.shape[3] - 1, maps.shape[2] - 1])
    x, y = (points * scale).clamp(min=0).minimum(last).unbind(-1)
    return sample(stacked, torch.stack([x, y + index[:, 0] * maps.shape[2]], -1))[:, 0]


def fuse(module, pyramid):
    fused = pyramid[-1]
    for finer in pyramid[-2::-1]:
        fused = finer + upsample(fused, 2, finer)
    return module.tower(fused)


def attribute_logits(module, pyramid, level, hidden, initial, refined, finest):
    """``finest`` is the map at the finest level's size that position-sensitive maps start from."""
    if isinstance(module, attributes.PerPointAttributes):
        return sample_fields(conv1x1(module.predictor, hidden), initial.detach())[..., 0]
    if isinstance(module, attributes.PerLevelAttributes):
        own = upsample(module.tower(pyramid[level]), 2**level, finest) if level else finest
        points = initial if module.training else refined
        features = module.conv(module.fuse(own + finest))
        return read_bins(module.maps, features, points.detach(), 2**level)
    return read_bins(module.maps, finest, refined.detach(), 2**level)


def dense_head(head, features):
    """Class logits, initial points, refined points and attribute logits, each (B * L, ...)."""
    pyramid, n = [features[name] for name in head.in_features], head.form.num_points
    per_level = isinstance(head.attributes, attributes.PerLevelAttributes)
    fused = fuse(head.fusion, pyramid) if head.fusion else None
    finest = head.attributes.tower(pyramid[0]) if per_level else fused
    outputs = []
    for level, (maps, stride) in enumerate(zip(pyramid, head.strides, strict=True)):
        height, width = maps.shape[2:]
        xy = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1).to(maps)
        tower = head.point_tower(maps)
        offsets = per_cell(conv1x1(head.initial_predictor, head.initial_conv(tower)), n)
        initial = head.form.arrange(xy[:, None] + head.template + offsets)
        weak = 0.9 * initial.detach() + 0.1 * initial

        classifier = head.classifier
        pooled = pooled_linear(classifier.pool, classifier.tower(maps), weak[:, :, head.pooled])
        read_at = initial
        if isinstance(head.refiner, refinement.FusedOffsetFields):
            hidden, read_at = fused, initial * 2**level
            moves = sample_fields(conv1x1(head.refiner.predictor, hidden), weak * 2**level)
        elif isinstance(head.refiner, refinement.SharedOffsetFields):
            hidden = head.refiner.conv(tower)
            moves = sample_fields(conv1x1(head.refiner.predictor, hidden), weak)
        else:
            hidden = pooled_linear(head.refiner.conv, tower, weak).mT.unflatten(2, (height, width))
            moves = per_cell(conv1x1(head.refiner.predictor, hidden), n)
        refined = head.form.arrange(weak + moves)
        logits = attribute_logits(head.attributes, pyramid, level, hidden, read_at, refined, finest)
        outputs.append((classifier.predictor(pooled), initial * stride, refined * stride, logits))
    return [torch.cat(levels, 1).flatten(0, 1) for levels in zip(*outputs, strict=True)]
