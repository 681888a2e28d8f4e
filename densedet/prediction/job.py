"""One run of ``densedet predict``: from input files to an output folder."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from densedet.engine.signals import Interrupted, StopRequest
from densedet.errors import UserError

from .exports import Export
from .naming import output_stems
from .predictor import Predictor
from .sources import find_files, is_video, video_timing
from .writers import Item, ResultsWriter, Writer


@dataclass
class Tally:
    images: int = 0
    objects: int = 0
    errors: list[UserError] = field(default_factory=list)


def gather_files(sources: Sequence[Path], output: Path) -> list[Path]:
    """The files of all sources, each once, without those of an earlier run into a subfolder."""
    if not any(source.expanduser().exists() for source in sources):
        raise UserError(f"There is no image, video or folder at {sources[0]}.")
    output, used = output.resolve(), (output / ResultsWriter.name).exists()
    files: dict[str, Path] = {}
    for source in sources:
        holds_output = used and source.expanduser().resolve() in output.parents
        for file in find_files(source):
            if not (holds_output and output in file.resolve().parents):
                files.setdefault(os.path.abspath(file), file)
    if not files:
        raise UserError(f"There are no images or videos besides those in {output}.")
    return list(files.values())


def check_output(
    output: Path, writers: Sequence[Writer], files: Sequence[Path], overwrite: bool
) -> None:
    """Refuse a run that could destroy inputs, corrected labels or, unasked, earlier results."""
    if output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file. --output takes a folder.")
    targets = {(output / writer.name).resolve() for writer in writers}
    for file in files:
        if not targets.isdisjoint([*file.resolve().parents, *file.parent.resolve().parents]):
            raise UserError(f"The input {file} lies where results go. Choose another --output.")
    for writer in writers:
        target = output / writer.name
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            continue
        if isinstance(writer, Export):
            raise UserError(
                f"{target} exists, and may hold corrected labels. Move it, or choose another "
                "--output."
            )
        if not overwrite:
            raise UserError(f"{target} exists. Choose another --output, or add --overwrite.")


def predict_files(
    predictor: Predictor, files: Sequence[Path], output: Path, writers: Sequence[Writer]
) -> Tally:
    """Write each image's results as they come. Ctrl-C and SIGTERM take effect between images."""
    tally, stems, stop = Tally(), output_stems(files), StopRequest()
    ids = _numbers_in_names(files)
    total = sum(max(video_timing(file)[0], 1) if is_video(file) else 1 for file in files)

    def report(error: UserError) -> None:
        tally.errors.append(error)
        progress.write(f"error: {error}", file=sys.stderr)
        progress.update()

    output.mkdir(parents=True, exist_ok=True)
    with stop.listening(), ExitStack() as stack:
        for writer in writers:
            writer.open(output)
            stack.callback(writer.close)
        progress = stack.enter_context(tqdm(total=total, unit="image", leave=False, disable=None))
        for prediction in predictor.stream(files, report):
            path = prediction.path
            assert path is not None
            tally.images += 1
            tally.objects += len(prediction)
            for writer in writers:
                writer.add(Item(prediction, ids.get(path, tally.images), path, stems[path]))
            progress.update()
            if stop.signal_number:
                message = f"Interrupted. The results of {tally.images:,} images are in {output}."
                raise Interrupted(message, stop.signal_number)
    return tally


def _numbers_in_names(files: Sequence[Path]) -> dict[Path, int]:
    """Image ids for files that are all named by distinct numbers, as COCO's are."""
    ids = {f: int(f.stem) for f in files if f.stem.isdecimal() and not is_video(f)}
    return ids if len(set(ids.values())) == len(files) else {}
