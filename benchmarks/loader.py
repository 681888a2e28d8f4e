"""Our training loader beside detectron2's, each in one process."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, DatasetMapper, build_detection_train_loader

from densedet import get_config
from densedet.data import build_train_loader, get_records, register_splits
from densedet.data.synthetic import write_shapes

from .timing import Row, compare
from .workload import DSFPN

BATCH = 16


def _rows_of(data: Path, size: int, repeats: int) -> list[Row]:
    records = get_records(str(register_splits(data).train))[:BATCH]
    name = f"{data} at {size}"
    DatasetCatalog.register(name, lambda: records)
    options = ["DATASETS.TRAIN", [name], "INPUT.MIN_SIZE_TRAIN", [size]]
    cfg = get_config(DSFPN, [*options, "SOLVER.IMS_PER_BATCH", BATCH, "DATALOADER.NUM_WORKERS", 0])
    # Polygons are the stock loader's faster format: it leaves them for the model to fill.
    objects = [annotation for record in records for annotation in record["annotations"]]
    polygons = all(isinstance(a.get("segmentation"), list) for a in objects if not a["iscrowd"])
    mapper = DatasetMapper(cfg, instance_mask_format="polygon" if polygons else "bitmask")
    loaders = {
        "detectron2's": build_detection_train_loader(cfg, dataset=records, mapper=mapper),
        "training loader": build_train_loader(cfg),
    }
    jobs = {name: partial(next, iter(loader)) for name, loader in loaders.items()}
    return compare(f"{BATCH} images of {data.name} at {size} px", jobs, 3 * repeats)


def rows(paths: list[Path], repeats: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        small = write_shapes(Path(folder, "256-px shapes"), BATCH, 1)
        large = write_shapes(Path(folder, "3-MP shapes"), 4, 1, size=(1536, 2048))
        for data, size in [(small, 320), (large, 800), *((path, 320) for path in paths)]:
            yield from _rows_of(data, size, repeats)
