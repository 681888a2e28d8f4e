import pytest
import torch
from detectron2.modeling import build_model
from torch.utils.flop_counter import FlopCounterMode

from dense_reppoints.modeling.classification import pooled_indices

from .helpers import config, lively_model, tiny_config
from .reference import dense_head


def random_pyramid(model, size, batch=1, **like):
    return {
        name: torch.randn(
            batch, shape.channels, *(-(-side // shape.stride) for side in size), **like
        )
        for name, shape in model.backbone.output_shape().items()
    }


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"NUM_POINTS": 31, "POINTS_PER_GROUP": 0},
        {"NUM_POINTS": 49, "POINTS_PER_GROUP": 2},
        {"HEAD": "base"},
        {"FORM": "grid"},
        {"ATTRIBUTES__NAME": "per_level"},
        {"ATTRIBUTES__NAME": "fused"},
        {"HEAD": "fused"},
        {"HEAD": "fused", "ATTRIBUTES__NAME": "fused"},
    ],
    ids=str,
)
def test_the_sparse_head_equals_the_dense_one(keys, device):
    model = lively_model(tiny_config(**keys)).to(device, torch.float64)
    head = model.head
    features = random_pyramid(model, (64, 96), batch=2, dtype=torch.float64, device=device)
    dense = head(features)
    # Cells of both images, on some levels and not on others.
    rows = ((dense.cells.level % 2 == 1) | (dense.cells.level == 4)).nonzero()[:, 0]
    sets = head.point_sets(dense, rows)
    ours = [dense.class_logits, sets.initial, sets.refined, sets.attribute_logits]
    logits, *others = dense_head(head, features)
    expected = [logits, *(tensor[rows] for tensor in others)]
    torch.testing.assert_close(ours, expected)

    grads = [torch.randn_like(tensor) for tensor in ours]
    parameters = list(head.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(x, parameters, grads) for x in (ours, expected))
    )


def test_the_class_context_is_read_at_each_cells_own_position():
    model = build_model(tiny_config(CLASS_CONTEXT="res5"))
    features = random_pyramid(model, (32, 192))
    features["res5"][:, 0] = torch.arange(6.0)
    before = model.head(features).class_logits
    model.head.context.predictor.weight.data[1, 0] = 1
    after = model.head(features)
    x = after.cells.xy[:, 0] * after.cells.stride / 32
    inner = (x >= 1) & (x <= 4)  # where smoothing leaves a ramp as it is
    torch.testing.assert_close((after.class_logits - before)[inner, 1], x[inner])


def test_the_detail_maps_are_read_at_each_points_own_position():
    head = lively_model(tiny_config("rpseg_quick.yaml", CLASS_CONTEXT="")).head
    shapes = {"res2": 4, "p3": 8, "p4": 16, "p5": 32, "p6": 64}
    dense = head({name: torch.randn(1, 64, 128 // s, 128 // s) for name, s in shapes.items()})
    detail, row = head.attributes.detail, torch.tensor([8 * 16 + 8])
    detail.maps.predictor.weight.data.zero_()
    before = head.point_sets(dense, row).attribute_logits
    detail.maps.predictor.weight.data[:, 0] = 1
    detail.conv.register_forward_hook(lambda *call: torch.arange(32.0).expand_as(call[2]))
    after = head.point_sets(dense, row)
    torch.testing.assert_close(after.attribute_logits - before, after.refined[..., 0] / 4)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((11, 3, 1), [0, 3, 6]),
        ((5, 3, 1), [0, 1, 2]),
        ((9, 2, 2), [0, 2, 4, 6]),
        ((5, 2, 2), [0, 1, 2, 3, 4]),
        ((5, 2, 0), [0, 1, 2, 3, 4]),
    ],
)
def test_pooled_points_spread_over_each_group(arguments, expected):
    assert pooled_indices(*arguments).tolist() == expected


def count_gmacs(function):
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops() / 2e9


@pytest.fixture(scope="module")
def table_1():
    """RPSeg's multiply-adds on the scale on which RetinaNet R-50 has the paper's 234.5 G."""
    image = torch.empty(1, 3, 800, 1280, device="meta")
    name = "rpseg_foreground_R_50_FPN_1x.yaml"
    stock = {
        "MODEL.META_ARCHITECTURE": "RetinaNet",
        "MODEL.BACKBONE.NAME": "build_retinanet_resnet_fpn_backbone",
        "MODEL.FPN.NORM": "",
        "MODEL.ANCHOR_GENERATOR.SIZES": [[32, 40, 51]],
        "MODEL.DEVICE": "meta",
    }
    with torch.device("meta"):
        retinanet = build_model(config(name, stock))
    unit = count_gmacs(lambda: retinanet.head(list(retinanet.backbone(image).values()))) / 234.5

    def count(head, n):
        keys = {"MODEL.RPSEG.HEAD": head, "MODEL.RPSEG.NUM_POINTS": n, "MODEL.DEVICE": "meta"}
        with torch.device("meta"):
            model = build_model(config(name, keys))

        def read_every_cell():
            dense = model.head(model.backbone(image))
            dense.cells.levels_of = lambda rows: range(5)  # meta tensors have no values to ask
            model.head.point_sets(dense, torch.arange(len(dense.cells), device="meta"))

        return count_gmacs(read_every_cell) / unit

    return count


@pytest.mark.parametrize(("n", "paper"), [(25, 211.4), (49, 211.8), (81, 212.6)])
def test_the_efficient_head_costs_what_table_1_says_even_if_every_cell_is_read(table_1, n, paper):
    assert table_1("efficient", n) == pytest.approx(paper, rel=0.03)


def test_the_base_head_grows_as_table_1_says(table_1):
    slope = (table_1("base", 81) - table_1("base", 25)) / (81 - 25)
    assert slope == pytest.approx(2.75, rel=0.07)
