import subprocess
import sys

import pytest
import torch

import densedet
from densedet.cli import main

from .engine.runs import TINY

WITHOUT_DETECTRON2 = "import sys; sys.modules['detectron2'] = None; import densedet"


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("words", [[], ["train"], ["check"], ["predict"], ["convert"]])
def test_help_imports_nothing_heavy(words):
    done = python("-X", "importtime", "-m", "densedet", *words, "--help")
    assert done.stdout.startswith("usage: densedet")
    assert "numpy" not in done.stderr


def test_nor_does_it_as_an_installed_script(tmp_path):
    (tmp_path / "densedet").write_text("from densedet.cli import main; main()")
    done = python("-X", "importtime", tmp_path / "densedet", "--help")
    assert "train" in done.stdout
    assert "numpy" not in done.stderr


def test_importing_densedet_registers_both_projects():
    check = "m.META_ARCH_REGISTRY.get('RPSeg'); m.ROI_HEADS_REGISTRY.get('DSFPNROIHeads')"
    done = python("-c", f"import densedet, detectron2.modeling as m; {check}")
    assert (done.returncode, done.stderr) == (0, "")


def test_importing_it_without_detectron2_says_how_to_install_that():
    assert "conda install -c conda-forge detectron2" in python("-c", WITHOUT_DETECTRON2).stderr


def test_the_public_names_exist():
    assert all(callable(getattr(densedet, name)) for name in densedet.__all__)
    assert not hasattr(densedet, "absent")


def test_version_reports_the_stack_and_the_kernels(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    out = capsys.readouterr().out
    assert f"densedet {densedet.__version__}\ntorch {torch.__version__}\ndetectron2 0." in out
    assert "kernels: cpu" in out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "--config-file"),
        (["--config-file", "rpseg_quik.yaml"], "DenseRepPoints/rpseg_quick.yaml"),
        (["--config-file", TINY, "--data", "absent"], "absent"),
        (["--config-file", TINY, "--epochs", "-1"], "epochs"),
        (["--config-file", TINY, "SOLVER.LR", "1"], "SOLVER.LR"),
        (["--config-file", TINY, "OUTPUT_DIR", TINY], "OUTPUT_DIR"),
        (["--config-file", TINY, "--eval-only"], "MODEL.WEIGHTS"),
        (["--eval-only", "MODEL.WEIGHTS", "absent.pth"], "absent.pth"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(words, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *map(str, words)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
