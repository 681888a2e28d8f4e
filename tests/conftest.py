import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def existing(folder):
    if not folder.is_dir():
        pytest.skip(f"needs {folder}")
    return folder


@pytest.fixture(scope="session")
def shared_data():
    """Real labelled data sets, which are not part of the repository."""
    return existing(Path(os.getenv("DENSEDET_TEST_DATA", SHARED / "data")))


@pytest.fixture(scope="session")
def parity_dir():
    """What the authors' Dense RepPoints computes from seeded weights."""
    return existing(SHARED / "parity")


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
