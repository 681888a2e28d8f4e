"""How much of real masks each form keeps on the trip to points and back, as mean IoU."""

import argparse
import json
from pathlib import Path

import torch
from detectron2.structures import PolygonMasks
from torch import Tensor

from dense_reppoints.forms import FORM_REGISTRY, Form, GridForm, build_form, round_trip_iou
from densedet_common import CroppedMasks

from .timing import print_table

POINT_COUNTS = [9, 25, 49, 81, 225, 729]


class HardGridForm(GridForm):
    """The grid with the labels that training uses: 0 or 1, from the pixel under each point."""

    def attributes(self, masks: CroppedMasks, points: Tensor) -> Tensor:
        return Form.attributes(self, masks, points)


def load_masks(path: Path) -> list[CroppedMasks]:
    """Each image's masks from a COCO file of polygons, without the crowds."""
    coco = json.loads(path.read_bytes())
    polygons: dict[int, list] = {image["id"]: [] for image in coco["images"]}
    for annotation in coco["annotations"]:
        if not annotation["iscrowd"]:
            polygons[annotation["image_id"]].append(annotation["segmentation"])
    sizes = {image["id"]: (image["height"], image["width"]) for image in coco["images"]}
    return [CroppedMasks.from_masks(PolygonMasks(polygons[key]), sizes[key]) for key in sizes]


def mean_iou(form: Form, images: list[CroppedMasks]) -> float:
    return 100 * torch.cat([round_trip_iou(form, masks) for masks in images]).nanmean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="a COCO annotation file")
    parser.add_argument("--points", type=int, nargs="+", default=POINT_COUNTS, help="squares")
    args = parser.parse_args()
    torch.manual_seed(0)
    images = load_masks(args.annotations)
    forms = {
        name + ", organized" * organized: [build_form(name, n, organized) for n in args.points]
        for name, variants in FORM_REGISTRY.items()
        for organized in variants
    }
    forms["grid, scores of 0 or 1"] = [HardGridForm(n) for n in args.points]
    rows = [(label, *(mean_iou(form, images) for form in row)) for label, row in forms.items()]
    print(f"{sum(map(len, images))} objects", end="\n\n")
    print_table(rows, ["Form", *(f"{n} points" for n in args.points)])


if __name__ == "__main__":
    main()
