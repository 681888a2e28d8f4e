import pytest
import torch
from detectron2.modeling import build_backbone

from dsfpn import lateral_name

from .models import assert_close, dsfpn_config, stock_config


@pytest.mark.parametrize(
    "opts",
    [
        [],
        ["MODEL.FPN.FUSE_TYPE", "avg"],
        ["MODEL.FPN.NORM", "BN"],
        ["MODEL.FPN.IN_FEATURES", ["res3", "res4", "res5"]],
    ],
)
def test_it_gives_stock_fpns_maps_from_stock_fpns_parameters(opts):
    stock = build_backbone(stock_config("faster_rcnn", opts))
    ours = build_backbone(dsfpn_config("faster_rcnn", opts))
    ours.load_state_dict(stock.state_dict(), strict=True)
    images = torch.randn(2, 3, 64, 96)
    expected, found = stock(images), ours(images)
    assert_close({name: found[name] for name in expected}, expected)


def test_the_lateral_maps_are_taken_before_the_top_down_sum():
    backbone = build_backbone(dsfpn_config("faster_rcnn"))
    images = torch.randn(1, 3, 64, 96)
    features, stages = backbone(images), backbone.bottom_up(images)
    for level in range(2, 6):
        expected = getattr(backbone, f"fpn_lateral{level}")(stages[f"res{level}"])
        assert_close(features[lateral_name(f"p{level}")], expected)


def test_output_shape_describes_every_map():
    backbone = build_backbone(dsfpn_config("faster_rcnn"))
    found = {
        name: (x.shape[1], 128 // x.shape[2])
        for name, x in backbone(torch.randn(1, 3, 128, 128)).items()
    }
    assert found == {name: (s.channels, s.stride) for name, s in backbone.output_shape().items()}
