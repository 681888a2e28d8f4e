"""Tiny training runs, in this process or in others."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from detectron2.engine import HookBase

from densedet import get_config
from densedet.checkpoint import read_checkpoint

TINY = Path(__file__).with_name("tiny.yaml")
TRAIN_NET = Path(__file__).resolve().parents[3] / "train_net.py"
# gloo prints it piece by piece, so two ranks' greetings can break each other up anywhere.
GLOO_GREETING = re.compile(r"\[Gloo\]|is connected to|peer ranks|^\d*$")
ENDLESS = ("SOLVER.MAX_ITER", 10**6)


def tiny(*opts):
    return get_config(TINY, ["MODEL.DEVICE", "cpu", *opts])


class After(HookBase):
    """Calls ``action(trainer)`` when so many steps are done."""

    def __init__(self, steps, action):
        self.steps, self.action = steps, action

    def after_step(self):
        if self.trainer.schedule.steps == self.steps:
            self.action(self.trainer)


def last_checkpoint(folder):
    return read_checkpoint(folder / (folder / "last_checkpoint").read_text())


def metrics(folder, key):
    rows = map(json.loads, (folder / "metrics.json").read_text().splitlines())
    return {row["iteration"]: row[key] for row in rows if key in row}


def same_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def edit_labels(data, change, splits=("train", "valid")):
    for split in splits:
        path = data / split / "_annotations.coco.json"
        content = json.loads(path.read_text())
        change(content)
        path.write_text(json.dumps(content))


def command(data, folder, *arguments, launcher=()):
    words = [sys.executable, *launcher, TRAIN_NET, "--config-file", TINY, "--data", data]
    return list(map(str, [*words, *arguments, "MODEL.DEVICE", "cpu", "OUTPUT_DIR", folder]))


@contextmanager
def running(words):
    """A command in a process group of its own, which is gone afterwards."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, start_new_session=True, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


def outcome(process):
    output, _ = process.communicate(timeout=300)
    lines = output.splitlines(keepends=True)
    return process.returncode, "".join(line for line in lines if not GLOO_GREETING.search(line))


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)
