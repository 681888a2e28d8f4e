"""A training run from its first check to its last file."""

import logging
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.collect_env import collect_env_info
from detectron2.utils.env import seed_all_rng
from tqdm import tqdm

from ..checkpoint import StrPath, create_model, read_checkpoint
from ..config import merge, own_copy
from ..data import Mapper, build_train_loader, get_records
from ..errors import UserError
from .datasets import TrainingData, prepare_training_data
from .derive import derive_training, fit_schedule
from .distributed import on_main
from .progress import logging_to
from .reporting import Reporting
from .resume import SavedRun, claim_folder
from .run_folder import RunFolder
from .saving import Saving
from .signals import Interrupted
from .testing import evaluate_datasets, show_results
from .trainer import Trainer
from .validation import Validation, score_of
from .weights import load_initial_weights

logger = logging.getLogger(__name__)


def train(
    config: CfgNode | StrPath,
    data: StrPath | None = None,
    val_data: StrPath | None = None,
    *,
    epochs: float | None = None,
    minutes: float | None = None,
    output_dir: StrPath | None = None,
    resume: bool = False,
    hooks: Sequence[HookBase] = (),
) -> dict[str, Any]:
    """Train and evaluate as ``densedet train`` does, and return what goes into ``results.json``.

    In a process group, every rank must call it.

    Args:
        config: a config, which is left unchanged, or anything that ``get_config`` takes.
        data, val_data: annotation files or folders, in place of ``DATASETS.TRAIN`` and ``TEST``.
        epochs, minutes: the length of the run. Minutes count training steps only.
        output_dir: in place of ``OUTPUT_DIR``.
        resume: go on with the run in that folder, if there is one.
        hooks: detectron2 hooks of your own. They run before ours.
    """
    cfg = own_copy(config)
    merge(cfg, choices(data=data, val_data=val_data, epochs=epochs, minutes=minutes))
    merge(cfg, choices(output_dir=output_dir))
    folder = RunFolder(cfg.OUTPUT_DIR)
    folder.create()
    try:
        saved = on_main(lambda: claim_folder(folder, resume))
        with logging_to(folder.path):
            run = _Run(cfg, folder, saved, hooks)
            del saved
            return run.complete()
    finally:
        folder.unlock()


def choices(**arguments: Any) -> dict[str, Any]:
    """The config keys and values that those of ``train``'s arguments stand for which are given."""
    keys = {
        "data": "DATASETS.PATH",
        "val_data": "DATASETS.VAL_PATH",
        "epochs": "SOLVER.EPOCHS",
        "minutes": "SOLVER.MINUTES",
        "output_dir": "OUTPUT_DIR",
    }
    given = {name: value for name, value in arguments.items() if value is not None}
    if {"epochs", "minutes"} <= given.keys():
        raise UserError("Give the length of the run in epochs or in minutes, not both.")
    for name, value in given.items():
        if not (value > 0 if name in ("epochs", "minutes") else str(value)):
            raise UserError(f"{name} cannot be {value!r}.")
    return {keys[name]: value for name, value in given.items()}


