import sys

import pytest

from benchmarks.prediction_memory import measure, write_model, write_photos


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("model", "interface"), [("RPSeg", "predict"), ("DSFPN", "Predictor")])
def test_300_objects_in_12_megapixels_need_under_a_gigabyte(model, interface, tmp_path):
    write_model(model, tmp_path / "model.pth")
    write_photos(tmp_path / "photos", count=1)
    used = measure(interface, tmp_path / "model.pth", tmp_path / "photos")
    assert used["objects"] == 300
    assert used["pixels"] > 5e8
    assert used["MB"] < 1000
