import pytest
import torch

from densedet_common import built_devices, extension, require_kernels


def test_the_build_has_kernels_for_every_device_here(device):
    assert device.type in built_devices()


def test_a_device_that_the_build_lacks_gets_the_command_that_rebuilds(monkeypatch):
    monkeypatch.setattr(extension, "_DEVICES", {"cpu"})
    with pytest.raises(RuntimeError, match="FORCE_CUDA=1 make env"):
        require_kernels(torch.device("cuda"))
    with pytest.raises(RuntimeError, match="no kernels for mps"):
        require_kernels(torch.device("mps"))