class _Run:
    def __init__(
        self, cfg: CfgNode, folder: RunFolder, saved: SavedRun | None, hooks: Sequence[HookBase]
    ) -> None:
        self.cfg, self.folder = cfg, folder
        self.data = _configure(cfg, saved)
        self.trainer = _build_trainer(cfg, self.data, saved)
        self.saving, self.reporting = Saving(folder, self.data), Reporting(folder)
        self.validation = None
        if any(summary.num_objects for summary in self.data.validation[:1]):
            self.validation = Validation(cfg, self.data, self.saving, self.reporting)
        self.trainer.register_hooks([*hooks, self.saving, self.validation, self.reporting])
        if saved:
            self.trainer.load_state_dict(saved.training)

    def complete(self) -> dict[str, Any]:
        folder, trainer = self.folder, self.trainer
        if trainer.finished and (results := on_main(folder.read_results)) is not None:
            logger.info("The run in %s is finished.", folder.path)
            show_results(results)
            return results
        on_main(self._record_start)
        try:
            with trainer.stop_request.listening(), closing(self.reporting):
                trainer.train()
                if not trainer.finished:
                    raise Interrupted(signal_number=trainer.stop_signal)
                return self._finish()
        except Interrupted as stop:
            raise Interrupted(f"Interrupted. {self._what_is_saved()}", stop.signal_number) from None
        except FloatingPointError as error:
            raise FloatingPointError(
                f"Training diverged at step {trainer.schedule.steps}: {error} Lower SOLVER.BASE_LR "
                f"from {self.cfg.SOLVER.BASE_LR:g}. {self._what_is_saved()}"
            ) from error
        except OSError as error:
            cause = f"{error.strerror or error}: {error.filename or folder.path}"
            raise OSError(error.errno, f"{cause}. {self._what_is_saved()}") from error
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"The GPU's memory is too small for SOLVER.IMS_PER_BATCH "
                f"{self.cfg.SOLVER.IMS_PER_BATCH}. Lower it; the schedule will follow."
            ) from error

    def _record_start(self) -> None:
        self.folder.rewind(self.trainer.schedule.steps)
        self.folder.write_config(self.cfg)
        if self.data.splits:
            self.data.splits.save(self.folder.path)
        logger.debug("Environment:\n%s", collect_env_info())
        logger.debug("Config:\n%s", self.cfg.dump())
        logger.debug("Model:\n%s", self.trainer.model)
        logger.info("%s", _plan(self.cfg))

    def _finish(self) -> dict[str, Any]:
        cfg, schedule = self.cfg, self.trainer.schedule
        logger.info(
            "Trained %d steps in %s.", schedule.steps, tqdm.format_interval(schedule.seconds)
        )
        if cfg.SOLVER.MINUTES:
            fit_schedule(cfg, schedule.total_steps)
            on_main(lambda: self.folder.write_config(cfg))
        # Once now, so that nothing that happens in the evaluation can lose the model.
        self.saving.save_final()
        with self.trainer.stop_request.at_once():
            results = evaluate_datasets(cfg, self.trainer.model, self.folder.path / "inference")
            if self.validation:
                logger.info("Final model: %s.", self.validation.record(results))
            else:
                self.reporting.write_now({})
        self.saving.score_threshold = results.get("score_threshold")
        self.saving.save_final()
        show_results(results)
        results["best"] = self._settle_best(results)
        on_main(lambda: self.folder.write_results(results))
        logger.info("The models and the results are in %s.", self.folder.path)
        return results

    def _settle_best(self, final: dict[str, Any]) -> dict[str, Any]:
        """The full results of the best model, which may be the final one."""
        score, best_score = score_of(final), self.saving.best_score
        if score is None or best_score is None or score >= best_score:
            self.saving.save_best(score)
            return dict(final)
        best = on_main(lambda: read_checkpoint(self.folder.best))
        self.trainer.model.load_state_dict(best["model"])
        with self.trainer.stop_request.at_once():
            results = evaluate_datasets(self.cfg, self.trainer.model)
        step = best["iteration"] + 1
        logger.info("The best model is that of step %d, with AP %.1f.", step, score_of(results))
        return results

    def _what_is_saved(self) -> str:
        if path := self.folder.last_checkpoint():
            return f"Add --resume to go on from {path}."
        return "No checkpoint had been saved."


def _configure(cfg: CfgNode, saved: SavedRun | None) -> TrainingData:
    if saved:
        saved.restore_settings(cfg)
    data = prepare_training_data(cfg)
    if saved:
        saved.require_same_data(data)
    derive_training(cfg, data.train, data.validation)
    if saved:
        saved.require_same_model(cfg)
    return data


def _build_trainer(cfg: CfgNode, data: TrainingData, saved: SavedRun | None) -> Trainer:
    # A resumed run must not see the same batches as its first steps did.
    steps = saved.training["iteration"] + 1 if saved else 0
    offset = comm.get_rank() + comm.get_world_size() * steps
    seed_all_rng(None if cfg.SEED < 0 else (cfg.SEED + offset) % 2**32)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    model = create_model(cfg)
    if saved:
        model.load_state_dict(saved.weights)
        logger.info("Resuming from %s.", saved.path)
    else:
        load_initial_weights(cfg, model, data.train.class_names)
    try:
        # Some keys are read only when an image is, which may be in a worker or after the last step.
        record = get_records(cfg.DATASETS.TRAIN[0])[0]
        for is_train in (True, False):
            Mapper(cfg, is_train)(record)
        return Trainer(cfg, model, build_train_loader(cfg))
    except (ValueError, AssertionError) as error:
        cause = str(error) or "see log.txt"
        raise UserError(f"A key in INPUT, DATALOADER or SOLVER is not valid: {cause}") from error


def _plan(cfg: CfgNode) -> str:
    solver, ranks = cfg.SOLVER, comm.get_world_size()
    length = f"{solver.MINUTES:g} min" if solver.MINUTES else f"{solver.MAX_ITER:,} steps"
    parts = [
        f"batch {solver.IMS_PER_BATCH}",
        f"learning rate {solver.BASE_LR:.3g}",
        f"input {cfg.INPUT.MIN_SIZE_TEST} px",
        f"up to {cfg.TEST.DETECTIONS_PER_IMAGE} detections",
        *["boxes only"] * (not cfg.MODEL.MASK_ON),
        *["no flips"] * (cfg.INPUT.RANDOM_FLIP == "none"),
        *["mixed precision"] * solver.AMP.ENABLED,
    ]
    where = cfg.MODEL.DEVICE + f" in {ranks} processes" * (ranks > 1)
    return f"Training for {length} on {where}: {', '.join(parts)}."
