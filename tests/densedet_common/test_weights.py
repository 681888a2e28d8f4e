import huggingface_hub
import pytest
import torch
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model
from detectron2.utils.file_io import PathManager
from safetensors.torch import save_file

from densedet_common import WeightsUnavailableError
from tests.dense_reppoints.modeling.helpers import config


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the hub, which serves the file at this path."""
    served = tmp_path / "model.safetensors"
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *names: tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: served.resolve(strict=True))
    return served


@pytest.mark.parametrize(
    ("network", "name"),
    [("resnet18", "rpseg_quick.yaml"), ("resnet50", "rpseg_boundary_R_50_FPN_1x.yaml")],
)
@torch.no_grad()
def test_the_backbone_computes_what_the_imagenet_network_does(hub, network, name):
    original = torchvision.models.get_model(network)
    original(torch.randn(2, 3, 32, 32))  # moves the norms' statistics off their defaults
    save_file(original.state_dict(), hub)
    cfg = config(name)
    model = build_model(cfg)
    assert f"timm/{network}" in cfg.MODEL.WEIGHTS
    DetectionCheckpointer(model).load(cfg.MODEL.WEIGHTS)

    image = torch.randn(1, 3, 64, 64)
    expected = torch.nn.Sequential(*list(original.eval().children())[:-2])(image)
    got = model.backbone.bottom_up(image)["res5"]
    assert (got - expected).norm() < 1e-4 * expected.norm()


def test_weights_once_fetched_need_no_connection(hub):
    save_file({"conv1.weight": torch.zeros(1)}, hub)
    path = PathManager.get_local_path("hf://timm/resnet18.tv_in1k")
    hub.unlink()
    assert PathManager.get_local_path("hf://timm/resnet18.tv_in1k") == path


def test_a_failed_download_names_the_key_for_a_local_file(hub):
    with pytest.raises(WeightsUnavailableError, match=r"Could not download.*MODEL\.WEIGHTS"):
        PathManager.get_local_path("hf://timm/resnet18.tv_in1k")
