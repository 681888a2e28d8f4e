"""The files of one run in ``OUTPUT_DIR``, kept consistent whenever the process may die."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor

from ..checkpoint import Description, StrPath, atomic_write, write_checkpoint
from ..errors import UserError

_NUMBERED = "model_" + "[0-9]" * 7 + ".pth"


class RunFolder:
    """Only rank 0 may call the methods that write."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(os.path.expanduser(path))
        self.best = self.path / "model_best.pth"
        self.final = self.path / "model_final.pth"
        self.results = self.path / "results.json"
        self.metrics = self.path / "metrics.json"
        self.curves = self.path / "curves.png"
        self._pointer = self.path / "last_checkpoint"
        self._lock: int | None = None

    def holds_run(self) -> bool:
        return any(self.path.glob("model_*.pth"))

    def numbered(self, steps: int) -> Path:
        """The periodic checkpoint after so many steps. detectron2 counts them from 0."""
        return self.path / f"model_{steps - 1:07d}.pth"

    def last_checkpoint(self) -> Path | None:
        if self._pointer.is_file():
            named = self.path / os.fsdecode(self._pointer.read_bytes()).strip()
            if named.is_file():
                return named
        # A run can die between its first checkpoint and the pointer to it.
        found = [*sorted(self.path.glob(_NUMBERED)), *self.path.glob(self.final.name)]
        return found[-1] if found else None

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot create OUTPUT_DIR {self.path}: {error.strerror}.") from error

    def lock(self) -> None:
        """Keep other runs out until ``unlock``, or until this process ends in any way."""
        if sys.platform == "win32":
            return
        import fcntl

        self._lock = os.open(self.path / ".lock", os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            # Unlike flock, this is not inherited by loader workers, which can outlive a kill.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UserError(
                f"Another run is training in {self.path}. Choose another OUTPUT_DIR."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def rewind(self, steps: int) -> None:
        """Remove what a dead process recorded after its last checkpoint, at ``steps``."""
        self.results.unlink(missing_ok=True)
        for partial in self.path.glob(".*.partial"):
            partial.unlink()
        kept = [json.dumps(row) + "\n" for row in self.read_metrics() if row["iteration"] < steps]
        _write_text(self.metrics, "".join(kept))

    def save(
        self, path: Path, weights: dict[str, Tensor], description: Description, **state: Any
    ) -> None:
        """Write a checkpoint that ``--resume`` will go on from, then prune the older ones."""
        write_checkpoint(path, weights, description, **state)
        _write_text(self._pointer, path.name)
        kept = description.config["SOLVER"]["CHECKPOINTS_KEPT"]
        others = sorted(set(self.path.glob(_NUMBERED)) - {path}, reverse=True)
        for old in others[kept - 1 :] if kept > 0 else ():
            old.unlink()

    def write_config(self, cfg: CfgNode) -> None:
        _write_text(self.path / "config.yaml", cfg.dump())

    def write_results(self, results: dict[str, Any]) -> None:
        _write_text(self.results, json.dumps(results, indent=2) + "\n")

    def read_results(self) -> dict[str, Any] | None:
        return json.loads(self.results.read_bytes()) if self.results.exists() else None

    def read_metrics(self) -> list[dict[str, float]]:
        rows = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else ():
            with suppress(ValueError):  # a line that a kill or a full disk cut off
                rows.append(json.loads(line))
        return [row for row in rows if isinstance(row, dict) and "iteration" in row]


def _write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())
