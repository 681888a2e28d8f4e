import copy

import torch
from detectron2.engine import SimpleTrainer, hooks
from detectron2.solver import build_lr_scheduler, build_optimizer

from densedet import get_config
from densedet.checkpoint import create_model
from densedet.engine import Trainer
from tests.dense_reppoints.modeling.helpers import scene
from tests.dsfpn.models import TINY, as_opts

SHORT = {
    "SOLVER.MAX_ITER": 4,
    "SOLVER.STEPS": (3,),
    "SOLVER.WARMUP_ITERS": 2,
    "SOLVER.MAX_WARMUP_SHARE": 1,
    "SOLVER.WEIGHT_DECAY": 0.01,
    "SOLVER.CLIP_GRADIENTS.ENABLED": True,
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "norm",
    "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": 0.1,
}


def test_the_weights_end_where_detectron2s_own_trainer_takes_them():
    cfg = get_config("DSFPN/mask_rcnn_R_50_DSFPN_1x.yaml", as_opts(TINY | SHORT))
    ours, batches = create_model(cfg), [[scene()] for _ in range(4)]
    stock, start = copy.deepcopy(ours), copy.deepcopy(ours.state_dict())

    torch.manual_seed(0)
    Trainer(cfg, ours, batches).train()
    optimizer = build_optimizer(cfg, stock)
    trainer = SimpleTrainer(stock, batches, optimizer)
    trainer.register_hooks([hooks.LRScheduler(optimizer, build_lr_scheduler(cfg, optimizer))])
    torch.manual_seed(0)
    trainer.train(0, 4)

    torch.testing.assert_close(ours.state_dict(), stock.state_dict())
    assert max((ours.state_dict()[name] - start[name]).abs().max() for name in start) > 1e-3
