import copy

import pytest
import torch
from torch import nn

from densedet.engine.optimizer import Optimizer
from densedet.errors import UserError

from .runs import tiny

PLAIN_SGD = ["SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 1, "SOLVER.WEIGHT_DECAY", 0]
NO_CLIPPING = ["SOLVER.CLIP_GRADIENTS.ENABLED", False]


@pytest.fixture
def model():
    backbone = nn.Sequential()
    backbone.bottom_up, backbone.output = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3)
    detector = nn.Sequential()
    detector.backbone = backbone
    return detector


def steps_of(model, *opts):
    """How far each parameter moves when all gradients are 1."""
    before = copy.deepcopy(model.state_dict())
    loss = sum(parameter.sum() for parameter in model.parameters())
    Optimizer(tiny(*PLAIN_SGD, *opts), model).minimize(loss, lr_factor=1)
    return {name: before[name] - value for name, value in model.state_dict().items()}


def test_the_backbone_factor_slows_the_bottom_up_network_alone(model):
    steps = steps_of(model, *NO_CLIPPING, "SOLVER.BACKBONE_LR_FACTOR", 0.25)
    assert steps["backbone.bottom_up.weight"].mean() == pytest.approx(0.25)
    assert steps["backbone.output.weight"].mean() == pytest.approx(1)


@pytest.mark.parametrize(("together", "norm"), [(True, 1), (False, 2)])
def test_clipping_bounds_the_norm_of_all_gradients_or_of_each(model, together, norm):
    opts = ["SOLVER.CLIP_GRADIENTS.CLIP_VALUE", 1, "SOLVER.CLIP_GRADIENTS.GLOBAL", together]
    steps = steps_of(model, *opts).values()
    assert torch.cat([step.flatten() for step in steps]).norm() == pytest.approx(norm, rel=1e-4)


def test_adamw_goes_on_from_its_state_in_another_layout_and_at_another_rate(model):
    images = torch.randn(4, 1, 3, 8, 8)
    reference = copy.deepcopy(model)
    plain = torch.optim.AdamW(reference.parameters(), weight_decay=1e-4, foreach=False)
    for image, rate in zip(images, [0.01, 0.01, 0.003, 0.003], strict=True):
        plain.param_groups[0]["lr"] = rate
        plain.zero_grad()
        reference(image).square().mean().backward()
        plain.step()

    first = Optimizer(tiny(*NO_CLIPPING, "SOLVER.BASE_LR", 0.01), model)
    for image in images[:2]:
        first.minimize(model(image).square().mean(), 1)
    model = copy.deepcopy(model).to(memory_format=torch.channels_last)
    second = Optimizer(tiny(*NO_CLIPPING, "SOLVER.BASE_LR", 0.003), model)
    second.load_state_dict(first.state_dict())
    for image in images[2:]:
        second.minimize(model(image).square().mean(), 1)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), check_stride=False)


def test_muon_takes_the_hidden_layers_and_adamw_the_pretrained_and_output_ones(model):
    model.predictor = nn.Conv2d(4, 2, 1)
    optimizer = Optimizer(tiny("SOLVER.OPTIMIZER", "MUON"), model)
    optimizer.minimize(model(torch.randn(1, 3, 8, 8)).square().mean(), 1)
    moments = optimizer.state_dict()["moments"]
    assert moments.keys() == dict(model.named_parameters()).keys()
    assert [n for n, state in moments.items() if "momentum" in state] == ["backbone.output.weight"]


def test_muon_goes_on_from_its_state_in_another_layout(model):
    images, cfg = torch.randn(4, 1, 3, 8, 8), tiny("SOLVER.OPTIMIZER", "MUON")
    first = Optimizer(cfg, model)
    for image in images[:2]:
        first.minimize(model(image).square().mean(), 1)
    resumed = copy.deepcopy(model).to(memory_format=torch.channels_last)
    second = Optimizer(cfg, resumed)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for image in images[2:]:
        first.minimize(model(image).square().mean(), 1)
        second.minimize(resumed(image).square().mean(), 1)
    torch.testing.assert_close(resumed.state_dict(), model.state_dict())


def test_an_unknown_optimizer_is_refused(model):
    with pytest.raises(UserError, match="SGD, ADAMW or MUON"):
        Optimizer(tiny("SOLVER.OPTIMIZER", "lion"), model)
