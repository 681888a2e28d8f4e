"""Draw both pyramids' feature maps for an image, each summed over its channels (Figure 6).

Give two checkpoints, such as a plain FPN's and a DSFPN's, to see them side by side.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from matplotlib.figure import Figure, SubFigure

import dsfpn
from densedet.checkpoint import load_model
from densedet.cli import run_command
from densedet.config import get_config
from densedet.data import read_image
from densedet.errors import UserError
from densedet.inference.views import ViewMaker
from dsfpn.config import replace_components

# For each level, the bottom-up and the top-down map.
Pyramids = dict[str, tuple[np.ndarray, np.ndarray]]

# The paper's colours.
_FRAMES = {"bottom-up": "tab:green", "top-down": "tab:blue"}


@torch.no_grad()
def summed_maps(cfg: CfgNode, image: np.ndarray) -> Pyramids:
    """The maps that the config's model computes for a BGR image, without their padding."""
    cfg = cfg.clone()
    # A stock FPN has the same parameters, but keeps its lateral maps to itself.
    replace_components(cfg)
    model: GeneralizedRCNN = load_model(cfg)
    if not isinstance(model.backbone, dsfpn.DSFPN):
        raise UserError(f"{cfg.MODEL.WEIGHTS} is not an R-CNN on a ResNet's FPN or DSFPN.")
    [view] = ViewMaker(cfg, augment=False)(image)
    features = model.backbone(model.preprocess_image([{"image": view.pixels}]).tensor)

    def summed(name: str) -> np.ndarray:
        stride = model.backbone.output_shape()[name].stride
        height, width = (-(-size // stride) for size in view.pixels.shape[1:])
        return features[name][0, :, :height, :width].sum(0).cpu().numpy()

    return {
        level: (summed(dsfpn.lateral_name(level)), summed(level))
        for level in model.backbone.merged_levels
    }


def draw(image: np.ndarray, models: list[tuple[str, Pyramids]]) -> Figure:
    """The image, then two columns of maps for each named model."""
    rows = max(len(pyramids) for _, pyramids in models)
    row_height = 2.5 * np.clip(image.shape[0] / image.shape[1], 0.4, 2) + 0.4
    figure = Figure(figsize=(3 + 6 * len(models), rows * row_height), layout="constrained")
    widths = [1] + [2] * len(models)
    photo, *panels = figure.subfigures(1, len(widths), squeeze=False, width_ratios=widths)[0]
    axes = photo.subplots()
    axes.imshow(image[..., ::-1])
    axes.set_axis_off()
    for panel, (name, pyramids) in zip(panels, models, strict=True):
        panel.suptitle(name, parse_math=False)
        _draw_pyramids(panel, pyramids)
    return figure


def _draw_pyramids(panel: SubFigure, pyramids: Pyramids) -> None:
    grid = panel.subplots(len(pyramids), 2, squeeze=False)
    for row, (level, maps) in zip(grid, reversed(pyramids.items()), strict=True):
        for axes, values, (pyramid, colour) in zip(row, maps, _FRAMES.items(), strict=True):
            panel.colorbar(axes.imshow(values), ax=axes, shrink=0.8)
            axes.set(title=f"{level} {pyramid}", xticks=[], yticks=[])
            axes.spines[:].set(color=colour, linewidth=3)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image")
    parser.add_argument("checkpoints", nargs="+", metavar="checkpoint")
    parser.add_argument(
        "--config-file",
        action="append",
        metavar="FILE",
        help="for checkpoints that carry no config: once for each checkpoint, in their order",
    )
    parser.add_argument("--output", type=Path, default=Path("feature_maps.png"), metavar="FILE")


def run(args: argparse.Namespace) -> int:
    sources = args.config_file or args.checkpoints
    if len(sources) != len(args.checkpoints):
        raise UserError("Give --config-file once for each checkpoint, or not at all.")
    if args.output.resolve() == Path(args.image).resolve():
        raise UserError(f"--output would overwrite the image {args.image}.")
    image = read_image(args.image)
    models = [
        (weights, summed_maps(get_config(source, ["MODEL.WEIGHTS", weights]), image))
        for source, weights in zip(sources, args.checkpoints, strict=True)
    ]
    draw(image, models).savefig(args.output)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__]))
