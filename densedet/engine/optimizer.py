"""The update of the weights: SGD, AdamW or Muon, with loss scaling and gradient clipping."""

import re
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import get_default_optimizer_params, reduce_param_groups
from torch import Tensor, nn

from ..errors import UserError
from .muon import Muon
from .weights import bottom_up_name

Group = dict[str, Any]

_OUTPUT_LAYER = re.compile("predictor|objectness_logits|anchor_deltas")


class Optimizer:
    """Applies the ``SOLVER`` keys to a model.

    Its saved state holds moments by parameter name and no settings, so a resumed run obeys its
    config: it can go on from a divergence with a lower learning rate.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self._clipping = cfg.SOLVER.CLIP_GRADIENTS
        if self._clipping.CLIP_TYPE not in ("norm", "value"):
            raise UserError("SOLVER.CLIP_GRADIENTS.CLIP_TYPE must be norm or value.")
        self._optimizers = _build(cfg.SOLVER, model)
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        self._base_rates = [(group, group["lr"]) for group in groups]
        self._parameters = [parameter for group in groups for parameter in group["params"]]
        self._names: dict[Tensor, str] = {p: name for name, p in model.named_parameters()}
        # The CPU's bfloat16 has the range of float32; a GPU's float16 hasn't.
        device = self._parameters[0].device.type
        self._scaler = torch.GradScaler(device, enabled=cfg.SOLVER.AMP.ENABLED and device == "cuda")

    def minimize(self, loss: Tensor, lr_factor: float) -> None:
        """Take one step, at ``lr_factor`` times the base learning rates."""
        for group, rate in self._base_rates:
            group["lr"] = rate * lr_factor
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        if self._clipping.ENABLED:
            for optimizer in self._optimizers:
                self._scaler.unscale_(optimizer)
            self._clip()
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()

    def _clip(self) -> None:
        clipping = self._clipping
        if clipping.CLIP_TYPE == "value":
            nn.utils.clip_grad_value_(self._parameters, clipping.CLIP_VALUE)
            return
        for together in [self._parameters] if clipping.GLOBAL else self._parameters:
            nn.utils.clip_grad_norm_(together, clipping.CLIP_VALUE, clipping.NORM_TYPE)

    def state_dict(self) -> dict[str, Any]:
        states = [item for optimizer in self._optimizers for item in optimizer.state.items()]
        return {
            "moments": {self._names[parameter]: state for parameter, state in states},
            "loss_scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for optimizer in self._optimizers:
            parameters = (p for group in optimizer.param_groups for p in group["params"])
            optimizer.state.update(
                (parameter, {key: _laid_out_like(parameter, value) for key, value in saved.items()})
                for parameter in parameters
                if (saved := state["moments"].get(self._names[parameter]))
            )
        if state["loss_scaler"]:
            self._scaler.load_state_dict(state["loss_scaler"])


def _laid_out_like(parameter: Tensor, moment: Tensor) -> Tensor:
    # The fused kernels walk through memory and ignore strides, and layouts differ between devices.
    return torch.empty_like(parameter).copy_(moment) if moment.dim() else moment.to(parameter)


def _parameter_groups(
    solver: CfgNode, model: nn.Module, pretrained: set[nn.Parameter]
) -> list[Group]:
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    slower = [
        {"params": [parameter], "lr": group["lr"] * solver.BACKBONE_LR_FACTOR}
        for group in groups
        for parameter in group["params"]
        if parameter in pretrained
    ]
    return reduce_param_groups(groups + slower)


def _build(solver: CfgNode, model: nn.Module) -> list[torch.optim.Optimizer]:
    pretrained = set(model.get_submodule(bottom_up_name(model)).parameters())
    name, groups = solver.OPTIMIZER.upper(), _parameter_groups(solver, model, pretrained)
    if name == "SGD":
        return [torch.optim.SGD(groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV)]
    adamw = partial(torch.optim.AdamW, betas=(solver.MOMENTUM, 0.999), fused=True)
    if name == "ADAMW":
        return [adamw(groups)]
    if name == "MUON":
        # Muon's long steps would undo pretraining.
        hidden = _hidden_weights(model) - pretrained
        return [adamw(_only(groups, set(model.parameters()) - hidden)), Muon(_only(groups, hidden))]
    raise UserError(f"SOLVER.OPTIMIZER must be SGD, ADAMW or MUON, not {solver.OPTIMIZER!r}.")


def _hidden_weights(model: nn.Module) -> set[nn.Parameter]:
    """The weight matrices but those of the output layers, whose rows are unrelated."""
    return {
        weight
        for name, weight in model.named_parameters()
        if weight.dim() > 1 and not _OUTPUT_LAYER.search(name)
    }


def _only(groups: list[Group], wanted: set[nn.Parameter]) -> list[Group]:
    return [group | {"params": [p for p in group["params"] if p in wanted]} for group in groups]
