"""The update of the weights: SGD or AdamW, with loss scaling and gradient clipping."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import get_default_optimizer_params, reduce_param_groups
from torch import Tensor, nn

from ..errors import UserError
from .weights import bottom_up_name


class Optimizer:
    """Applies the ``SOLVER`` keys to a model.

    Its saved state holds moments by parameter name and no settings, so a resumed run obeys its
    config: it can go on from a divergence with a lower learning rate.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self._clipping = cfg.SOLVER.CLIP_GRADIENTS
        if self._clipping.CLIP_TYPE not in ("norm", "value"):
            raise UserError("SOLVER.CLIP_GRADIENTS.CLIP_TYPE must be norm or value.")
        self._optimizer = _build(cfg.SOLVER, _parameter_groups(cfg.SOLVER, model))
        groups = self._optimizer.param_groups
        self._base_rates = [group["lr"] for group in groups]
        self._parameters = [parameter for group in groups for parameter in group["params"]]
        names = {parameter: name for name, parameter in model.named_parameters()}
        self._names = [names[parameter] for parameter in self._parameters]
        # The CPU's bfloat16 has the range of float32; a GPU's float16 hasn't.
        device = self._parameters[0].device.type
        self._scaler = torch.GradScaler(device, enabled=cfg.SOLVER.AMP.ENABLED and device == "cuda")

    def minimize(self, loss: Tensor, lr_factor: float) -> None:
        """Take one step, at ``lr_factor`` times the base learning rates."""
        for group, rate in zip(self._optimizer.param_groups, self._base_rates, strict=True):
            group["lr"] = rate * lr_factor
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        if self._clipping.ENABLED:
            self._scaler.unscale_(self._optimizer)
            self._clip()
        self._scaler.step(self._optimizer)
        self._scaler.update()

    def _clip(self) -> None:
        clipping = self._clipping
        if clipping.CLIP_TYPE == "value":
            nn.utils.clip_grad_value_(self._parameters, clipping.CLIP_VALUE)
            return
        for together in [self._parameters] if clipping.GLOBAL else self._parameters:
            nn.utils.clip_grad_norm_(together, clipping.CLIP_VALUE, clipping.NORM_TYPE)

    def state_dict(self) -> dict[str, Any]:
        moments = self._optimizer.state_dict()["state"]
        return {
            "moments": {self._names[index]: state for index, state in moments.items()},
            "loss_scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        moments = {
            index: {key: _laid_out_like(parameter, value) for key, value in saved.items()}
            for index, parameter in enumerate(self._parameters)
            if (saved := state["moments"].get(self._names[index]))
        }
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})
        if state["loss_scaler"]:
            self._scaler.load_state_dict(state["loss_scaler"])


def _laid_out_like(parameter: Tensor, moment: Tensor) -> Tensor:
    # The fused kernels walk through memory and ignore strides, and layouts differ between devices.
    return torch.empty_like(parameter).copy_(moment) if moment.dim() > 1 else moment


def _parameter_groups(solver: CfgNode, model: nn.Module) -> list[dict[str, Any]]:
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    pretrained = set(model.get_submodule(bottom_up_name(model)).parameters())
    slower = [
        {"params": [parameter], "lr": group["lr"] * solver.BACKBONE_LR_FACTOR}
        for group in groups
        for parameter in group["params"]
        if parameter in pretrained
    ]
    return reduce_param_groups(groups + slower)


def _build(solver: CfgNode, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    if solver.OPTIMIZER.upper() == "ADAMW":
        return torch.optim.AdamW(groups, betas=(solver.MOMENTUM, 0.999), fused=True)
    if solver.OPTIMIZER.upper() == "SGD":
        return torch.optim.SGD(groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV)
    raise UserError(f"SOLVER.OPTIMIZER must be SGD or ADAMW, not {solver.OPTIMIZER!r}.")
