"""The package as users install it, run from outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from densedet.data.synthetic import write_shapes

ROOT = Path(__file__).resolve().parents[1]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_wheel_trains_and_predicts_with_the_packaged_configs(tmp_path):
    source, site, pip = tmp_path / "source", tmp_path / "site", (sys.executable, "-m", "pip")
    generated = shutil.ignore_patterns(".*", "build", "output", "datasets", "*.so", "*.egg-info")
    shutil.copytree(ROOT, source, ignore=generated)
    run(*pip, "wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("densedet-*-abi3-*.whl")
    run(*pip, "install", "--no-deps", "--no-index", "--target", site, wheel)
    shutil.rmtree(source)

    # -S skips the .pth file through which the environment finds the checkout.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}}
    densedet = (sys.executable, "-S", site / "bin" / "densedet")
    write_shapes(tmp_path / "data", num_train=2, num_val=1, size=64)
    for name in ("DenseRepPoints/rpseg_quick.yaml", "DSFPN/mask_rcnn_quick.yaml"):
        folder = tmp_path / Path(name).stem
        options = ("--data", "data", "--epochs", 1, "MODEL.WEIGHTS", "", "OUTPUT_DIR", folder)
        run(*densedet, "train", "--config-file", name, *options, **outside)
        arguments = (folder / "model_final.pth", "data/valid", "--output", folder / "found")
        run(*densedet, "predict", *arguments, **outside)
        assert (folder / "found" / "predictions.json").exists()


@pytest.mark.skipif(shutil.which("make") is None, reason="needs make")
@pytest.mark.parametrize(
    ("variables", "advice"),
    [(["CONDA="], "Install micromamba"), (["CONDA=conda", "CXX=absent"], "Install a C++ compiler")],
)
def test_a_missing_prerequisite_gets_one_line_of_advice(tmp_path, variables, advice):
    words = ["make", "--no-print-directory", "env", f"ENV={tmp_path / 'env'}", *variables]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    (line,) = [line for line in done.stderr.splitlines() if "jobserver" not in line]
    assert advice in line
